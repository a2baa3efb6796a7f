"""Progress of long work on standard error: a bar on a terminal, and a few plain lines in a log."""

import sys
import time
from collections.abc import Iterator, Sequence

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

SECONDS_BETWEEN_LINES = 10


def track[T](items: Sequence[T], description: str) -> Iterator[T]:
    """Yield `items` and show how many are done."""
    if not items:
        return
    console = Console(stderr=True)
    if console.is_terminal or console.is_jupyter:
        columns = (*Progress.get_default_columns(), MofNCompleteColumn())
        with Progress(*columns, console=console, redirect_stdout=False) as bar:
            yield from bar.track(items, description=description)
        return
    last = time.monotonic()
    for done, item in enumerate(items, start=1):
        yield item
        if done == len(items) or time.monotonic() - last > SECONDS_BETWEEN_LINES:
            print(f"{description}: {done}/{len(items)}", file=sys.stderr, flush=True)
            last = time.monotonic()
