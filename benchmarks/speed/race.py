"""Timing contenders in turns, each in a process of its own so that its memory is its own."""

import multiprocessing
import os
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median
from typing import Any

Contender = Callable[[int], Any]
"""Takes the number of the turn. If it returns a `Timed`, that time counts instead of the whole call's."""


@dataclass(frozen=True)
class Timed:
    seconds: float
    result: Any = None


@dataclass
class Record:
    times: list[float] = field(default_factory=list)
    results: list[Any] = field(default_factory=list)
    peak_gb: float = 0.0

    @property
    def seconds(self) -> float:
        return median(self.times)


def peak_gb(process: int | str = "self") -> float:
    """The highest resident memory of a process so far."""
    lines = Path(f"/proc/{process}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith("VmHWM")) * 1024 / 1e9


def own_process() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), initializer=_start)


def _start() -> None:
    import asfosda  # noqa: F401  Its settings for threads and memory pages, before torch loads, for every contender.

    os.dup2(2, 1)  # Standard output is for the result alone.
    import sklearn.preprocessing  # noqa: F401
    import torch._dynamo  # noqa: F401  The first optimiser would import it.


def _turn(contender: Contender, number: int, cold: Sequence[Path]) -> tuple[Timed, float]:
    for path in cold:
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    started = time.perf_counter()
    result = contender(number)
    return result if isinstance(result, Timed) else Timed(time.perf_counter() - started, result), peak_gb()


def race(contenders: Mapping[str, Contender], turns: int, cold: Sequence[Path] = ()) -> dict[str, Record]:
    """The files in `cold` leave the system's cache before each turn. Imports are not timed."""
    records = {name: Record() for name in contenders}
    with ExitStack() as stack:
        processes = {name: stack.enter_context(own_process()) for name in contenders}
        for number in range(turns):
            for name, record in records.items():
                timed, record.peak_gb = processes[name].submit(_turn, contenders[name], number, cold).result()
                record.times.append(timed.seconds)
                record.results.append(timed.result)
    return records


def row(name: str, ours: Record, baseline: Record, *, headline: bool = False, **more: Any) -> dict[str, Any]:
    return {
        "name": name,
        "headline": headline,
        "speedup": baseline.seconds / ours.seconds,
        "seconds": ours.seconds,
        "baseline_seconds": baseline.seconds,
        "turns": len(ours.times),
        "peak_gb": ours.peak_gb,
        "baseline_peak_gb": baseline.peak_gb,
        **more,
    }
