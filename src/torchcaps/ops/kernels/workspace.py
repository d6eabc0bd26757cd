"""Large buffers that are reused from step to step.

The C allocator returns large blocks to the system, and touching a fresh one faults in every
page, which can cost more than the arithmetic done on it. A buffer comes back here only when the
last tensor that views it is gone, so a layer may run twice before backward, or in two threads.
"""

import math
import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Sequence
from weakref import WeakValueDictionary

import numpy as np
import torch
from torch import Tensor

SMALLEST = 1 << 16  # floats; the allocator recycles smaller blocks well
_MOST_IDLE = 1 << 28  # floats kept while nothing uses them: 1 GiB
_ALIGNMENT = 16  # floats in a cache line

_lock = threading.Lock()
_idle: list[np.ndarray] = []  # oldest first
# Garbage collection can free a tensor while this thread holds the lock, so returns queue up.
_returned: deque[np.ndarray] = deque()
_by_address: WeakValueDictionary[int, np.ndarray] = WeakValueDictionary()


class _Loan(np.ndarray):
    """The start of a buffer, which goes back when this is freed."""

    __slots__ = ("buffer",)
    buffer: np.ndarray

    def __del__(self, is_ending: Callable[[], bool] = sys.is_finalizing) -> None:
        if not is_ending():  # By then this module's names may be gone.
            give_back(self.buffer)


def empty(*shape: int) -> Tensor:
    """An uninitialised, contiguous float32 tensor on the CPU."""
    size = math.prod(shape)
    if size < SMALLEST:
        return torch.empty(shape, dtype=torch.float32, device="cpu")
    buffer = _take(size)
    loan = _Loan(shape, np.float32, buffer)
    loan.buffer = buffer
    return torch.from_numpy(loan)  # its storage keeps `loan` alive


def zeros(*shape: int) -> Tensor:
    """Like `empty`, filled with zeros."""
    return empty(*shape).zero_()


def release() -> None:
    """Free every buffer that is not in use."""
    with _lock:
        _returned.clear()
        _idle.clear()


def buffer_at(address: int) -> np.ndarray | None:
    """The buffer that starts there, if one does."""
    return _by_address.get(address)


def claim(buffers: Sequence[np.ndarray]) -> bool:
    """Take all of these until `give_back`, if all are idle."""
    wanted = set(map(id, buffers))
    with _lock:
        _tidy()
        others = [one for one in _idle if id(one) not in wanted]
        if found := len(others) + len(wanted) == len(_idle):
            _idle[:] = others
    return found


def _take(size: int) -> np.ndarray:
    with _lock:
        if _returned:
            _tidy()
        fits = [(len(b), -age) for age, b in enumerate(_idle) if size <= len(b) <= 2 * size]
        if fits:
            return _idle.pop(-min(fits)[1])  # the tightest, and of those the likeliest in cache
    # Rounded up by at most an eighth, so that batches of varying size share buffers.
    step = 1 << (size.bit_length() - 4)
    size = -(-size // step) * step
    buffer = np.empty(size + _ALIGNMENT, np.float32)
    buffer = buffer[-(buffer.ctypes.data // 4) % _ALIGNMENT :][:size]
    _by_address[buffer.ctypes.data] = buffer
    return buffer


def give_back(*buffers: np.ndarray) -> None:
    _returned.extend(buffers)
    if _lock.acquire(blocking=False):
        try:
            _tidy()
        finally:
            _lock.release()


def _tidy() -> None:
    while _returned:
        _idle.append(_returned.popleft())
    excess = sum(map(len, _idle)) - _MOST_IDLE
    while excess > 0:
        excess -= len(_idle.pop(0))


def _unlock_after_fork() -> None:
    global _lock
    _lock = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_unlock_after_fork)
