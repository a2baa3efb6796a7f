"""One network and one seed. Its methods share the source model, the seed case, the warm-up and the scores."""

import hashlib
import json
import shutil
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from filelock import FileLock

from asfosda.campaign import Campaign, measures, retraining
from asfosda.query.baselines import BASELINES
from asfosda.query.baselines.ugtst import CANDIDATES_PER_PICK
from asfosda.query.strategies import SCORED
from asfosda.store import files
from asfosda.study import results
from asfosda.study.annotator import annotate
from asfosda.study.data import case_id, link_scans
from asfosda.study.methods import ALL_LABELS, TRAINING, Arm
from asfosda.study.plan import Plan
from asfosda.study.testing import test
from asfosda.training.baselines import ugtst
from asfosda.training.pretraining import PretrainOptions, pretrain_on


@dataclass(frozen=True)
class Trial:
    plan: Plan
    network: str
    seed: int

    @property
    def folder(self) -> Path:
        return self.plan.out / "work" / self.plan.setup / f"{self.network}-{self.seed}"

    def run(self, arm: Arm) -> None:
        """Run an arm and store its result, unless that is done. Any number of processes may call this at once."""
        file = results.file_of(self.plan.out, self.network, self.seed, arm)
        self.folder.mkdir(parents=True, exist_ok=True)
        with FileLock(self.folder / f"{arm.name}.lock"):
            if not file.exists():
                start = self._begin().versions()[1]["sha256"]
                results.refuse_other_start(results.load_all(self.plan), self.network, self.seed, start)
                outcome = (self._adapt(arm) if arm.training else self._test_untrained(arm)) | {"start": start}
                results.store(file, self.plan, self.network, self.seed, arm, outcome)
            shutil.rmtree(self.folder / arm.name, ignore_errors=True)

    def _once(self, name: str, work: Callable[[], dict[str, Any] | None]) -> dict[str, Any]:
        """What `work` returned, and the seconds that it took, whichever process got there first."""
        record = self.folder / f"{name}.json"
        with FileLock(record.with_suffix(".lock")):
            if not record.exists():
                started = time.perf_counter()
                outcome = work() or {}
                with files.atomic(record) as temporary:
                    temporary.write_text(json.dumps({"seconds": time.perf_counter() - started} | outcome))
        return json.loads(record.read_text())

    def _begin(self) -> Campaign:
        """The campaign that all others are copies of, with its seed case labelled and its warm-up done."""

        def begin() -> dict[str, Any]:
            plan, options, studies = self.plan, self.plan.options, self.folder / "paper"
            shared: dict[str, Any] = {
                "steps": options.steps,
                "seed": self.seed,
                "preset": options.planning,
                "device": options.device,
            }
            source = options.source or self.folder / "source.safetensors"
            if plan.source and not source.exists():
                pretrain_on(plan.source, source, options.source_labels, PretrainOptions(network=self.network, **shared))
            link_scans(plan.target.training, plan.target.channels, studies)
            settings: dict[str, Any] = {
                "source": source,
                "labels": plan.target.classes,
                "mapping": options.mapping,
                "recipe": "paper",
            }
            campaign = self._share_cache(Campaign.init(studies, **settings, **shared))
            if not campaign.status()["labeled"]:
                annotate(campaign, plan.target, campaign.next()[0].id)
            campaign.warm_up()
            if not options.steps:  # A campaign plans them from its labelled scans, which differ between methods.
                Campaign.init(studies, steps=retraining.planned_steps(campaign.workspace))
            return {}

        self._once("begin", begin)
        return self._open("paper")

    def _open(self, name: str) -> Campaign:
        link_scans(self.plan.target.training, self.plan.target.channels, self.folder / name)  # The data may have moved.
        return Campaign.open(self.folder / name)

    def _share_cache(self, campaign: Campaign) -> Campaign:
        cache = self.folder.parent / "cache"
        cache.mkdir(exist_ok=True)
        if not campaign.workspace.cache.exists():
            campaign.workspace.cache.symlink_to(cache.absolute())
        return campaign

    def _copy(self, campaign: Campaign, name: str, **settings: Any) -> Campaign:
        studies = self.folder / name
        if not studies.exists():
            campaign.back_up(studies, scans=False)
        link_scans(self.plan.target.training, self.plan.target.channels, studies)
        return self._share_cache(Campaign.init(studies, **settings))

    def _scored(self, arm: Arm) -> tuple[Campaign, float]:
        """The shared campaign of the arm's recipe, with what its strategy needs, and the seconds that this took."""
        campaign = self._begin()
        if arm.strategy not in (*SCORED, *BASELINES):
            return campaign, 0.0
        if arm.recipe != "paper":
            self._once(f"{arm.recipe}-copy", partial(self._copy_for_recipe, campaign, arm.recipe))
            campaign = self._open(arm.recipe)
        record = self._once(f"{arm.recipe}-scores", campaign.score)
        if arm.strategy in BASELINES:

            def measure() -> dict[str, Any]:
                measures.ask_for(campaign.workspace, arm.strategy, campaign.who)  # type: ignore[arg-type]
                return campaign.score()

            with FileLock(self.folder / "measuring.lock"):  # One at a time, so that each is timed alone.
                record = self._once(f"measures-{BASELINES[arm.strategy].measure}", measure)
        return campaign, record["seconds"]

    def _copy_for_recipe(self, campaign: Campaign, recipe: str) -> None:
        self._copy(campaign, recipe, recipe=recipe).workspace.db.set(measures.KEY, None)

    def _adapt(self, arm: Arm) -> dict[str, Any]:
        shared, scoring_seconds = self._scored(arm)
        target, (seed_case,) = self.plan.target, shared.status()["labeled"]
        campaign = self._copy(shared, arm.name, recipe=arm.recipe, budget=arm.labels, candidates=arm.candidates)
        offered = self._once(f"{arm.name}-picks", partial(self._offered, campaign, arm))["cases"]
        picked = offered[: arm.labels - 1]

        def train() -> dict[str, Any]:
            for case in sorted(set(picked) - set(campaign.status()["labeled"])):
                annotate(campaign, target, case)
            method = partial(ugtst.adapt, offered) if arm.training == "ugtst" else TRAINING[arm.training]  # type: ignore[index]
            started = time.perf_counter()
            version = retraining.train(
                campaign.workspace, campaign.who, steps=None, wait=True, serve_if_worse=True, method=method
            )
            cost = {"seconds": time.perf_counter() - started, "steps": version.steps, "model": version.sha256}
            warmup = next(one["steps"] for one in campaign.versions() if one["kind"] == "warmup")
            return cost | {"warmup_steps": warmup} | test(campaign, self.plan)

        # Methods that ask for the same labels and train alike get the same model.
        same = json.dumps([sorted(offered), sorted(picked), arm.training, arm.recipe])
        outcome = self._once(f"trained-{hashlib.sha256(same.encode()).hexdigest()[:16]}", train)
        return outcome | {"picked": [seed_case, *picked], "scoring_seconds": scoring_seconds}

    def _offered(self, campaign: Campaign, arm: Arm) -> dict[str, Any]:
        """The cases to label after the seed case, and for UGTST its other candidates, which its first tier skips."""
        if arm.method == ALL_LABELS:
            return {
                "cases": [c for c in map(case_id, self.plan.target.training) if c not in campaign.status()["labeled"]]
            }
        count = (arm.labels - 1) * (CANDIDATES_PER_PICK if arm.training == "ugtst" else 1)
        return {"cases": [pick.id for pick in campaign.next(count, strategy=arm.strategy)] if count else []}  # type: ignore[arg-type]

    def _test_untrained(self, arm: Arm) -> dict[str, Any]:
        """With no label, version 0, which is the source. With the seed case, version 1, which is the warm-up."""
        campaign = self._copy(self._begin(), arm.name)
        version = campaign.versions()[arm.labels]
        if not version["served"]:
            campaign.roll_back(arm.labels)
        cost = {"seconds": 0.0, "scoring_seconds": 0.0, "steps": 0, "warmup_steps": version["steps"] or 0}
        return cost | {"picked": list(version["labels"]), "model": version["sha256"]} | test(campaign, self.plan)
