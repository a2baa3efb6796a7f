"""A campaign's settings, as one validated object."""

import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, ValidationInfo, field_validator

from asfosda.errors import AsfosdaError
from asfosda.store.classes import parse_classes

PAIRS = {
    "mapping": "name each source class once, as in kidney_left=kidney,colon=background",
    "filter": "name each DICOM keyword once, as in Modality=MR,SeriesDescription=*T2*",
}
Preset = Literal["auto", "paper"]
Steps = Annotated[int, Field(ge=1, le=10_000_000)]
Seed = Annotated[int, Field(ge=0, lt=2**32)]
Device = Annotated[str, Field(pattern=r"^(auto|cpu|cuda(:\d+)?)$")]
Gpus = Annotated[str, Field(pattern=r"^(all|\d{1,3}( *, *\d{1,3})*)$", coerce_numbers_to_str=True)]


def _axis_codes(value: Any) -> str:
    codes = str(value).strip().upper()
    if sorted(codes.translate(str.maketrans("LPI", "RAS"))) != sorted("RAS"):
        raise ValueError("give the direction in which each axis of the files runs, such as RAS or LPS")
    return codes


Orientation = Annotated[str, BeforeValidator(_axis_codes)]


def count_or_share(value: Any) -> str:
    text = str(value).replace(" ", "")
    is_share = re.fullmatch(r"\d*\.?\d+%", text) and 0 < float(text[:-1]) <= 100
    if not is_share and not re.fullmatch(r"[1-9]\d*", text):
        raise ValueError("give a number, such as 6, or a share of the pool up to 100%, such as 5%")
    return text


Amount = Annotated[str, BeforeValidator(count_or_share)]


class Options(BaseModel):
    """Base of everything that users fill in by name."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Settings(Options):
    """Each field is an option of `asfosda init` and a `--conf` key. docs/reference.md describes them."""

    source: str
    labels: tuple[str, ...]
    mapping: dict[str, str] = {}
    orientation: Orientation | None = None
    recipe: Literal["default", "paper"] = "default"
    budget: Amount = "5%"
    candidates: Amount = "20%"
    seed: Seed = 0
    steps: Steps | None = None
    warmup_steps: Steps | None = None
    preset: Preset = "auto"
    device: Device = "auto"
    lease_hours: float = Field(default=8, gt=0)
    cache_gb: float = Field(default=20, ge=0)
    keep_versions: int = Field(default=10, ge=1)
    max_upload_mb: float = Field(default=1000, gt=0)
    hosts: tuple[Annotated[str, Field(pattern=r"^[a-z0-9_.-]+$")], ...] = ()
    trust_local: bool = True
    filter: dict[str, str] = {}
    series: str = ""
    send_labels: bool = True
    pacs_timeout: float = Field(default=30, gt=0, le=3600)

    @field_validator("source", mode="before")
    @classmethod
    def _path_as_text(cls, value: Any) -> str:
        return str(value)

    @field_validator("labels", mode="before")
    @classmethod
    def _classes(cls, value: Any) -> tuple[str, ...]:
        return parse_classes(value)

    @field_validator("series", mode="before")
    @classmethod
    def _uids_or_file(cls, value: Any) -> str:
        text = ",".join(value) if isinstance(value, list | tuple) else str(value).strip()
        return text if re.fullmatch(r"[\d.,;\s]*", text) else str(Path(text).expanduser().absolute())

    @field_validator("mapping", "filter", mode="before")
    @classmethod
    def _pairs(cls, value: Any, field: ValidationInfo) -> Any:
        if not isinstance(value, str):
            return value
        pairs = [[name.strip() for name in entry.split("=")] for entry in value.split(",") if entry.strip()]
        if any(len(pair) != 2 or not all(pair) for pair in pairs) or len(dict(pairs)) < len(pairs):
            raise ValueError(PAIRS[str(field.field_name)])
        return dict(pairs)

    @field_validator("hosts", mode="before")
    @classmethod
    def _host_names(cls, value: Any) -> list[str]:
        return [
            host.strip().lower() for host in (value.split(",") if isinstance(value, str) else value) if host.strip()
        ]

    @property
    def has_source(self) -> bool:
        return self.source.strip().lower() != "none"

    def budget_of(self, cases: int) -> int:
        """The number of labels planned for a pool of `cases` scans, seed case included."""
        return count_of(self.budget, cases)


def count_of(amount: str, cases: int) -> int:
    """A number, or a share of `cases` such as 5%, rounded up."""
    return math.ceil(round(float(amount[:-1]) * cases / 100, 6)) if amount.endswith("%") else int(amount)


def validated[OptionsT: Options](kind: type[OptionsT], values: Mapping[str, Any]) -> OptionsT:
    """Build `kind` from what a user gave, or raise one line that names each problem."""
    try:
        return kind.model_validate(values)
    except ValidationError as error:
        raise AsfosdaError(" ".join(_explain(kind, problem) for problem in error.errors())) from None


def _explain(kind: type[Options], problem: Mapping[str, Any]) -> str:
    message = problem["msg"].removeprefix("Value error, ")
    if not problem["loc"]:
        return f"{message}."
    name = problem["loc"][0]
    if problem["type"] == "extra_forbidden":
        return f"Unknown setting {name!r}. The settings are {', '.join(kind.model_fields)}."
    if problem["type"] == "missing":
        return f"The setting {name!r} is required."
    return f"The setting {name!r} cannot be {problem['input']!r}: {message[0].lower()}{message[1:]}."
