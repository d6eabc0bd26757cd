"""Who trains a run: this process alone, helpers that it starts, or what torchrun started."""

import functools
import itertools
import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import torch

from torchcaps.errors import TorchcapsError, on_command_line, option
from torchcaps.inference.device import choose_device
from torchcaps.kinds import KINDS
from torchcaps.models.registry import modules_to_import
from torchcaps.training.distributed.team import LONG_TIMEOUT, SHORT_TIMEOUT, Team, joined
from torchcaps.training.options import TrainOptions
from torchcaps.training.process import borrowed_threads

_PARTING_SECONDS = 10


class Assignment(NamedTuple):
    """What a process that `--devices` started reads from its pipe.

    Attributes:
        modules: Those that define the user's own models and kinds.
        job: The arguments of `training.api.train_in_team`.
    """

    rank: int
    size: int
    device: torch.device
    threads: int
    meeting_place: str
    modules: list[str]
    on_command_line: bool
    job: tuple[object, ...]


def under_torchrun() -> bool:
    """Whether the environment gives this process a place in a job."""
    return {"WORLD_SIZE", "RANK", "MASTER_ADDR"} <= os.environ.keys()


@contextmanager
def start_team(
    options: TrainOptions, job: tuple[object, ...]
) -> Iterator[tuple[Team, torch.device]]:
    """The team, and this process's device. Processes that are started here are given `job`."""
    device, size = choose_device(options.device), options.devices or 1
    if under_torchrun():
        if size > 1:
            raise TorchcapsError(
                f"torchrun starts the processes itself. Leave out {option('devices')}, and give "
                "torchrun --nproc-per-node."
            )
        local = int(os.environ.get("LOCAL_RANK", 0))
        device = _devices(device, local + 1)[local]
        with _current(device), joined(device, _next_meeting) as team:
            yield team, device
    elif size == 1:
        with _current(device):
            yield Team(), device
    else:
        devices, threads = _devices(device, size), max(1, torch.get_num_threads() // size)
        modules = modules_to_import(options.model) + [type(k).__module__ for k in KINDS.values()]
        with tempfile.TemporaryDirectory() as folder:
            place = str(Path(folder, "meeting"))
            own, *others = (
                Assignment(
                    rank, size, devices[rank], threads, place, modules, on_command_line(), job
                )
                for rank in range(size)
            )
            with _started(others, folder), join_local_team(own) as team:
                yield team, own.device


@contextmanager
def join_local_team(assignment: Assignment) -> Iterator[Team]:
    """Take one place in a team on this machine."""
    rank, size, device, threads, place, *_ = assignment
    store = torch.distributed.FileStore(place, size)
    meeting = {"store": store, "rank": rank, "world_size": size, "timeout": SHORT_TIMEOUT}
    loopback = {"linux": "lo", "darwin": "lo0"}.get(sys.platform)
    with borrowed_threads(threads), _current(device), ExitStack() as stack:
        # Left alone, gloo listens on the address of the host's name, open to the network.
        if loopback and "GLOO_SOCKET_IFNAME" not in os.environ:
            os.environ["GLOO_SOCKET_IFNAME"] = loopback
            stack.callback(os.environ.pop, "GLOO_SOCKET_IFNAME")
        yield stack.enter_context(joined(device, lambda: meeting))


def _next_meeting() -> dict[str, Any]:
    """Where torchrun's processes meet for one run.

    Its store outlives a run, and would give the next one the addresses of closed sockets.
    """
    (store, rank, size), numbers = _job(os.environ["MASTER_ADDR"], os.environ.get("MASTER_PORT"))
    number, attempt = next(numbers), os.environ.get("TORCHELASTIC_RESTART_COUNT", 0)
    return {
        "store": torch.distributed.PrefixStore(f"torchcaps/{attempt}/{number}", store),
        "rank": rank,
        "world_size": size,
        # One may have had other work between runs.
        "timeout": LONG_TIMEOUT if number else SHORT_TIMEOUT,
    }


@functools.cache
def _job(address: str, port: str | None) -> tuple[Any, Iterator[int]]:
    """The store at this place with this process's rank and the size, and numbers for its runs."""
    return next(torch.distributed.rendezvous("env://", timeout=SHORT_TIMEOUT)), itertools.count()


def _devices(first: torch.device, count: int) -> list[torch.device]:
    if first.type == "cpu":
        return [first] * count
    if first.type != "cuda":
        raise TorchcapsError(
            f"Several processes need CUDA or {option('device', 'cpu')}; got {first}."
        )
    start, found = first.index or 0, torch.cuda.device_count()
    if start + count > found:
        raise TorchcapsError(
            f"Each process needs a GPU of its own, but from cuda:{start} on this machine has "
            f"{found - start}. Start fewer processes, or give {option('device', 'cpu')}."
        )
    return [torch.device("cuda", start + offset) for offset in range(count)]


def _current(device: torch.device) -> torch.cuda.device:
    return torch.cuda.device(device if device.type == "cuda" else -1)


@contextmanager
def _started(assignments: list[Assignment], scratch: str) -> Iterator[None]:
    """Run a process for each, and leave none behind. Their temporary files go into `scratch`.

    They are fresh interpreters: `multiprocessing` would import the caller's script again.
    """
    path = os.pathsep.join(filter(None, sys.path))
    environment = {**os.environ, "PYTHONPATH": path, "TMPDIR": scratch}
    with ExitStack() as stack:
        processes = []
        for _ in assignments:
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", "torchcaps.training.distributed.follower"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                env=environment,
            )
            processes.append(stack.enter_context(process))
            # One that waits for a message from this process would never run a signal's handler.
            stack.callback(process.kill)
        for process, assignment in zip(processes, assignments, strict=True):
            assert process.stdin and process.stdout
            with suppress(BrokenPipeError), process.stdin:
                pickle.dump(assignment, process.stdin)
            if not process.stdout.readline():
                raise TorchcapsError(
                    f"Process {assignment.rank} of {option('devices')} ended before it began to "
                    "train."
                )
        yield
        for process in processes:
            with suppress(subprocess.TimeoutExpired):
                process.wait(_PARTING_SECONDS)
