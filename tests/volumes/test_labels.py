import nrrd
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from asfosda import AsfosdaError
from asfosda.volumes.grid import Grid, Volume
from asfosda.volumes.labels import by_position, read_label
from asfosda.volumes.masks import write_mask
from tests.support import save

CLASSES = ("liver", "spleen", "left_kidney")
GRID = Grid((4, 3, 2), np.eye(4))
TRUTH = (np.arange(24).reshape(GRID.shape) % 4).astype(np.uint8)


def renumbered(truth, order):
    """The label as saved by someone whose classes are in `order`."""
    return np.array([0, *(order.index(name) + 1 for name in CLASSES)], np.uint8)[truth]


def slicer_file(path, layers, segments, origin=(0, 0, 0)):
    """A .seg.nrrd as Slicer writes it. Each segment is a name, a layer and a value."""
    directions = np.diag([-1.0, -1, 1])
    header = {"space": "left-posterior-superior", "space origin": directions @ origin}
    header |= {"space directions": [[np.nan] * 3, *directions], "kinds": ["list", "domain", "domain", "domain"]}
    for index, (name, layer, value) in enumerate(segments):
        header |= {f"Segment{index}_Name": name, f"Segment{index}_Layer": layer, f"Segment{index}_LabelValue": value}
    nrrd.write(str(path), np.array(layers, np.uint8), header)
    return path


@given(st.permutations(CLASSES), st.sampled_from([np.uint8, np.int16, np.float32]))
def test_values_are_read_by_name(tmp_path, order, dtype):
    plain = save(tmp_path / "plain.nii", renumbered(TRUTH, order).astype(dtype))
    spelled = [name.upper().replace("_", " ") for name in order]
    np.testing.assert_array_equal(read_label(plain, GRID, CLASSES, names=by_position(spelled)).array, TRUTH)
    for name in ("own.nii.gz", "own.seg.nrrd"):
        write_mask(tmp_path / name, Volume(renumbered(TRUTH, order), GRID.affine), order)
        np.testing.assert_array_equal(read_label(tmp_path / name, GRID, CLASSES).array, TRUTH)


@given(st.permutations([*CLASSES, "background", "foreground_scribbles"]), st.sets(st.integers(1, 3)))
def test_slicers_idx_is_never_misread_whichever_classes_are_absent(tmp_path, segments, drawn):
    truth = np.where(np.isin(TRUTH, list(drawn)), TRUTH, 0)
    label_info = [{"name": name, "idx": index + 1} for index, name in enumerate(segments) if name in CLASSES]
    path = save(tmp_path / "a.nii", renumbered(truth, [entry["name"] for entry in label_info]))
    try:
        np.testing.assert_array_equal(read_label(path, GRID, CLASSES, label_info=label_info).array, truth)
    except AsfosdaError as refusal:  # Only with a gap between classes, which a script could mean as it stands.
        assert "ambiguous" in str(refusal)
        assert len(drawn) < 3 < label_info[-1]["idx"] - label_info[0]["idx"] + 1


def test_a_scripts_idx_is_the_voxel_value(tmp_path):
    path = save(tmp_path / "a.nii", np.array([0, 6, 1, 3], np.uint8)[TRUTH])
    label_info = [{"name": "spleen", "idx": 1}, {"name": "left_kidney", "idx": 3}, {"name": "liver", "idx": 6}]
    np.testing.assert_array_equal(read_label(path, GRID, CLASSES, label_info=label_info).array, TRUTH)


@pytest.mark.parametrize(
    "indices", [{"spleen": 3, "left_kidney": 4, "aorta": 5}, {"liver": 1, "spleen": 3, "left_kidney": 4}]
)
def test_an_idx_that_could_mean_two_things_is_refused(tmp_path, indices):
    path = save(tmp_path / "a.nii", np.full(GRID.shape, 3, np.uint8))
    with pytest.raises(AsfosdaError, match="ambiguous: value 3"):
        read_label(path, GRID, CLASSES, label_info=[{"name": name, "idx": idx} for name, idx in indices.items()])


def test_a_segmentation_with_nothing_drawn_is_all_background(tmp_path):
    path = slicer_file(tmp_path / "a.seg.nrrd", np.zeros((1, 1, 1, 1)), [("liver", 0, 1)], (50, 0.5, 0))
    assert not read_label(path, GRID, CLASSES).array.any()


def test_a_cropped_segmentation_with_layers(tmp_path):
    box = TRUTH[1:3, 1:]
    layers = [(box == 3) * 1 + (box == 1) * 2, box == 2]
    path = slicer_file(
        tmp_path / "a.seg.nrrd", layers, [("left kidney", 0, 1), ("Liver", 0, 2), ("spleen", 1, 1)], (1, 1, 0)
    )
    expected = np.zeros_like(TRUTH)
    expected[1:3, 1:] = box
    np.testing.assert_array_equal(read_label(path, GRID, CLASSES).array, expected)


def test_overlapping_segments_are_named(tmp_path):
    path = slicer_file(tmp_path / "a.seg.nrrd", [TRUTH > 0, TRUTH == 2], [("liver", 0, 1), ("spleen", 1, 1)])
    with pytest.raises(AsfosdaError, match="'liver' and 'spleen', in 6 voxels"):
        read_label(path, GRID, CLASSES)


@pytest.mark.parametrize(
    ("array", "affine", "message"),
    [
        (TRUTH * 3, None, "holds label value 6, but the classes are 1 liver, 2 spleen, 3 left_kidney"),
        (TRUTH.astype(np.int8) - 1, None, "holds label value -1"),
        (TRUTH / 2, None, "holds 0.5, so it is not a label map"),
        (TRUTH * np.nan, None, "holds nan"),
        (TRUTH[1:], None, "another grid than its scan: it has 3 x 3 x 2"),
        (TRUTH, np.diag([1, 1, 2, 1]), "another grid"),
        (TRUTH, np.diag([-1, 1, 1, 1]), "another grid"),
    ],
)
def test_a_bad_label_is_refused_with_its_cause(tmp_path, array, affine, message):
    with pytest.raises(AsfosdaError, match=message):
        read_label(save(tmp_path / "a.nii", array, affine), GRID, CLASSES)


def test_a_class_outside_the_campaign_is_refused(tmp_path):
    with pytest.raises(AsfosdaError, match="holds the class 'aorta'"):
        read_label(save(tmp_path / "a.nii", TRUTH), GRID, CLASSES, names=by_position(["liver", "aorta", "spleen"]))
