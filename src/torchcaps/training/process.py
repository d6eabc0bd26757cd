"""Settings of the whole process that training borrows, and gives back."""

import ctypes
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import numpy as np
import torch


@contextmanager
def flushed_denormals() -> Iterator[None]:
    """Treat denormal numbers as zero. Adam's moments decay into them, and they are slow."""
    was_flushing = sys.float_info.min / 2 == 0
    _set_flushing(True)
    try:
        yield
    finally:
        _set_flushing(was_flushing)


def _set_flushing(mode: bool) -> None:
    """The mode belongs to a thread, and torch sets only the caller's: visit its pool too."""
    torch.set_flush_denormal(mode)
    parallel_for = getattr(ctypes.CDLL(torch._C.__file__), "torch_parallel_for", None)
    if parallel_for is not None:
        task_type = ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_int64, ctypes.c_void_p)
        task = task_type(lambda first, last, context: torch.set_flush_denormal(mode))
        parallel_for.argtypes = [ctypes.c_int64] * 3 + [task_type, ctypes.c_void_p]
        parallel_for(0, torch.get_num_threads(), 1, task, None)


def borrowed_rng(device: torch.device) -> AbstractContextManager[None]:
    """Restore torch's global generators, of the CPU and of `device`, on leaving."""
    if device.type == "cpu":
        return torch.random.fork_rng(devices=[])
    return torch.random.fork_rng(devices=[device], device_type=device.type)


@contextmanager
def borrowed_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def default_generator(device: torch.device) -> torch.Generator:
    """The global generator of a CUDA device, which a CUDA graph follows; otherwise the CPU's."""
    if device.type != "cuda":
        return torch.default_generator
    torch.cuda.init()
    index = torch.cuda.current_device() if device.index is None else device.index
    return torch.cuda.default_generators[index]


def seed_step(seed: int, step: int, device: torch.device) -> None:
    """Seed the global generators from the step alone, so that a resumed run draws the same.

    Step 0 stands for the initial weights.
    """
    value = int(np.random.SeedSequence([seed, 2, step]).generate_state(1)[0])
    torch.default_generator.manual_seed(value)
    if device.type == "cuda":
        default_generator(device).manual_seed(value)
    elif device.type != "cpu":
        state = torch.Generator(device).manual_seed(value).get_state()
        torch.get_device_module(device).set_rng_state(state, device)


@contextmanager
def deferred_interrupt() -> Iterator[threading.Event]:
    """Turn the first Ctrl-C or SIGTERM into an event, so that the step can end and be saved.

    A second one acts at once. After SIGTERM the block ends in SystemExit, with the shell's status
    for that signal. A handler of the caller's own is left in place.
    """
    asked, received = threading.Event(), []
    usual: dict[signal.Signals, Any] = {
        signal.SIGINT: signal.default_int_handler,
        signal.SIGTERM: signal.SIG_DFL,
    }
    in_main_thread = threading.current_thread() is threading.main_thread()
    taken = [one for one in usual if in_main_thread and signal.getsignal(one) is usual[one]]

    def note(number: int, _: object) -> None:
        asked.set()
        received.append(number)
        signal.signal(number, usual[signal.Signals(number)])

    for number in taken:
        signal.signal(number, note)
    try:
        yield asked
    finally:
        for number in taken:
            signal.signal(number, usual[number])
        if signal.SIGTERM in received and isinstance(sys.exception(), KeyboardInterrupt | None):
            raise SystemExit(128 + signal.SIGTERM)
