"""Scoring a pool from cold files, beside stock MONAI. Recipe `paper` gives the exact scores."""

import shutil
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy.stats import spearmanr

from asfosda import Campaign
from asfosda.models.card import Tiling
from asfosda.models.model import load_model, save_model
from asfosda.query.pool import cdu
from asfosda.volumes.formats import stem
from benchmarks.speed import stock
from benchmarks.speed.inputs import Inputs, main
from benchmarks.speed.race import race, row


def studies_of(inputs: Inputs, name: str) -> Path:
    studies = inputs.scratch / name
    studies.mkdir()
    for scan in inputs.scans:
        (studies / scan.name).symlink_to(scan)
    return studies


def ours(studies: Path, scans: list[Path], _turn: int) -> list[tuple[float, float]]:
    campaign = Campaign.open(studies)
    db = campaign.workspace.db
    shutil.rmtree(campaign.workspace.cache, ignore_errors=True)
    db.run("DELETE FROM scores")
    db.run("UPDATE cases SET digest = NULL")
    campaign.score()
    return [tuple(db.rows("SELECT cau, ceu FROM scores WHERE case_id = ?", stem(scan.name))[0]) for scan in scans]


def baseline(model: Path, scans: list[Path], _turn: int) -> list[tuple[float, float]]:
    return stock.score(model, scans)


def agreement(scores: list[tuple[float, float]], others: list[tuple[float, float]]) -> dict[str, float]:
    """The largest relative difference and, for three scans or more, the rank correlation of each score."""
    a, b = np.array(scores).T, np.array(others).T
    result = {"largest_difference": float(np.abs(a / b - 1).max())}
    if len(scores) > 2:
        for name, one, other in zip(("cau", "ceu", "cdu"), (*a, cdu(*a)), (*b, cdu(*b)), strict=True):
            result[name] = float(np.nan_to_num(spearmanr(one, other).statistic))
    return result


def run(inputs: Inputs) -> list[dict[str, Any]]:
    rows = []
    for network in inputs.networks:
        file = inputs.model(network)
        model, variants = load_model(file), {"default": (file, "default"), "exact": (file, "paper")}
        if model.card.tiling.multiple and inputs.stock_tiles:
            model.card = model.card.model_copy(update={"tiling": Tiling()})
            save_model(model, tiled := inputs.scratch / "tiled.safetensors")
            variants["exact, in the baseline's tiles"] = tiled, "paper"
        contenders = {"stock": partial(baseline, file, inputs.scans)}
        for index, (name, (source, recipe)) in enumerate(variants.items()):
            studies = studies_of(inputs, f"{network}-{index}")
            Campaign.init(studies, source=source, labels=model.card.classes, recipe=recipe)
            contenders[name] = partial(ours, studies, inputs.scans)
        records = race(contenders, inputs.turns, inputs.scans)
        scores = {name: record.results[0] for name, record in records.items()}
        rows += [
            row(
                f"{network}, {name}",
                records[name],
                records["stock"],
                headline=(network, name) == (inputs.networks[0], "default"),
                approximates=name == "default",
                agreement_with_exact=agreement(scores[name], scores["exact"]),
                agreement_with_stock=agreement(scores[name], scores["stock"]),
            )
            for name in variants
        ]
    return rows


if __name__ == "__main__":
    main(__doc__, run)
