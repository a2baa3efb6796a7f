"""The requests of 3D Slicer's plugin, in its order, through its own client. Replies are read as it reads them."""

import hashlib
import importlib.util
import sys
from pathlib import Path
from urllib.parse import quote_plus

import numpy as np
import pytest
import SimpleITK

from benchmarks.harness import Server, wait_for
from benchmarks.scene import LABELS
from tests.support import convert, voxels

CLIENT = Path(sys.prefix) / "monailabel/plugins/slicer/MONAILabel/MONAILabelLib/client.py"
CLASSES = LABELS.split(",")


@pytest.fixture
def plugin():
    spec = importlib.util.spec_from_file_location("slicer_client", CLIENT)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module


def form_of(entry):
    """What the plugin sends for an untouched options table: a dropdown's first entry, and each other value."""
    return {key: value[0] if isinstance(value, list) else value for key, value in entry.get("config", {}).items()}


def infer(client, info, model, case):
    params = form_of(info["models"][model]) | {"result_extension": ".nrrd", "result_dtype": "uint8"}
    file, details = client.infer(model, case, params, None, None, None)
    names = details.get("label_names") or info["models"][model]["labels"]
    assert file.endswith(".nrrd")
    return SimpleITK.ReadImage(file), sorted(names, key=names.get) if isinstance(names, dict) else names


def as_segmentation(label, path, names):
    """A .seg.nrrd whose values run the other way round."""
    image = SimpleITK.ReadImage(label)
    image = SimpleITK.ChangeLabel(image, {value: len(names) + 1 - value for value in range(1, len(names) + 1)})
    for index, name in enumerate(names):
        for key, value in {"ID": name, "Name": name, "Layer": 0, "LabelValue": len(names) - index}.items():
            image.SetMetaData(f"Segment{index}_{key}", str(value))
    SimpleITK.WriteImage(image, path)
    return path


def test_the_loop_of_the_plugin(plugin, warm, truth, tmp_path):
    with Server(warm.workspace.studies) as server:
        client = plugin.MONAILabelClient(server.url, str(tmp_path), "user-xyz")
        assert not client.auth_enabled()
        info = client.info()
        assert not info.get("config")
        assert (info["labels"], info["datastore"]["completed"], info["datastore"]["total"]) == (CLASSES, 1, 12)
        strategy, trainer = next(iter(info["strategies"])), next(iter(info["trainers"]))
        automatic = next(name for name, model in info["models"].items() if CLASSES[0] in model["labels"])
        assert strategy == trainer == automatic == "asfosda"

        for extension in (".nii.gz", ".seg.nrrd"):
            sample = client.next_sample(strategy, form_of(info["strategies"][strategy]))
            case, download = sample["id"], tmp_path / sample["name"]
            download.write_bytes(server.http.get(f"/datastore/image?image={quote_plus(case)}").content)
            algorithm, _, digest = sample["checksum"].partition(":")
            assert hashlib.new(algorithm, download.read_bytes()).hexdigest() == digest
            assert "original" not in client.datastore()["objects"][case]["labels"]

            scan = SimpleITK.ReadImage(download)
            for model, expected in ((automatic, CLASSES), ("uncertainty", ["model_uncertainty"])):
                mask, names = infer(client, info, model, case)
                assert (names, mask.GetSize(), mask.GetPixelID()) == (expected, scan.GetSize(), SimpleITK.sitkUInt8)
                for getter in ("GetOrigin", "GetSpacing", "GetDirection"):
                    np.testing.assert_allclose(getattr(mask, getter)(), getattr(scan, getter)(), atol=1e-4)
                assert SimpleITK.GetArrayFromImage(mask).max() == len(names)

            # The plugin's numbers count a scribbles segment that its export leaves out.
            label_info = [{"name": name, "idx": index + 2} for index, name in enumerate(CLASSES)]
            file = tmp_path / f"submitted{extension}"
            as_segmentation(truth(case), file, CLASSES) if extension == ".seg.nrrd" else convert(truth(case), file)
            assert client.save_label(case, str(file), params={"label_info": label_info})
            np.testing.assert_array_equal(voxels(client.download_label(case, "final")), voxels(truth(case)))
        assert client.info()["datastore"]["completed"] == 3

        started = client.train_start(trainer, form_of(info["trainers"][trainer]) | {"steps": 100_000})
        assert {"id", "status", "start_ts"} <= set(started)
        stats = wait_for(lambda: (s := next(iter(client.info()["train_stats"].values())))["total_epochs"] > 1000 and s)
        assert client.train_status(False)["status"] == "RUNNING"
        assert not stats.get("total_time")
        wait_for(lambda: client.info()["train_stats"][trainer]["epoch"] > stats["epoch"])
        stopped = client.train_stop()
        assert stopped["status"] == "STOPPED"
        assert stopped["details"][-1]  # The plugin reads this even where there is a result.

        client.train_start(trainer, form_of(info["trainers"][trainer]))
        wait_for(lambda: client.train_status(False)["status"] != "RUNNING")
        assert client.train_status(False)["status"] == "DONE"
        assert warm.status()["model_kind"] == "trained"
