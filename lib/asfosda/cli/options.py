"""Arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

lazy from asfosda.campaign import Campaign

Studies = Annotated[str, Argument(metavar="STUDIES", help="The folder of scans, or a DICOMweb URL with --workspace.")]
Case = Annotated[str, Argument(metavar="CASE", help="A scan's path in the studies folder, without the extension.")]
Workspace = Annotated[Path | None, Option(help="Where the campaign keeps its state. Default: STUDIES/.asfosda")]
Json = Annotated[bool, Option("--json", help="Print only JSON on standard output.")]
Steps = Annotated[int | None, Option(help="Training steps. Default: planned from the data and the hardware.")]
Seed = Annotated[int | None, Option(help="The seed of every random choice. Default: 0")]
Preset = Annotated[str | None, Option(help="auto, or paper for the paper's GPU settings. Default: auto")]
Device = Annotated[str | None, Option(help="auto, cpu, cuda or cuda:N. Default: auto")]
Gpus = Annotated[str | None, Option(help="Share the work among GPUs: all, or their indices, as 0,1. Default: one")]
Orientation = Annotated[str | None, Option(help="How the model's training files were stored, if it does not say: RAS.")]
Draft = Annotated[bool, Option("--draft", help="Keep the label as a draft, which nothing trains on.")]
Complete = Annotated[str | None, Option(help="The finished classes, as a,b, if the others are not.")]


def given(**options: Any) -> dict[str, Any]:
    """The options that the user set."""
    return {name: value for name, value in options.items() if value is not None}


def open_campaign(studies: str | Path, workspace: Path | None) -> Campaign:
    return Campaign.open(studies, workspace=workspace)
