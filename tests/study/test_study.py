import csv
import json
import shutil

import numpy as np
import pytest

import asfosda
from asfosda import Campaign
from asfosda.cli import main
from asfosda.models.model import load_model
from asfosda.study import annotator, results, trial
from asfosda.training import fitting
from asfosda.training.step import Supervised
from tests.support import edited

TABLE_1 = "source_only target_supervision dpl fsm tt_sfuda rand pent lc pmar coreset maxrep cent ugtst"
TABLE_1 = [*TABLE_1.split(), "asfosda_paper", "asfosda"]


def run(data, out, source, **options):
    return asfosda.run_study(data, data, out, **{"source": source, "seeds": 1, "steps": 4, "budget": 3} | options)


def models(out):
    return {file.name: results.load(file).model for file in (out / "results").iterdir()}


def test_the_whole_study_from_the_command_line(data, source, tmp_path, capsys):
    description = json.loads((data / "dataset.json").read_text())
    description["labels"]["4"] = "=<b>$\\x$"
    (data / "dataset.json").write_text(json.dumps(description))
    out = tmp_path / "out"
    words = f"--source-labels liver,spleen --methods all --seeds 1 --steps 4 --budget 3 --out {out} --json"
    arguments = ["study", str(source.with_name("source")), str(data), *words.split()]
    assert main(arguments) == 0
    rows = {row["method"]: row for row in json.loads(capsys.readouterr().out)}
    assert list(rows) == TABLE_1
    assert [len(rows[name]["picked"]) for name in TABLE_1] == [0, 8, 1, 1, 1] + [3] * 10
    assert len({(row["picked"][0], row["warmup_steps"], row["steps"]) for row in list(rows.values())[1:]}) == 1
    assert rows["source_only"]["dice_new"] == 0
    assert all(row["dice"] == pytest.approx(np.mean(list(row["class_dice"].values()))) for row in rows.values())
    assert len({models(out)[f"unet-{name}-1-seed0.json"] for name in ("dpl", "fsm", "tt_sfuda")}) == 3

    more = ["--methods", "asfosda_paper", "--ablation", "--measures", "--budgets", "0,50%", "--candidates", "50%"]
    assert main([*arguments, *more]) == 0
    page = (out / "report.html").read_text()
    assert all(
        words in page for words in ("Table 2", "against budget", "against K", "Uncertainty measures", "Figure 2")
    )
    assert "<b>" not in page
    assert "http" not in page.replace("http-equiv", "").split("base64")[0]
    summary, runs = (list(csv.reader((out / name).open())) for name in ("summary.csv", "runs.csv"))
    assert len(summary) == len(runs) == 1 + 15 + 4 + 3 + 1 + 1
    assert not any(cell.startswith("=") for line in runs for cell in line)


def test_swin_unetr_stores_the_statistics_that_fsm_needs(data, tmp_path):
    rows = run(data, tmp_path / "out", None, network="swin_unetr", methods="fsm", steps=1, source_labels="liver")
    assert [(row["network"], row["method"]) for row in rows] == [("swin_unetr", "fsm")]
    assert load_model(next((tmp_path / "out").rglob("source.safetensors"))).card.statistics


def test_a_method_can_read_only_the_labels_that_it_asked_for(data, source, tmp_path, monkeypatch):
    asked, true_label = [], annotator.true_label
    monkeypatch.setattr(annotator, "true_label", lambda d, pair: asked.append(pair[1]) or true_label(d, pair))
    methods = "dpl,ugtst,asfosda"
    picked = {case for row in run(data, tmp_path / "first", source, methods=methods) for case in row["picked"]}
    assert {label.name for label in asked} == {f"{case}.nii.gz" for case in picked}
    others = set((data / "labelsTr").iterdir()) - set(asked)
    assert others
    for label in (*others, *(data / "labelsTs").iterdir()):
        edited(label, label, lambda array: array[::-1])
    run(data, tmp_path / "second", source, methods=methods)
    assert models(tmp_path / "second") == models(tmp_path / "first")


def test_the_study_picks_what_a_campaign_picks(data, source, tmp_path):
    (row,) = run(data, tmp_path / "out", source, methods="asfosda")
    studies = shutil.copytree(data / "imagesTr", tmp_path / "studies")
    campaign = Campaign.init(studies, source=source, labels="liver,spleen,kidney,aorta", steps=4, budget=3)
    for case in row["picked"]:
        assert campaign.next()[0].id == case
        campaign.submit(case, data / "labelsTr" / f"{case}.nii.gz")
        campaign.score()
    assert campaign.train(score=False)["sha256"] in models(tmp_path / "out").values()


def test_a_stopped_study_resumes_and_repeats_no_step(data, source, tmp_path, monkeypatch):
    calls, stop_at, objective = [], None, Supervised.__call__

    def counted(*arguments):
        calls.append(1)
        if len(calls) == stop_at:
            raise KeyboardInterrupt
        return objective(*arguments)

    monkeypatch.setattr(Supervised, "__call__", counted)
    monkeypatch.setattr(fitting, "SECONDS_BETWEEN_CHECKPOINTS", 0)
    rows = run(data, tmp_path / "whole", source, methods="rand,asfosda_paper")
    needed = rows[0]["warmup_steps"] + 2 * 4
    assert len(calls) == needed
    calls, stop_at = [], needed - 1
    with pytest.raises(KeyboardInterrupt):
        run(data, tmp_path / "stopped", source, methods="rand,asfosda_paper")
    run(data, tmp_path / "stopped", source, methods="rand,asfosda_paper")
    assert len(calls) == needed + 1
    assert models(tmp_path / "stopped") == models(tmp_path / "whole")


def test_seeds_run_in_parallel_or_apart_and_make_one_report(data, source, tmp_path, monkeypatch):
    run(data, tmp_path / "here", source, methods="rand", seeds=2, jobs=2)
    run(shutil.copytree(data, tmp_path / "copy"), tmp_path / "there", source, methods="rand", first_seed=1, seeds=2)
    assert models(tmp_path / "here")["unet-rand-3-seed1.json"] == models(tmp_path / "there")["unet-rand-3-seed1.json"]
    shutil.copytree(tmp_path / "there/results", tmp_path / "here/results", dirs_exist_ok=True)
    monkeypatch.delattr(trial.Trial, "run")
    assert [row["seed"] for row in run(data, tmp_path / "here", source, methods="rand", seeds=3)] == [0, 1, 2]
    assert json.loads((tmp_path / "here/report.json").read_text())["summary"][0]["seeds"] == 3
    with pytest.raises(asfosda.AsfosdaError, match="other steps"):
        run(data, tmp_path / "here", source, methods="rand", steps=5)


def test_a_study_follows_its_data_to_another_folder_and_refuses_another_warm_up(data, source, tmp_path):
    out, options = tmp_path / "out", {"source": source, "seeds": 1, "steps": 2, "budget": 2}
    asfosda.run_study("-", data, out, methods="source_only", **options)
    moved = data.rename(tmp_path / "moved")
    assert len(asfosda.run_study("-", moved, out, methods="rand", **options)[0]["picked"]) == 2
    for file in (out / "results").iterdir():
        file.write_text(json.dumps(json.loads(file.read_text()) | {"start": "another"}))
    with pytest.raises(asfosda.AsfosdaError, match="would not share one warm-up"):
        asfosda.run_study("-", moved, out, methods="cau", **options)
