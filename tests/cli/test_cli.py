import json
import subprocess
import sys

import pytest

from asfosda.cli import main
from asfosda.store.settings import Settings
from benchmarks.scene import LABELS
from tests.support import edited


@pytest.fixture
def run(capsys):
    def run(*arguments):
        code = main([str(argument) for argument in arguments])
        out, err = capsys.readouterr()
        assert code == 0, err
        return json.loads(out) if "--json" in arguments else out

    return run


def test_the_loop(run, source, studies, target, truth, tmp_path):
    model = tmp_path / "source.safetensors"
    run("pretrain", source.parent / "source", "--out", model, "--labels", "liver,spleen", "--steps", 2)
    started = run("init", studies, "--source", model, "--labels", LABELS, "--recipe", "paper", "--warmup-steps", 2)
    assert "Known classes: liver, spleen. New classes: kidney, aorta." in started
    (seed,) = run("next", studies, "--json")
    assert "Stored the final label" in run("submit", studies, seed["id"], truth(seed["id"]))
    assert run("score", studies, "--json") == {"model_version": 1, "scored": 11}
    picks = run("next", studies, "-n", 3, "--strategy", "cau", "--json")
    assert picks[0]["figures"]["cau"] > picks[1]["figures"]["cau"] > picks[2]["figures"]["cau"]
    assert run("train", studies, "--steps", 4, "--json")["steps"] == 4
    status = run("status", studies, "--json")
    assert (status["labeled"], status["model_version"], status["scored"]) == ([seed["id"]], 2, 11)
    assert "had not been trained on" in run("status", studies)
    run("segment", studies, *(target / "imagesTs").iterdir(), "--out", tmp_path / "out")
    assert len(run("evaluate", tmp_path / "out", target / "labelsTs", "--json")["cases"]) == 3
    assert "kidney  new" in run("evaluate", tmp_path / "out", target / "labelsTs")


def test_looking_after_a_campaign(run, warm, tmp_path):
    studies, (first, second) = warm.workspace.studies, [pick.id for pick in warm.next(2)]
    assert run("next", studies, "--lease").startswith(first)
    run("case", "exclude", studies, second, "--reason", "Motion \x1b[2J")
    assert "\x1b" not in run("history", studies, "--case", second)
    assert "Version 0 is now served" in run("rollback", studies)
    assert [version["served"] for version in run("versions", studies, "--json")] == [True, False]
    key = run("access", "grant", studies, "reader 1", "--json")["key"]
    assert "reader 1" in run("access", "list", studies)
    assert key not in run("access", "list", studies, "--json")[0].values()
    run("backup", studies, "--out", tmp_path / "copy")
    assert run("status", tmp_path / "copy", "--json") == run("status", studies, "--json")


def test_bad_input_gives_one_line_and_a_non_zero_exit(capsys, campaign, studies, source, truth, tmp_path):
    shifted = edited(truth("target_000"), tmp_path / "shifted.nii", lambda array: array[2:])
    for *arguments, message in (
        ("init", tmp_path, "--source", "none.safetensors", "--labels", "a", "none.safetensors does not exist"),
        ("init", tmp_path, "--source", shifted, "--labels", "a", "cannot be used as a source model"),
        ("init", tmp_path, "--source", source, "--labels", "a,A", "duplicate class name"),
        ("init", tmp_path, "--source", source, "'labels' is required"),
        ("init", studies, "--colour", "red", "--colour"),
        ("status", tmp_path, "There is no campaign"),
        ("submit", studies, "target_000", shifted, "another grid"),
        ("submit", studies, "target_000", truth("target_000"), "--labels", "liver", "holds label value 2"),
        ("train", studies, "no labels to train on"),
        ("train", studies, "--steps", 0, "'steps' cannot be 0"),
        ("segment", source, shifted, "--out", shifted, "could not be read or written"),
    ):
        assert main([str(argument) for argument in arguments]) != 0
        out, err = capsys.readouterr()
        assert (out, err.count("\n")) == ("", 1)
        assert message in err


def test_every_setting_is_an_option_of_init(run):
    text = run("init", "--help")
    assert [name for name in Settings.model_fields if f"--{name.replace('_', '-')}" not in text] == []


def test_status_and_next_need_no_torch_and_nothing_below_the_server_needs_monai_label(warm):
    script = f"""
import pkgutil, importlib, sys
import asfosda, asfosda.cli
for command in (["status"], ["next", "-n", "9"]):
    assert asfosda.cli.main([*command, {str(warm.workspace.studies)!r}]) == 0
assert "torch" not in sys.modules
for layer in ("store", "volumes", "models", "inference", "query", "training", "campaign"):
    for module in pkgutil.iter_modules(importlib.import_module("asfosda." + layer).__path__):
        importlib.import_module(f"asfosda.{{layer}}.{{module.name}}")
assert "monailabel" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_serving_without_monai_label_says_how_to_get_it(tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "monailabel", None)
    assert main(["serve", str(tmp_path)]) == 1
    assert "scripts/setup" in capsys.readouterr().err
