"""Finding a rare class: a fifth of the phantoms have a lesion, and the seed case has none.

The user names one case with a lesion. The picks that follow are counted, and the trained model is tested.
"""

import argparse
import shutil
import tempfile
from pathlib import Path
from statistics import fmean
from typing import Any

import asfosda
from asfosda import Campaign
from asfosda.volumes.phantoms import CLASSES, write_phantoms
from benchmarks.recording import hardware, save_result
from benchmarks.scene import KNOWN

POOL, TEST, EVERY, PICKS, STEPS = 100, 50, 5, 6, 400
ARMS = {"asfosda": ("default", "asfosda"), "rand": ("default", "rand"), "asfosda_paper": ("paper", "asfosda")}


def has_lesion(case: str) -> bool:
    return int(case.rpartition("_")[2]) % EVERY == 0


def trial(folder: Path, source: Path, seed: int, *, train: bool) -> dict[str, dict[str, Any]]:
    data = write_phantoms(folder / "data", "target", training=POOL, test=TEST, seed=seed, lesion_every=EVERY)

    def label(campaign: Campaign, cases: list[str]) -> None:
        for case in cases:
            campaign.submit(case, data / "labelsTr" / f"{case}.nii.gz")

    first = Campaign.init(data / "imagesTr", source=source, labels=[*CLASSES, "lesion"], seed=seed, steps=STEPS)
    order = [pick.id for pick in first.next(POOL)]
    label(first, [next(case for case in order if not has_lesion(case)), next(filter(has_lesion, order))])
    first.warm_up()
    results: dict[str, dict[str, Any]] = {}
    for name, (recipe, strategy) in ARMS.items():
        campaign = Campaign.init(first.back_up(folder / name), recipe=recipe, budget=2 + PICKS)
        if strategy != "rand":
            campaign.score()
        picked = [pick.id for pick in campaign.next(PICKS, strategy=strategy)]
        results[name] = {"lesions_picked": sum(map(has_lesion, picked))}
        if train:
            label(campaign, picked)
            campaign.train(score=False)
            campaign.segment(data / "imagesTs", masks := folder / f"{name}-masks")
            report = asfosda.evaluate(masks, data / "labelsTs")
            lesion, cases = report["classes"]["lesion"], report["cases"]
            dice = fmean(cases[case]["lesion"]["dice"] for case in cases if has_lesion(case))
            results[name] |= {"dice": dice, "missed": lesion["missed"], "false_positive": lesion["false_positive"]}
    shutil.rmtree(folder)
    return results


def run(folder: Path, seeds: range, *, train: bool) -> dict[str, Any]:
    dataset = write_phantoms(folder / "source", "source", training=8)
    source = asfosda.pretrain(dataset, folder / "source.safetensors", labels=KNOWN, steps=STEPS)
    trials = [trial(folder / str(seed), source, seed, train=train) for seed in seeds]
    by_arm = {name: {key: [one[name][key] for one in trials] for key in trials[0][name]} for name in ARMS}
    means = {name: {key: fmean(values) for key, values in arm.items()} for name, arm in by_arm.items()}
    return {"hardware": hardware(), "seeds": list(seeds), "means": means, "by_seed": by_arm}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--picks-only", action="store_true", help="Train and test nothing.")
    given = parser.parse_args()
    numbers = range(given.first_seed, given.first_seed + given.seeds)
    with tempfile.TemporaryDirectory(prefix="asfosda-") as scratch:
        save_result("lesion", run(Path(scratch), numbers, train=not given.picks_only))
