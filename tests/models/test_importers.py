"""Source models from other tools. benchmarks/imports.py compares with nnU-Net itself, on real scans."""

import json
import shutil
import subprocess
import sys

import nibabel
import numpy as np
import pytest
import torch
import yaml
from dynamic_network_architectures.architectures.unet import PlainConvUNet
from monai.bundle import ConfigParser
from monai.networks import nets

import asfosda
from asfosda import AsfosdaError, Campaign
from asfosda.models.importers import import_source
from asfosda.models.importers.config import Config, needed
from asfosda.models.matching import refuse_near_misses
from asfosda.models.model import load_model
from asfosda.store import files
from asfosda.volumes.grid import place
from asfosda.volumes.reading import read_volume
from benchmarks.bundles import bundle_config, write_bundle
from benchmarks.scene import KNOWN, LABELS
from tests.support import edited, reoriented, voxels

NETWORK = {"_target_": "UNet", "spatial_dims": 3, "in_channels": 1, "out_channels": 3}
NETWORK |= {"channels": [4, 8, 8], "strides": [2, 2], "num_res_units": 1, "norm": "batch"}


def random_weights(build, **arguments):
    """Untrained weights give a speckled mask, which shows any difference in the steps around the network."""
    torch.manual_seed(0)
    state = build(**{key: value for key, value in arguments.items() if key != "_target_"}).state_dict()
    for name, tensor in state.items():
        if tensor.ndim == 5:
            tensor -= tensor.mean(dim=(1, 2, 3, 4), keepdim=True)
            tensor *= 10 if "seg_layers" in name else 1
        elif name.endswith("bias"):
            tensor *= 0.001
    return state


@pytest.fixture
def scan(target, tmp_path):
    return reoriented(target / "imagesTs/target_012.nii.gz", tmp_path / "scans/case.nii.gz", "PIL")


@pytest.fixture
def bundle(tmp_path):
    def make(change=lambda config: None):
        config = bundle_config(NETWORK, fine=[5, 7, 9], coarse=[8, 8, 12], patch=[16, 16, 16])
        change(config)
        return write_bundle(tmp_path / "bundle", config, random_weights(nets.UNet, **NETWORK), KNOWN)

    return make


@pytest.fixture
def results(tmp_path):
    """An nnU-Net results folder, with plans in the early format that TotalSegmentator's models have."""
    folder = tmp_path / "results/Dataset001_Organs/nnUNetTrainer__nnUNetPlans__3d_fullres"
    (folder / "fold_0").mkdir(parents=True)
    shape = {"conv_kernel_sizes": [[3, 3, 3]] * 2, "pool_op_kernel_sizes": [[1, 1, 1], [2, 2, 2]]}
    plan = shape | {"UNet_class_name": "PlainConvUNet", "UNet_base_num_features": 4, "unet_max_num_features": 6}
    plan |= {"n_conv_per_stage_encoder": [1, 1], "n_conv_per_stage_decoder": [1], "patch_size": [8, 16, 16]}
    plan |= {"spacing": [12, 8, 8], "preprocessor_name": "DefaultPreprocessor"}
    plan |= {"normalization_schemes": ["ZScoreNormalization"], "use_mask_for_norm": [False]}
    for what, order in (("data", 3), ("probabilities", 1)):
        plan[f"resampling_fn_{what}"] = "resample_data_or_seg_to_shape"
        plan[f"resampling_fn_{what}_kwargs"] = {"order": order, "order_z": 0, "force_separate_z": None}
    plans = {"transpose_forward": [0, 2, 1], "image_reader_writer": "SimpleITKIO"}
    plans["foreground_intensity_properties_per_channel"] = {"0": {}}
    plans["configurations"] = {"base": plan, "3d_fullres": {"inherits_from": "base"}}
    (folder / "plans.json").write_text(json.dumps(plans))
    dataset = {"labels": {"background": 0, "liver": 1, "spleen": 2}, "channel_names": {"0": "MR"}, "licence": "CC0"}
    (folder / "dataset.json").write_text(json.dumps(dataset))
    layers = {"conv_op": torch.nn.Conv3d, "norm_op": torch.nn.InstanceNorm3d, "norm_op_kwargs": {"affine": True}}
    sizes = {"input_channels": 1, "n_stages": 2, "features_per_stage": [4, 6], "kernel_sizes": 3, "strides": [1, 2]}
    sizes |= {"n_conv_per_stage": 1, "num_classes": 3, "n_conv_per_stage_decoder": 1, "conv_bias": True}
    checkpoint = {"network_weights": random_weights(PlainConvUNet, **layers, **sizes), "_best_ema": np.float64(0.5)}
    checkpoint |= {"init_args": {"configuration": "3d_fullres"}, "inference_allowed_mirroring_axes": (0, 1, 2)}
    torch.save(checkpoint | {"logging": {"dice": [np.float32(0.1)]}}, folder / "fold_0/checkpoint_final.pth")
    return folder


@pytest.fixture
def described(tmp_path):
    torch.save(
        {"model": random_weights(nets.SegResNet, out_channels=3, blocks_down=[1, 1], blocks_up=[1])},
        tmp_path / "net.pt",
    )
    (tmp_path / "net.yaml").write_text(
        "network: {name: SegResNet, blocks_down: [1, 1], blocks_up: [1]}\n"
        "classes: {spleen: 2, liver: 1}\norientation: ras\nspacing: [8, 8, 12]\npatch: 16\nlicence: MIT\n"
        "intensity:\n  - {name: NormalizeIntensityd, nonzero: true}\n  - {name: GaussianSmooth, sigma: 4e-1}\n"
    )
    return tmp_path / "net.pt"


def classes_first(config):
    config["displayable"]["fine"] = False
    softmax, invert, argmax = config["postprocessing"]["transforms"]
    config["postprocessing"]["transforms"] = [softmax, argmax, invert | {"nearest_interp": True}]
    config["inferer"] |= {"mode": "gaussian", "padding_mode": "replicate"}


def cropped_and_oriented_last(config):
    steps = config["preprocessing"]["transforms"]
    steps[2], steps[3] = steps[3], steps[2]
    steps.append({"_target_": "CropForegroundd", "keys": "image", "source_key": "image"})


@pytest.mark.parametrize("change", [lambda config: None, classes_first, cropped_and_oriented_last])
def test_a_bundle_gives_the_mask_that_monai_gives(bundle, scan, tmp_path, change):
    root = bundle(change)
    parser = ConfigParser(ConfigParser.load_config_file(root / "configs/inference.json"))
    network, before, inferer, after = (
        parser.get_parsed_content(key) for key in ("network", "preprocessing", "inferer", "postprocessing")
    )
    network.load_state_dict(torch.load(root / "models/model.pt"))
    item = before({"image": scan})
    with torch.no_grad():
        expected = after(item | {"pred": inferer(item["image"][None], network.eval())[0]})["pred"][0].numpy()
    values, ranks = np.unique(expected, return_inverse=True)  # MONAI may undo the normalisation on class numbers.
    expected = ranks.reshape(expected.shape)
    assert len(values) == 3
    zipped = shutil.make_archive(tmp_path / "zipped", "zip", tmp_path, "bundle")
    for source in (root, zipped):
        assert (voxels(*asfosda.segment(source, scan, tmp_path / "out")) == expected).mean() > 0.999


def test_a_config_is_worked_out_without_running_it(tmp_path):
    document = {
        "options": {"fine": True, "size": 3},
        "spacing": "$[1.5] * @options#size if @options::fine and not 2 < 1 else [3, 3, 3]",
        "name": "$os.path.join('models', 'a' + ('.pt' if len(@spacing) == 3 else '.ts'))",
        "nested": {"a": 4, "b": "$@#a // 2", "copy": "%options"},
        "moved": "$@nested.to(@device)",
        "device": f"$open({str(tmp_path / 'ran')!r}, 'w')",
        "loop": "@loop",
        "huge": "$[0] * 10000000000",
    }
    config = Config(document)
    assert (config.get("spacing"), config.get("name")) == ([1.5] * 3, "models/a.pt")
    assert config.get("moved") == {"a": 4, "b": 2, "copy": document["options"]}
    for key in ("device", "loop", "huge"):
        with pytest.raises(ValueError, match=f"computes {key} by code"):
            needed(config.get(key))
    assert not (tmp_path / "ran").exists()


def step(part, **transform):
    return lambda config: config[part]["transforms"].append(transform)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (step("preprocessing", _target_="HistogramNormalized", keys="image"), "transform HistogramNormalize"),
        (step("preprocessing", _target_="scripts.Spacingd", keys="image"), "transform scripts.Spacing"),
        (
            step("preprocessing", _target_="ShiftIntensityd", keys="image", offset="$numpy.pi"),
            "by code that is not run",
        ),
        (
            step("postprocessing", _target_="KeepLargestConnectedComponentd", keys="pred"),
            "KeepLargestConnectedComponent",
        ),
        (step("postprocessing", _target_="Activationsd", keys="pred", sigmoid=True), "sigmoid"),
        (lambda config: config.update(postprocessing={"_target_": "Flipd", "keys": ["seg"]}), "has Flip"),
        (step("postprocessing", _target_="AsDiscreted", keys=["pred"], argmax=[False], threshold=0.5), "threshold"),
        (lambda config: config["network_def"].update(_target_="DiNTS"), "its network is DiNTS"),
        (lambda config: config["network_def"].update(out_channels=4), "4 outputs, but it names 2"),
        (lambda config: config["network_def"].update(norm="instance"), "no place in the network"),
        (lambda config: config["network_def"].update(num_res_units=2), "missing or misshapen"),
        (lambda config: config["inferer"].update(_target_="SimpleInferer"), "its inferer is SimpleInferer"),
    ],
)
def test_what_a_bundle_asks_for_is_honoured_or_refused_by_name(bundle, change, message):
    with pytest.raises(AsfosdaError, match=message):
        import_source(bundle(change))


def test_a_checkpoint_that_would_run_code_is_refused(described, tmp_path):
    class Runs:
        def __reduce__(self):
            return shutil.copy, (str(described), str(tmp_path / "ran"))

    torch.save({"model": Runs()}, described)
    with pytest.raises(AsfosdaError, match=r"loading it would run shutil\.copy"):
        import_source(described)
    assert not (tmp_path / "ran").exists()


def test_a_description_reads_the_same_as_yaml_or_json(described):
    card = import_source(described).card
    assert (card.classes, card.preprocessing.orientation, card.patch) == (KNOWN, "RAS", (16, 16, 16))
    document = yaml.safe_load(described.with_suffix(".yaml").read_text()) | {"weights": "net.pt"}
    described.with_name("other.json").write_text(json.dumps(document), encoding="utf-16")
    assert import_source(described.with_name("other.json")).card == card
    described.with_suffix(".yaml").write_text(yaml.safe_dump(document | {"pixdim": 1}))
    with pytest.raises(AsfosdaError, match=r"net\.yaml: Unknown setting 'pixdim'"):
        import_source(described)


def test_a_corrected_description_takes_effect_until_the_first_label(described, studies, truth):
    def swap_classes():
        text = described.with_suffix(".yaml").read_text()
        described.with_suffix(".yaml").write_text(
            text.replace("liver", "?").replace("spleen", "liver").replace("?", "spleen")
        )
        return Campaign.init(studies, source=described)

    campaign = Campaign.init(studies, source=described, labels=LABELS)
    before = campaign.segmenter.case("target_000")[0].array
    assert before.any()
    np.testing.assert_array_equal(swap_classes().segmenter.case("target_000")[0].array, np.array([0, 2, 1])[before])
    campaign.submit("target_000", truth("target_000"))
    with pytest.raises(AsfosdaError, match="differs from the source model"):
        swap_classes()


def test_an_nnunet_folder_is_found_from_above_and_below_but_never_guessed(results):
    fold = results / "fold_0"
    cards = [import_source(path).card for path in (results.parents[1], results, fold, fold / "checkpoint_final.pth")]
    assert all(card == cards[0] for card in cards)
    shutil.copytree(fold, results / "fold_1")
    with pytest.raises(AsfosdaError, match="2 folds, and an ensemble cannot be adapted"):
        import_source(results)
    shutil.copytree(results.parent, results.parent.with_name("Dataset002_Bones"))
    with pytest.raises(AsfosdaError, match=r"Pick the one .*Dataset001_Organs.*Dataset002_Bones"):
        import_source(results.parents[1])


def test_an_orientation_that_the_files_leave_out_can_be_stated_or_is_the_pools(results, scan, studies, tmp_path):
    as_trained = studies / "target_000.nii.gz"
    expected = read_volume(*asfosda.segment(results, as_trained, tmp_path / "a"))
    turned = reoriented(as_trained, studies / "turned.nii.gz", "PIL")
    campaign = Campaign.init(studies, source=results, labels=LABELS)
    assert "RAS is assumed" in campaign.status()["warnings"][0]
    for (mask,) in (
        asfosda.segment(results, turned, tmp_path / "b", orientation="RAS"),
        campaign.segment(turned, tmp_path / "c"),
    ):
        np.testing.assert_array_equal(place(read_volume(mask), expected.grid), expected.array)


@pytest.mark.parametrize("kind", ["bundle", "results", "described", "none"])
def test_each_kind_goes_through_the_loop_and_exports_a_bundle_that_monai_runs(
    request, kind, studies, truth, scan, tmp_path, monkeypatch
):
    monkeypatch.setattr("asfosda.models.optimizing.training_dtype", lambda _: torch.float32)  # As the bundle runs.
    source = "none" if kind == "none" else request.getfixturevalue(kind)
    source = source() if kind == "bundle" else source
    for extra in sorted(studies.iterdir())[5:]:
        extra.unlink()
    mapping = "" if kind == "none" else "liver=organ,spleen=organ"
    campaign = Campaign.init(studies, source=source, labels="kidney,organ", mapping=mapping, warmup_steps=1)
    if kind == "none":
        assert campaign.status()["new"] == ["kidney", "organ"]
        with pytest.raises(AsfosdaError, match="no model yet"):
            campaign.segment(scan, tmp_path / "out")
    else:
        own = voxels(*asfosda.segment(source, scan, tmp_path / "own", orientation="RAS"))
        np.testing.assert_array_equal(voxels(*campaign.segment(scan, tmp_path / "out")), 2 * (own > 0))
    (seed,) = campaign.next()
    campaign.submit(seed.id, edited(truth(seed.id), tmp_path / "a.nii", lambda a: np.array([0, 2, 2, 1, 0], "u1")[a]))
    assert campaign.score() == {"model_version": 1, "scored": 4}
    assert campaign.next()[0].figures["represents"] > 0
    assert campaign.train(steps=30, score=False)["pseudo_labeled"] == 4
    expected = read_volume(*campaign.segment(scan, tmp_path / "out"))
    assert len(np.unique(expected.array)) > 1

    root = campaign.export(tmp_path / "exported bundle")
    in_metres = nibabel.Nifti1Image(voxels(scan), np.diag([1e-3, 1e-3, 1e-3, 1]) @ expected.affine)
    in_metres.header.set_xyzt_units("meter")
    nibabel.save(in_metres, scan.with_name("metres.nii.gz"))
    run = [
        "run",
        f"--config_file={root}/configs/inference.json",
        f"--bundle_root={root}",
        f"--dataset_dir={scan.parent}",
    ]
    without_us = (
        "import runpy, sys; sys.modules['asfosda'] = None; runpy.run_module('monai.bundle', run_name='__main__')"
    )
    subprocess.run([sys.executable, "-c", without_us, *run], check=True, cwd=tmp_path)
    assert (place(read_volume(root / "eval/case.nii.gz"), expected.grid) == expected.array).mean() > 0.999
    assert (voxels(root / "eval/metres.nii.gz") == expected.array).mean() > 0.99

    exports = (campaign.export(tmp_path / "model.safetensors"), campaign.export(tmp_path / "bundle.zip"))
    for export in exports:
        np.testing.assert_array_equal(voxels(*asfosda.segment(export, scan, tmp_path / "again")), expected.array)
    if kind != "none":
        weights = next(
            path
            for path in (source / "models/model.pt", source / "fold_0/checkpoint_final.pth", source)
            if path.is_file()
        )
        carried = json.loads((root / "configs/metadata.json").read_text())["asfosda"]["source"]
        assert carried == load_model(exports[0]).card.source.model_dump()
        assert (carried["sha256"], carried["licence"]) == (files.digest(weights), (root / "LICENSE").read_text())


SOURCE = ["liver", "spleen", "kidney_left", "kidney_right", "gallbladder", "vertebrae_L5", "rib_left_1", "lung"]
SOURCE += ["inferior_vena_cava", "gluteus_maximus_left"]
MORE_TYPOS = ["leftKidney", "leftkidney", "kidney_lfet", "lugn", "rib_left_01", "inferior_vena_kava"]


@pytest.mark.parametrize(
    "name", ["livr", "lvier", "spleeen", "left kidney", "kidney", "gall bladder", "Kidney_L", *MORE_TYPOS]
)
def test_a_likely_misspelling_stops_the_start(name):
    with pytest.raises(AsfosdaError, match=f"{name!r} is not in the source model, but looks like"):
        refuse_near_misses([name], SOURCE)


@pytest.mark.parametrize(
    "name",
    [
        "pancreas",
        "liver_tumour",
        "vertebrae_L6",
        "rib_right_1",
        "rib_left_2",
        "Kidney-Left",
        "superior_vena_cava",
        "gluteus_minimus_left",
    ],
)
def test_a_class_that_is_really_new_or_known_passes(name):
    assert refuse_near_misses([name], SOURCE) is None
