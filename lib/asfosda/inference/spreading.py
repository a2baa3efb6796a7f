"""Running a model over many scans: shared among a team's processes, and overlapped within each."""

import copy
import itertools
import math
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from queue import SimpleQueue
from typing import Any

import torch

from asfosda.errors import AsfosdaError
from asfosda.models import team
from asfosda.models.model import Model
from asfosda.models.optimizing import optimized

SMALL_PATCH = 200_000
MOST_AT_ONCE = 4


@dataclass(frozen=True)
class Work:
    """Both functions may be sent to other processes, and called from several threads."""

    read: Callable[[Any], Any]
    compute: Callable[[Model, Any], Any]
    """Takes the optimised model and what was read."""
    exact: bool = False


def spread[T](work: Work, model: Model, items: Iterable[T], count: int) -> Iterator[tuple[T, Any]]:
    """Each of about `count` items with its result, or its `AsfosdaError`, in order. To stop early, end `items`.

    A small network gains little from more threads, so a CPU gives it several scans at once instead. Otherwise the next
    scan is read while one is computed.
    """
    is_small = model.device.type == "cpu" and math.prod(model.card.patch) < SMALL_PATCH
    at_once = max(1, min(torch.get_num_threads(), MOST_AT_ONCE, count // team.size())) if is_small else 1
    team.have_followers_run(_take_part, model, work, at_once)
    return _rounds(model, work, at_once, iter(items))


def _take_part(model: Model, work: Work, at_once: int) -> None:
    deque(_rounds(model, work, at_once, iter(())), maxlen=0)


def _rounds[T](model: Model, work: Work, at_once: int, items: Iterator[T]) -> Iterator[tuple[T, Any]]:
    fast, idle, threads = optimized(model, exact=work.exact), SimpleQueue[Model](), torch.get_num_threads()
    for own in (fast, *(copy.deepcopy(fast) for _ in range(at_once - 1))):
        idle.put(own)
    one_reader = threading.Lock()  # A scan takes most memory before it is resampled.

    def run(item: T) -> Any:
        try:
            with one_reader:
                data = work.read(item)
            own = idle.get()
            try:
                return work.compute(own, data)
            finally:
                idle.put(own)
        except AsfosdaError as error:
            return error

    def start_thread() -> None:
        torch.set_num_threads(max(1, threads // at_once))
        if fast.device.type == "cuda":
            torch.cuda.set_device(fast.device)

    pool = ThreadPoolExecutor(max(2, at_once), initializer=start_thread)
    started: deque[tuple[list[T], Future | None]] = deque()
    try:
        while (batch := team.from_leader(list(itertools.islice(items, team.size())))) or started:
            if batch:
                started.append((batch, pool.submit(run, batch[team.rank()]) if team.rank() < len(batch) else None))
            if not batch or len(started) >= 2 * at_once:
                oldest, future = started.popleft()
                yield from zip(oldest, team.from_all(future and future.result()), strict=False)
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(threads)
