"""Runs serial kernels on PyTorch's own threads.

Numba's `parallel=True` starts a second pool, resets torch's thread count and kills forked
workers. So a kernel is a plain C function `(first_task, last_task, arguments)`, handed to
`torch_parallel_for`. A task's work never depends on which thread takes it, so results have the
same bits on every run.
"""

import ctypes
import functools
import logging
import math
import struct
from array import array
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import torch
from numba.core import event
from torch import Tensor

from torchcaps.errors import TorchcapsError
from torchcaps.ops.kernels import ahead
from torchcaps.ops.kernels.native import Native
from torchcaps.ops.torch_private import recorder

logger = logging.getLogger("torchcaps")


class _Announcer(event.Listener):
    """Explains the wait and gets help, once. A cached kernel runs none of the compiler's passes."""

    said = False

    def on_start(self, _: event.Event) -> None:
        if not _Announcer.said:
            _Announcer.said = True
            logger.info("Compiling CPU kernels for their first use, which takes some seconds.")
            if torch.get_num_threads() > 1:
                ahead.start()

    def on_end(self, _: event.Event) -> None:
        pass


class Kernel(Native):
    """A decorator. `kernel(tasks, *arguments)` compiles on first use, then runs every task.

    The function receives the arguments as int64: a tensor as its address, None as 0, and a float
    as its bits, which `simd.real` reads.
    """

    def compile(self) -> Any:
        with event.install_listener("numba:run_pass", _Announcer()):
            return super().compile()

    def __call__(self, tasks: int, *arguments: Tensor | float | None) -> None:
        compiled = self._compiled or self.compile()
        values = [a if isinstance(a, int) else as_integer(a) for a in arguments]
        packed = (ctypes.c_int64 * len(values)).from_buffer(array("q", values))
        _run(compiled, tasks, packed)
        if tape := recorder():
            tape.add(functools.partial(_run, compiled, tasks, packed))


def _run(compiled: Any, tasks: int, packed: Any) -> None:
    threads = min(tasks, torch.get_num_threads())
    if threads <= 1:
        compiled.ctypes(0, tasks, packed)
    elif parallel_for := _torch_parallel_for():
        if parallel_for(0, tasks, 1, compiled.address, packed):
            raise RuntimeError("torch_parallel_for failed")
    else:
        # A pool per call leaves no thread for a fork to lose. ctypes releases the GIL.
        edges = [tasks * thread // threads for thread in range(threads + 1)]
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(compiled.ctypes, edges, edges[1:], [packed] * threads))


def as_integer(argument: Tensor | float | None) -> int:
    """What a kernel receives for it."""
    if argument is None:
        return 0
    if isinstance(argument, float):
        return int(struct.unpack("q", struct.pack("d", argument))[0])
    return address(argument)


def address(tensor: Tensor) -> int:
    """Where a tensor's data starts. A kernel would run over the end of a narrower type."""
    if tensor.dtype not in (torch.float32, torch.int64) or not tensor.is_cpu:
        raise TorchcapsError(
            f"a float32 CPU kernel was given {tensor.dtype} on {tensor.device}. Was a tensor "
            "converted between forward and backward?"
        )
    if tape := recorder():
        tape.hold(tensor)
    return tensor.data_ptr()


def addresses(tensor: Tensor) -> list[int]:
    """Where each `tensor[i]` starts. Cheaper than views, which small layers would notice."""
    start, step = address(tensor), 4 * math.prod(tensor.shape[1:])
    return [start + index * step for index in range(tensor.shape[0])]


def task_count(units: int) -> int:
    """One task for each thread, for kernels whose tasks own scratch memory."""
    return max(1, min(units, torch.get_num_threads()))


def round_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple


@functools.cache
def _torch_parallel_for() -> Any:
    """The function from libtorch's stable C interface, or None where it cannot be found."""
    folder = Path(torch.__file__).parent / "lib"
    for name in ("libtorch_cpu.so", "libtorch_cpu.dylib", "torch_cpu.dll"):
        try:
            function = ctypes.CDLL(str(folder / name)).torch_parallel_for
        except (OSError, AttributeError):
            continue
        function.argtypes = [ctypes.c_int64] * 3 + [ctypes.c_void_p] * 2
        function.restype = ctypes.c_int32
        return function
    return None
