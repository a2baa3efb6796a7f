"""Scans as hospitals have them."""

import json
import os
import shutil
import unicodedata
from pathlib import Path

import nibabel
import nrrd
import numpy as np
import pydicom
import pytest
import SimpleITK

import asfosda
from asfosda import AsfosdaError, Campaign
from asfosda.campaign.labeling import stored_label
from asfosda.volumes.grid import itk_affine, place
from asfosda.volumes.labels import read_label
from asfosda.volumes.masks import write_mask
from asfosda.volumes.reading import read_grid, read_scan, read_volume
from benchmarks.scene import LABELS
from tests.support import ROOT, convert, save, save_dicom, voxels

ARRAY = np.random.default_rng(0).integers(-1000, 2000, (4, 5, 6)).astype(np.int16)
STRAIGHT = np.array([[0, -2, 0, 10], [1.5, 0, 0, -20], [0, 0, 3, 30], [0, 0, 0, 1.0]])
TILTED = STRAIGHT + np.outer([0, 0.8, 0, 0], [0, 0, 1, 0])
FILES = Path(os.environ.get("ASFOSDA_DATA", ROOT.parent / "shared" / "data")) / "files"


@pytest.mark.parametrize("affine", [STRAIGHT, TILTED, STRAIGHT @ np.diag([1, 1, -1, 1])])
def test_a_dicom_series_is_read_in_place_whatever_its_file_names(tmp_path, affine):
    folder = save_dicom(save(tmp_path / "a.nii", ARRAY, affine), tmp_path / "series")
    (folder / "notes.txt").write_text("Not a slice.")
    np.testing.assert_array_equal(place(read_volume(folder), read_grid(tmp_path / "a.nii")), ARRAY)


def test_a_series_with_a_gap_or_a_stranger_is_refused(tmp_path):
    folder = save_dicom(save(tmp_path / "a.nii", ARRAY, STRAIGHT), tmp_path / "series")
    stranger = next(save_dicom(tmp_path / "a.nii", tmp_path / "other").iterdir()).rename(folder / "stranger")
    with pytest.raises(AsfosdaError, match="2 DICOM image series"):
        read_volume(folder)
    stranger.unlink()
    next(file for file in folder.iterdir() if pydicom.dcmread(file).InstanceNumber == 2).unlink()
    with pytest.raises(AsfosdaError, match="3 to 6 mm apart, so some are missing"):
        read_volume(folder)


def nifti(path, *, sform=None, qform=None, units="mm", endianness="<", slope=None):
    header = nibabel.Nifti1Header(endianness=endianness)
    header.set_data_dtype(np.int16)
    image = nibabel.Nifti1Image(ARRAY, None, header)
    image.header.set_qform(qform if qform is not None else sform, code=int(qform is not None))
    image.header.set_sform(sform, code=2 * int(sform is not None))
    image.header.set_xyzt_units(units)
    image.header.set_slope_inter(slope, slope and -5)
    nibabel.save(image, path)
    return path


@pytest.mark.parametrize(
    "header",
    [
        {"sform": STRAIGHT},
        {"qform": STRAIGHT},
        {"sform": STRAIGHT, "endianness": ">", "slope": 0.5},
        {"qform": np.diag([1e-3, 1e-3, 1e-3, 1]) @ STRAIGHT, "units": "meter"},
        {"qform": np.diag([1e3, 1e3, 1e3, 1]) @ STRAIGHT, "units": "micron"},
        {"qform": STRAIGHT, "sform": np.diag([-1, 1, 1, 1]) @ STRAIGHT},
    ],
)
def test_a_nifti_scan_lies_where_itk_puts_it_and_its_mask_lies_on_it_in_both_libraries(tmp_path, header):
    scan, mask = nifti(tmp_path / "scan.nii", **header), tmp_path / "mask.nii.gz"
    volume, in_itk = read_volume(scan), SimpleITK.ReadImage(scan)
    np.testing.assert_allclose(volume.affine, STRAIGHT, atol=1e-4)
    np.testing.assert_allclose(volume.affine, itk_affine(in_itk), atol=1e-4)
    np.testing.assert_array_equal(volume.array, ARRAY * 0.5 - 5 if "slope" in header else ARRAY)
    write_mask(mask, volume.grid.holding(ARRAY > 0), ["liver"])
    np.testing.assert_array_equal(nibabel.load(mask).affine, nibabel.load(scan).affine)
    assert SimpleITK.ReadImage(mask).IsSameImageGeometryAs(in_itk)
    if "units" not in header:
        by_script = save(tmp_path / "label.nii", voxels(mask), nibabel.load(scan).affine)
        for label in (by_script, convert(mask, tmp_path / "label.nrrd")):
            np.testing.assert_array_equal(read_label(label, volume.grid, ["liver"]).array, ARRAY > 0)


def test_a_nrrd_is_read_in_its_units_and_needs_an_anatomical_space(tmp_path):
    path, header = (
        tmp_path / "a.nrrd",
        {"space directions": STRAIGHT[:3, :3].T / 10, "space origin": STRAIGHT[:3, 3] / 10},
    )
    nrrd.write(str(path), ARRAY, header | {"space": "right-anterior-superior", "space units": ["cm"] * 3})
    np.testing.assert_allclose(read_grid(path).affine, STRAIGHT, atol=1e-6)
    for unplaced in ({}, header | {"space": "scanner-xyz"}):
        nrrd.write(str(path), ARRAY, unplaced)
        with pytest.raises(AsfosdaError, match="left and right are unknown"):
            read_grid(path)


def test_a_scan_with_no_orientation_or_an_endless_header_is_refused(tmp_path):
    with pytest.raises(AsfosdaError, match="neither a qform nor an sform"):
        read_grid(nifti(tmp_path / "a.nii"))
    image = nibabel.Nifti1Image(ARRAY, STRAIGHT)
    image.header.extensions.append(nibabel.nifti1.Nifti1Extension("comment", b"x" * 17_000_000))
    nibabel.save(image, tmp_path / "b.nii.gz")
    with pytest.raises(AsfosdaError, match="the limit is 16,000,000"):
        read_grid(tmp_path / "b.nii.gz")


@pytest.mark.parametrize(
    ("array", "affine"),
    [(ARRAY[..., 0], STRAIGHT), (ARRAY[:1], STRAIGHT), (ARRAY, TILTED), (np.where(ARRAY > 0, ARRAY, np.nan), STRAIGHT)],
)
def test_odd_scans_get_a_mask_on_their_own_grid(source, tmp_path, array, affine):
    scan = save(tmp_path / "odd.nii", array, affine)
    (mask,) = asfosda.segment(source, scan, tmp_path / "out")
    assert voxels(mask).shape == (*array.shape, 1)[:3]
    np.testing.assert_array_equal(nibabel.load(mask).affine, nibabel.load(scan).affine)


def test_channels_are_read_from_a_fourth_axis_vectors_or_nnunets_files(tmp_path):
    channels = np.stack([ARRAY, -ARRAY])
    stacked = save(tmp_path / "stacked.nii", np.moveaxis(channels, 0, -1), STRAIGHT)
    apart = [save(tmp_path / f"case_000{index}.nii.gz", channel, STRAIGHT) for index, channel in enumerate(channels)]
    SimpleITK.WriteImage(SimpleITK.Compose([SimpleITK.ReadImage(path) for path in apart]), tmp_path / "vector.nrrd")
    for path in (stacked, apart[0], tmp_path / "vector.nrrd"):
        np.testing.assert_array_equal(read_scan(path, 2).array, channels)
        with pytest.raises(AsfosdaError, match=r"not the model's 3 channels|case_0002.nii.gz does not exist"):
            read_scan(path, 3)


def test_two_channels_in_nnunets_layout_go_through_the_loop(target, truth, tmp_path):
    for scan in sorted((target / "imagesTr").iterdir())[:5]:
        case, image = scan.name.removesuffix(".nii.gz"), nibabel.load(scan)
        for channel in range(2):
            save(tmp_path / f"imagesTr/{case}_000{channel}.nii.gz", voxels(scan) * (1 - 2 * channel), image.affine)
        save(tmp_path / f"labelsTr/{case}.nii.gz", voxels(truth(case)), image.affine)
    labels = {name: value for value, name in enumerate(["background", *LABELS.split(",")])}
    (tmp_path / "dataset.json").write_text(json.dumps({"labels": labels, "channel_names": {"0": "T1", "1": "T2"}}))
    source = asfosda.pretrain(tmp_path, tmp_path / "source.safetensors", labels="liver", steps=2)
    campaign = Campaign.init(tmp_path / "imagesTr", source=source, labels=LABELS, warmup_steps=1)
    campaign.submit("target_000_0000", truth("target_000"))
    assert (campaign.score()["scored"], campaign.train(steps=2, score=False)["pseudo_labeled"]) == (4, 4)
    campaign.segment(tmp_path / "imagesTr", tmp_path / "out")
    assert len(asfosda.evaluate(tmp_path / "out", tmp_path / "labelsTr")["cases"]) == 5


def test_series_and_split_files_are_cases_and_are_backed_up_whole(source, target, truth, tmp_path):
    scan, studies = target / "imagesTr/target_000.nii.gz", tmp_path / "studies"
    save_dicom(scan, studies / "Patient 1/CT 1.2.3")
    convert(scan, studies / "split.mhd")
    shutil.copy(scan, studies / unicodedata.normalize("NFD", "Zoë.nii.gz"))
    campaign = Campaign.init(studies, source=source, labels=LABELS)
    cases = ["Patient 1/CT 1.2.3", "Zoë", "split"]
    for case in cases:
        campaign.submit(case, truth("target_000"))
    status = Campaign.open(campaign.back_up(tmp_path / "backup")).status()
    assert (status["labeled"], status["problems"]) == (cases, [])


@pytest.mark.skipif(not FILES.is_dir(), reason="Files from other tools are not here. ASFOSDA_DATA names their folder.")
class TestFilesFromOtherTools:
    @pytest.mark.parametrize(
        "name",
        [
            "nibabel/anatomical.nii",
            "nibabel/someones_anatomy.nii.gz",
            "slicerio/CTChest4.nrrd",
            "totalsegmentator/example_ct_sm.nii.gz",
            "totalsegmentator/example_mr_sm.nii.gz",
            "totalsegmentator/example_ct_dicom",
        ],
    )
    def test_a_scan_reads_as_in_itk_and_gets_its_mask(self, source, tmp_path, name):
        path = FILES / name
        expected = SimpleITK.ReadImage(
            SimpleITK.ImageSeriesReader.GetGDCMSeriesFileNames(path) if path.is_dir() else path
        )
        scan = read_volume(path)
        np.testing.assert_allclose(scan.array, SimpleITK.GetArrayFromImage(expected).T, rtol=1e-5)
        np.testing.assert_allclose(scan.affine, itk_affine(expected), atol=1e-3)
        assert SimpleITK.ReadImage(*asfosda.segment(source, path, tmp_path)).IsSameImageGeometryAs(expected, 1e-4, 1e-4)

    def test_a_time_series_is_refused(self):
        with pytest.raises(AsfosdaError, match="not one 3D volume"):
            read_volume(FILES / "nibabel/example4d.nii.gz")

    def test_slicers_segmentations(self):
        grid, path = read_grid(FILES / "slicerio/CTChest4.nrrd"), FILES / "slicerio/Segmentation.seg.nrrd"
        stored = SimpleITK.ReadImage(path)
        names = {
            int(stored.GetMetaData(f"Segment{i}_LabelValue")): stored.GetMetaData(f"Segment{i}_Name") for i in range(7)
        }
        classes = sorted(names.values())
        resampled = SimpleITK.Resample(
            stored,
            SimpleITK.ReadImage(FILES / "slicerio/CTChest4.nrrd"),
            SimpleITK.Transform(),
            SimpleITK.sitkNearestNeighbor,
        )
        table = np.array([0, *(classes.index(names[value]) + 1 for value in sorted(names))])
        np.testing.assert_array_equal(
            read_label(path, grid, classes).array, table[SimpleITK.GetArrayFromImage(resampled).T]
        )
        with pytest.raises(AsfosdaError, match="overlapping segments"):
            read_label(FILES / "slicerio/SegmentationOverlapping.seg.nrrd", grid, [*classes, "overlapping sphere"])

    @pytest.mark.parametrize(("scan", "label"), [("ct_sm", "seg"), ("mr_sm", "seg_mr")])
    def test_totalsegmentators_masks_are_read_by_the_names_in_their_header(self, scan, label):
        scan, label = (FILES / f"totalsegmentator/example_{name}.nii.gz" for name in (scan, label))
        read = read_label(label, read_grid(scan), ["liver", "spleen"], drop_others=True)
        assert (read.names[1], read.names[5]) == ("spleen", "liver")
        np.testing.assert_array_equal(read.array, (voxels(label) == 5) + 2 * (voxels(label) == 1))


def test_a_label_of_a_tilted_series_is_stored_where_the_series_lies(tmp_path):
    save_dicom(save(tmp_path / "tilted.nii", ARRAY.astype(np.int16), TILTED), tmp_path / "studies" / "a")
    campaign, label = Campaign.init(tmp_path / "studies", source="none", labels="liver"), (ARRAY > 0).astype(np.uint8)
    campaign.submit("a", save(tmp_path / "label.nii", label, TILTED))
    np.testing.assert_array_equal(stored_label(campaign.workspace, "a")[1].array, label)
    np.testing.assert_allclose(read_volume(tmp_path / "studies/labels/final/a.nii.gz").affine, TILTED, atol=1e-3)
