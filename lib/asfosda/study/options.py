"""What a study is asked to run."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, field_validator

from asfosda.models.planning import NetworkName
from asfosda.store.settings import Amount, Device, Options, Seed, Steps, count_or_share


def _entries(value: Any) -> Any:
    return list(dict.fromkeys(filter(None, map(str.strip, value.split(","))))) if isinstance(value, str) else value


Listed = BeforeValidator(_entries)
Budget = Annotated[str, BeforeValidator(lambda v: "0" if str(v).strip(" %") == "0" else count_or_share(v))]


class StudyOptions(Options):
    """Each field is an option of `asfosda study`. docs/study.md describes them."""

    source_labels: Annotated[list[str], Listed] | None = None
    source: Path | None = None
    mapping: str = ""
    network: Annotated[list[NetworkName], Listed] | None = Field(default=None, min_length=1)
    methods: Annotated[tuple[str, ...], Listed] = (
        "source_only",
        "target_supervision",
        "rand",
        "asfosda_paper",
        "asfosda",
    )
    budget: Amount = "5%"
    seeds: int = Field(default=3, ge=1, le=1000)
    first_seed: Seed = 0
    steps: Steps | None = None
    ablation: bool = False
    budgets: Annotated[tuple[Budget, ...], Listed] = ()
    candidates: Annotated[tuple[Amount, ...], Listed] = ()
    measures: bool = False
    preset: Literal["paper", "spleen-flare", "flare-amos", "mr-amos"] | None = None
    patients: str | None = None
    validation: bool = False
    jobs: int = Field(default=1, ge=1, le=256)
    device: Device = "auto"

    @field_validator("patients")
    @classmethod
    def _pattern(cls, value: str | None) -> str | None:
        try:
            return value and re.compile(value).pattern
        except re.error as error:
            raise ValueError(f"it is not a regular expression ({error})") from None

    @property
    def seed_numbers(self) -> range:
        return range(self.first_seed, self.first_seed + self.seeds)

    @property
    def planning(self) -> Literal["auto", "paper"]:
        return "paper" if self.preset else "auto"
