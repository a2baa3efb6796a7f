"""Several processes on one job, through torch.distributed.

The first process leads: it alone opens the campaign, and it tells the others which function to run with it. They need
the scans and the workspace at the same paths. Everything here also works in a process that is on its own.
"""

import os
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from datetime import timedelta
from typing import Any

import torch
from torch import distributed

from asfosda.errors import AsfosdaError
from asfosda.models.card import ModelCard
from asfosda.models.model import Model

IDLE_LIMIT = timedelta(days=30)
LOOPBACK = "lo0" if sys.platform == "darwin" else "lo"
_orders: Any = None
"""The group for all but gradients. Followers wait on it while the leader works alone."""


def size() -> int:
    return distributed.get_world_size() if _orders else 1


def rank() -> int:
    return distributed.get_rank() if _orders else 0


def under_torchrun(lead: Callable[[], int]) -> int:
    """Run `lead` in the first process that torchrun started, and follow it in the others. Returns the exit code."""
    gpus = torch.cuda.device_count()
    with _joined(int(os.environ["LOCAL_RANK"]) % gpus if gpus else None):
        return _follow() if rank() else lead()


@contextmanager
def on_gpus(gpus: str | None) -> Iterator[None]:
    """Lead a process for each of `gpus` on this machine: `all`, or indices. With no GPU, they share the processor."""
    present = torch.cuda.device_count()
    indices = [] if gpus is None else list(range(present)) if gpus == "all" else list(map(int, gpus.split(",")))
    if len(set(indices)) < len(indices) or max(indices, default=0) >= (present or os.cpu_count() or 1):
        there = f"torch finds {present} GPUs" if present else f"there is no GPU, and {os.cpu_count()} cores stand in"
        raise AsfosdaError(f"The setting 'gpus' is {gpus!r}, but {there}. Name each at most once, from 0.")
    with ExitStack() as stack:
        if len(indices) == 1 and present:
            stack.enter_context(torch.cuda.device(indices[0]))
        elif len(indices) > 1 and not _orders:
            meeting = f"file://{stack.enter_context(tempfile.TemporaryDirectory(prefix='asfosda-'))}/store"
            stack.callback(torch.set_num_threads, torch.get_num_threads())
            for place, index in enumerate(indices[1:], start=1):
                command = [sys.executable, "-P", "-c", f"from {__name__} import _serve; _serve()"]
                arguments = [meeting, *map(str, (place, len(indices), index))]
                stack.enter_context(subprocess.Popen([*command, *arguments], stdin=subprocess.PIPE))
            stack.enter_context(_joined_locally(meeting, 0, len(indices), indices[0]))
        yield


def _serve() -> None:
    def exit_with_leader() -> None:
        os.read(sys.stdin.fileno(), 1)  # The leader holds this pipe open and never writes to it.
        os._exit(0)

    threading.Thread(target=exit_with_leader, daemon=True).start()
    with _joined_locally(sys.argv[1], *map(int, sys.argv[2:])):
        _follow()


@contextmanager
def _joined_locally(meeting: str, place: int, count: int, index: int) -> Iterator[None]:
    os.environ.update(GLOO_SOCKET_IFNAME=LOOPBACK, NCCL_SOCKET_IFNAME=LOOPBACK)  # No other machine can join.
    torch.set_num_threads(max(1, torch.get_num_threads() // count))
    with _joined(index if torch.cuda.is_available() else None, init_method=meeting, rank=place, world_size=count):
        yield


@contextmanager
def _joined(gpu: int | None, **meeting: Any) -> Iterator[None]:
    global _orders
    if gpu is not None:
        torch.cuda.set_device(gpu)
    distributed.init_process_group("gloo" if gpu is None else "cpu:gloo,cuda:nccl", **meeting)
    _orders = distributed.new_group(backend="gloo", timeout=IDLE_LIMIT)
    try:
        yield
        if not rank():
            from_leader(None)
    finally:
        _orders = None
        distributed.destroy_process_group()


def _follow() -> int:
    while order := from_leader(None):
        function, card, weights, device, arguments = order
        function(_rebuilt(card, weights, device), *arguments)
    return 0


def _rebuilt(card: ModelCard, weights: dict[str, torch.Tensor], device: str) -> Model:
    model = Model.untrained(card)
    model.set_weights(weights)
    return model.to(torch.device(device))


def from_leader[T](value: T) -> T:
    box = [value]
    if _orders:
        distributed.broadcast_object_list(box, group=_orders)
    return box[0]


def from_all[T](value: T) -> list[T]:
    values = [value] * size()
    if _orders:
        distributed.all_gather_object(values, value, group=_orders)
    return values


def have_followers_run(function: Callable[..., object], model: Model, *arguments: Any) -> None:
    """Each follower calls `function` with its own copy of `model`. The leader must then do its own part."""
    if _orders:
        weights = {name: tensor.cpu() for name, tensor in model.weights().items()}
        from_leader((function, model.card, weights, model.device.type, arguments))


def average_gradients(model: Model) -> None:
    if _orders:
        gradients = [p.grad for p in model.network.module.parameters() if p.grad is not None]
        joined = torch.cat([gradient.flatten() for gradient in gradients]) / size()
        distributed.all_reduce(joined)
        for gradient, mean in zip(gradients, joined.split([g.numel() for g in gradients]), strict=True):
            gradient.copy_(mean.view(gradient.shape))
