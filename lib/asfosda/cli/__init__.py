"""The `asfosda` command."""

import os
import sys

import typer

from asfosda.cli import care, loop, models, study
from asfosda.errors import EXPECTED, explain
lazy from asfosda.models.team import under_torchrun

app = typer.Typer(
    help="Adapt a segmentation model to new scans and new organs, from a few well-chosen labels.",
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for commands in (models.commands, loop.commands, care.commands, study.commands):
    app.add_typer(commands)


def main(arguments: list[str] | None = None) -> int:
    """Run a command. Bad input gives one line on standard error, and a non-zero exit."""
    arguments = sys.argv[1:] if arguments is None else arguments

    def run() -> int:
        return app(arguments or ["--help"], prog_name="asfosda", standalone_mode=False) or 0

    try:
        if "TORCHELASTIC_RUN_ID" not in os.environ:
            return run()
        return under_torchrun(run)
    except typer.TyperException as error:
        print(f"error: {' '.join(error.format_message().split())}", file=sys.stderr)
        return 2
    except BrokenPipeError:
        return 1
    except EXPECTED as error:
        print(f"error: {explain(error)}", file=sys.stderr)
        return 1
