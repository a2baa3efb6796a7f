"""The study command."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

import asfosda
from asfosda.cli.options import Device, Json, given
from asfosda.cli.output import report, table

commands = Typer()
COLUMNS = ("network", "method", "labels", "candidates", "seed", "dice", "dice_known", "dice_new", "hd95")


@commands.command()
def study(
    source_dataset: Annotated[Path, Argument(metavar="SOURCE_DATASET", help="To pretrain on. Unread with --source.")],
    target_dataset: Annotated[Path, Argument(metavar="TARGET_DATASET", help="Its labels play the annotator.")],
    out: Annotated[Path, Option(help="The folder for the report. A study that is there goes on.")],
    source_labels: Annotated[str | None, Option(help="The classes to pretrain on, as a,b. Default: all")] = None,
    source: Annotated[Path | None, Option(help="A source model, in place of pretraining one for each seed.")] = None,
    mapping: Annotated[str | None, Option(help="Source classes to rename, merge or drop, as in init.")] = None,
    network: Annotated[str | None, Option(help="unet, swin_unetr, or both as a,b. Default: unet")] = None,
    methods: Annotated[
        str | None, Option(help="As a,b, or all for Table 1. Default: both bounds, rand and ours")
    ] = None,
    budget: Annotated[str | None, Option(help="Labels with the seed case, as N or P%. Default: 5%")] = None,
    seeds: Annotated[int | None, Option(help="How many seeds. Default: 3")] = None,
    first_seed: Annotated[int | None, Option(help="To split the seeds among machines. Default: 0")] = None,
    steps: Annotated[int | None, Option(help="Of each training and of pretraining. Default: planned")] = None,
    ablation: Annotated[bool, Option("--ablation", help="Add Table 2.")] = False,
    budgets: Annotated[str | None, Option(help="Add Figure 3A, as in 0,2.5%,10%,20%.")] = None,
    candidates: Annotated[str | None, Option(help="Add Figure 3B: other values of K, as in 10%,40%.")] = None,
    measures: Annotated[bool, Option("--measures", help="Add Figure 3C: the uncertainty measures.")] = False,
    preset: Annotated[
        str | None, Option(help="spleen-flare, flare-amos, mr-amos, or paper for their GPU settings.")
    ] = None,
    patients: Annotated[
        str | None, Option(help="A regular expression that finds the patient in a case's name.")
    ] = None,
    validation: Annotated[
        bool, Option("--validation", help="For tuning: test on a fifth of the pool instead.")
    ] = False,
    jobs: Annotated[int | None, Option(help="Runs at a time. Default: 1")] = None,
    device: Device = None,
    as_json: Json = False,
) -> None:
    """Compare methods on labelled data, with a simulated annotator."""
    options = given(**{name: value for name, value in locals().items() if name != "as_json"})
    rows = asfosda.run_study(**options)
    lines = table(COLUMNS, ([row[column] for column in COLUMNS] for row in rows))
    report(rows, [*lines, f"The report is {out / 'report.html'}."], as_json=as_json)
