"""One file for each run, in `results`. Copy those of other machines there, and the report takes them in."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from asfosda.errors import AsfosdaError, one_line
from asfosda.store import files
from asfosda.study.methods import Arm
from asfosda.study.plan import Plan


class Result(BaseModel):
    network: str
    seed: int
    method: str
    labels: int
    candidates: str
    setup: str
    pool: int
    picked: list[str]
    """The seed case first."""
    warmup_steps: int
    steps: int
    seconds: float
    scoring_seconds: float
    start: str
    """The SHA-256 of the seed's warm-up model."""
    model: str
    """The SHA-256 of the model that was tested."""
    test: dict[str, Any]
    slices: dict[str, str]

    def row(self) -> dict[str, Any]:
        """The run on one line: `dice` and `hd95` are means over all classes."""
        groups = {"": "all", "_known": "known", "_new": "new"}
        figures = {f"{m}{end}": self.test[group][m] for m in ("dice", "hd95") for end, group in groups.items()}
        by_class = {name: means["dice"] for name, means in self.test["classes"].items()}
        own = self.model_dump(exclude={"test", "slices", "setup", "pool", "start", "model"})
        return {key: own.pop(key) for key in ("network", "method", "seed")} | figures | own | {"class_dice": by_class}


def file_of(out: Path, network: str, seed: int, arm: Arm) -> Path:
    return out / "results" / f"{network}-{arm.name}-seed{seed}.json"


def store(file: Path, plan: Plan, network: str, seed: int, arm: Arm, outcome: dict[str, Any]) -> None:
    about = {"method": arm.method, "labels": arm.labels, "candidates": arm.candidates, "setup": plan.setup}
    result = Result(network=network, seed=seed, pool=len(plan.target.training), **about, **outcome)
    with files.atomic(file) as temporary:
        temporary.write_text(result.model_dump_json(), encoding="utf-8")


def load(file: Path) -> Result:
    try:
        return Result.model_validate_json(file.read_bytes())
    except ValidationError as error:
        raise AsfosdaError(f"{file} is not the result of a study: {one_line(error, 120)}. Remove it.") from None


def load_all(plan: Plan) -> list[Result]:
    """Refuses a folder in which runs of one network were not made alike."""
    found = {file: load(file) for file in sorted((plan.out / "results").glob("[!.]*.json"))}
    setups = dict.fromkeys(plan.networks, plan.setup)
    for file, result in found.items():
        if setups.setdefault(result.network, result.setup) != result.setup:
            raise AsfosdaError(
                f"{file} was made with other data, another source or other steps, so it cannot be compared. "
                "Give the same --source-labels, --mapping, --validation and --steps as then, or another --out."
            )
    for result in found.values():
        refuse_other_start(found.values(), result.network, result.seed, result.start)
    return list(found.values())


def refuse_other_start(results: Iterable[Result], network: str, seed: int, start: str) -> None:
    if any(one.start != start for one in results if (one.network, one.seed) == (network, seed)):
        raise AsfosdaError(
            f"The runs of seed {seed} would not share one warm-up, because it was made again and came out otherwise. "
            "Restore the folder `work`, or remove that seed's files from `results`."
        )
