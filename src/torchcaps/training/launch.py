"""Who trains a run: this process alone, helpers that it starts, or what torchrun started."""

import os
import pickle
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import torch

from torchcaps.errors import TorchcapsError
from torchcaps.inference.device import choose_device
from torchcaps.training.options import TrainOptions
from torchcaps.training.process import borrowed_threads
from torchcaps.training.team import Team, joined

_PARTING_SECONDS = 10


class Assignment(NamedTuple):
    """What a process that `--devices` started reads from its pipe.

    Attributes:
        job: The arguments of `training.api.take_part`.
    """

    rank: int
    size: int
    device: torch.device
    threads: int
    meeting_place: str
    job: tuple[object, ...]


@contextmanager
def assembled(
    options: TrainOptions, job: tuple[object, ...]
) -> Iterator[tuple[Team, torch.device]]:
    """The team, and this process's device. Processes that are started here are given `job`."""
    device, size = choose_device(options.device), options.devices or 1
    if "WORLD_SIZE" in os.environ and "RANK" in os.environ and "MASTER_ADDR" in os.environ:
        if size > 1:
            raise TorchcapsError(
                "torchrun starts the processes itself. Leave out --devices, and give torchrun "
                "--nproc-per-node."
            )
        local = int(os.environ.get("LOCAL_RANK", 0))
        device = _devices(device, local + 1)[local]
        with _current(device), joined(device) as team:
            yield team, device
    elif size == 1:
        with _current(device):
            yield Team(), device
    else:
        devices, threads = _devices(device, size), max(1, torch.get_num_threads() // size)
        with tempfile.TemporaryDirectory() as folder:
            place = str(Path(folder, "meeting"))
            own, *others = (
                Assignment(rank, size, devices[rank], threads, place, job) for rank in range(size)
            )
            with _started(others), carrying_out(own) as team:
                yield team, own.device


@contextmanager
def carrying_out(assignment: Assignment) -> Iterator[Team]:
    """Take one place in a team on this machine."""
    rank, size, device, threads, place, _ = assignment
    store = torch.distributed.FileStore(place, size)
    with (
        borrowed_threads(threads),
        _current(device),
        _on_loopback(),
        joined(device, store=store, rank=rank, world_size=size) as team,
    ):
        yield team


def _devices(first: torch.device, count: int) -> list[torch.device]:
    if first.type == "cpu":
        return [first] * count
    if first.type != "cuda":
        raise TorchcapsError(f"Several processes need CUDA or --device cpu; got {first}.")
    start, found = first.index or 0, torch.cuda.device_count()
    if start + count > found:
        raise TorchcapsError(
            f"Each process needs a GPU of its own, but from cuda:{start} on this machine has "
            f"{found - start}. Start fewer processes, or give --device cpu."
        )
    return [torch.device("cuda", start + offset) for offset in range(count)]


@contextmanager
def _current(device: torch.device) -> Iterator[None]:
    with torch.cuda.device(device if device.type == "cuda" else -1):
        yield


@contextmanager
def _on_loopback() -> Iterator[None]:
    """Left alone, gloo listens on the address of the host's name, open to the network."""
    name = {"linux": "lo", "darwin": "lo0"}.get(sys.platform)
    chosen = name is not None and "GLOO_SOCKET_IFNAME" not in os.environ
    if name and chosen:
        os.environ["GLOO_SOCKET_IFNAME"] = name
    try:
        yield
    finally:
        if chosen:
            del os.environ["GLOO_SOCKET_IFNAME"]


@contextmanager
def _started(assignments: list[Assignment]) -> Iterator[None]:
    """Run a process for each, and leave none behind.

    They are fresh interpreters: `multiprocessing` would import the caller's script again.
    """
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
    with ExitStack() as stack:
        processes = []
        for _ in assignments:
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", "torchcaps.training.follower"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                env=environment,
            )
            processes.append(stack.enter_context(process))
            stack.callback(process.send_signal, signal.SIGTERM)
        for process, assignment in zip(processes, assignments, strict=True):
            assert process.stdin and process.stdout
            with suppress(BrokenPipeError), process.stdin:
                pickle.dump(assignment, process.stdin)
            if not process.stdout.readline():
                raise TorchcapsError(
                    f"Process {assignment.rank} of --devices ended before it began to train."
                )
        yield
        for process in processes:
            with suppress(subprocess.TimeoutExpired):
                process.wait(_PARTING_SECONDS)
