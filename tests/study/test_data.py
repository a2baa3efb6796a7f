import json
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import asfosda
from asfosda.cli import main
from asfosda.store.classes import without
from asfosda.study.data import case_id, true_label, with_test_split
from asfosda.study.options import StudyOptions
from asfosda.study.plan import make_plan
from asfosda.volumes.dataset import Dataset, read_dataset
from tests.support import edited, save


def test_all_problems_are_listed_before_any_training(data, source, tmp_path, capsys):
    labels = data / "labelsTr"
    (labels / "target_000.nii.gz").unlink()
    (data / "imagesTs/target_008.nii.gz").unlink()
    edited(labels / "target_001.nii.gz", labels / "target_001.nii.gz", lambda array: array[1:])
    edited(labels / "target_002.nii.gz", labels / "target_002.nii.gz", lambda array: array * 3)
    scan = data / "imagesTr/target_003.nii.gz"
    scan.write_bytes(scan.read_bytes()[:-3000])
    words = f"study {source.with_name('source')} {data} --out {tmp_path / 'out'} --budget 9 --source-labels liver,lung"
    assert main(words.split()) == 1
    lines = [line for line in capsys.readouterr().err.splitlines() if line.startswith("- ")]
    expected = (
        "budget 9",
        "'lung'",
        "000.nii.gz does not",
        "another grid",
        "value 6",
        "003.nii.gz cannot",
        "008.nii.gz",
    )
    assert [words in line for words, line in zip(expected, lines, strict=True)] == [True] * 7
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"methods": "rand,best"}, "no method 'best'"),
        ({"methods": ""}, "empty"),
        ({"network": "resnet"}, "'network'"),
        ({"budgets": "0,200%"}, "'budgets'"),
        ({"patients": "("}, "regular expression"),
        ({"patients": "patient"}, "does not match 10 cases"),
        ({"patients": "target_00"}, "both the pool and the test split"),
        ({"mapping": "lung=liver"}, "'lung'"),
    ],
)
def test_bad_options_are_named(data, tmp_path, options, words):
    with pytest.raises(asfosda.AsfosdaError, match=words):
        asfosda.run_study(data, data, tmp_path / "out", **options)


@given(st.lists(st.tuples(st.integers(0, 30), st.integers(0, 3)), unique=True).filter(lambda s: len(dict(s)) > 1))
def test_a_split_that_is_made_keeps_each_patient_on_one_side(tmp_path, scans):
    pairs = [(tmp_path / f"p{patient}_visit{visit}.nii.gz", tmp_path) for patient, visit in scans]
    split = with_test_split(Dataset(tmp_path, {1: "liver"}, pairs, []), r"p(\d+)", validation=False)
    pooled, tested = ({case_id(pair).split("_")[0] for pair in part} for part in (split.training, split.test))
    assert sorted(split.training + split.test) == sorted(pairs)
    assert not pooled & tested
    assert len(tested) == max(1, round(0.2 * len(pooled | tested)))


def test_validation_never_touches_the_test_split(data, source, tmp_path):
    for label in (data / "labelsTs").iterdir():
        label.write_bytes(b"")
    plan = make_plan(data, data, tmp_path, StudyOptions(source=source, validation=True))
    assert (len(plan.target.training), [scan.parent.name for scan, _ in plan.target.test]) == (6, ["imagesTr"] * 2)


def case(scan, label, classes):
    """Stripes with the values 0..classes."""
    stripes = np.broadcast_to((np.arange(16) % (classes + 1)).astype(np.uint8), (12, 12, 16))
    save(scan, 10 * stripes.astype(np.int16))
    if label:
        save(label, np.array(stripes))


@pytest.fixture
def downloads(tmp_path):
    """Miniatures of the public archives, unpacked."""
    spleen, flare, amos, mr = (tmp_path / name for name in ("Task09_Spleen", "FLARE2021", "amos22", "mr"))
    for n in (2, 3, 6):
        case(spleen / f"imagesTr/spleen_{n}.nii.gz", spleen / f"labelsTr/spleen_{n}.nii.gz", 1)
        (spleen / f"imagesTr/._spleen_{n}.nii.gz").write_bytes(b"\0\5\26\7")
        case(mr / f"imagesTr/mr_{n}.nii.gz", mr / f"labelsTr/mr_{n}.nii.gz", 8)
    case(spleen / "imagesTs/spleen_1.nii.gz", None, 1)
    listed = [{"image": f"./imagesTr/spleen_{n}.nii.gz", "label": f"./labelsTr/spleen_{n}.nii.gz"} for n in (2, 3, 6)]
    (spleen / "dataset.json").write_text(json.dumps({"labels": {0: "background", 1: "spleen"}, "training": listed}))
    names = "background,Spleen,Kidney right,Kidney left,Liver,Pancreas,Gall bladder,Aorta,Inferior vena cava"
    (mr / "dataset.json").write_text(json.dumps({"labels": dict(enumerate(names.split(",")))}))
    for n in range(5):
        case(
            flare / f"TrainingImg-Part{n % 2 + 1}/train_{n:03}_0000.nii.gz",
            flare / f"TrainingMask/train_{n:03}.nii.gz",
            4,
        )
    case(flare / "ValidationImg/validation_000_0000.nii.gz", None, 4)
    for split, numbers in (("Tr", (1, 4, 5, 507, 508)), ("Va", (8, 544))):
        for n in numbers:
            case(amos / f"images{split}/amos_{n:04}.nii.gz", amos / f"labels{split}/amos_{n:04}.nii.gz", 15)
    case(amos / "imagesTs/amos_0002.nii.gz", None, 15)
    return {"spleen-flare": (spleen, flare), "flare-amos": (flare, amos), "mr-amos": (mr, amos)}


@pytest.mark.parametrize(
    ("preset", "classes", "cases", "values"),
    [
        ("spleen-flare", (1, 4), (4, 1), [0, 1, 2, 3, 4] * 3 + [0]),
        ("flare-amos", (4, 14), (3, 1), [0, 1, 2, *range(2, 15)]),
        ("mr-amos", (8, 13), (2, 1), [*range(14), 0, 0]),
    ],
)
def test_the_presets_read_the_downloads_with_the_papers_classes(downloads, tmp_path, preset, classes, cases, values):
    plan = make_plan(*downloads[preset], tmp_path / "out", StudyOptions(preset=preset))
    assert (len(plan.source.classes), len(plan.target.classes)) == classes
    assert without(plan.source.classes, plan.target.classes) == ()
    assert (len(plan.target.training), len(plan.target.test)) == cases
    assert true_label(plan.target, plan.target.test[0]).array[0, 0].tolist() == values


def test_a_preset_runs_with_the_papers_patch(downloads, tmp_path, monkeypatch):
    monkeypatch.setattr("asfosda.models.planning.PAPER_PATCH", (8, 8, 8))
    options = {"preset": "flare-amos", "methods": "rand", "seeds": 1, "steps": 2, "budget": 2}
    (row,) = asfosda.run_study(*downloads["flare-amos"], tmp_path / "out", **options)
    assert len(row["class_dice"]) == 14
    card = asfosda.models.model.load_model(next((tmp_path / "out").rglob("source.safetensors"))).card
    assert (card.patch, card.network.arguments["filters"][0]) == ((8, 8, 8), 32)
    shutil.rmtree(downloads["flare-amos"][0] / "TrainingMask")
    with pytest.raises(asfosda.AsfosdaError, match=r"TrainingMask/train_000\.nii\.gz does not exist"):
        asfosda.run_study(*downloads["flare-amos"], tmp_path / "other", **options)


def test_no_test_case_reaches_pretraining_or_validation(data, tmp_path):
    for folder in ("imagesTs", "labelsTs"):
        shutil.rmtree(data / folder)
    with pytest.raises(asfosda.AsfosdaError, match="of the test scans"):
        make_plan(data, data, tmp_path / "out", StudyOptions(source_labels="liver"))
    final, tuning = (with_test_split(read_dataset(data), None, validation=flag) for flag in (False, True))
    assert sorted(tuning.training + tuning.test) == sorted(final.training)
