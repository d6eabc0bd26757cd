"""Compiles serial kernels into C functions. It loads no torch, so that `ahead` starts quickly."""

import functools
import gc
import hashlib
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numba
from llvmlite.binding import add_symbol
from numba import types

from torchcaps.ops.kernels import ahead
from torchcaps.ops.kernels.subroutines import OPTIONS

_SIGNATURE = types.void(types.int64, types.int64, types.CPointer(types.int64))
_compiling = threading.RLock()


@contextmanager
def _uncollected() -> Iterator[None]:
    """Numba makes so many objects that the collector would search all of torch's several times."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


class Native:
    """A C function that is compiled on first use, or else read from Numba's cache."""

    def __init__(self, function: Callable[..., None], signature: Any = _SIGNATURE) -> None:
        self._function, self._signature = function, signature
        self._compiled: Any = None

    def compile(self) -> Any:
        with _compiling, _uncollected():
            if self._compiled is None:
                ahead.wait_for(f"{self._function.__module__}:{self._function.__name__}")
                for value in self._function.__globals__.values():
                    if isinstance(value, Linked) and value is not self:
                        value.link()
                # Numba's cache watches the kernel's own file only, not the code that it calls.
                digest = _source_digest(Path(self._function.__code__.co_filename).parent)
                self._function.__qualname__ = f"{self._function.__name__}_{digest}"
                try:
                    jit = numba.cfunc(self._signature, cache=True, **OPTIONS)
                    self._compiled = jit(self._function)
                except (RuntimeError, OSError):  # no folder is writable, or the disk is full
                    self._compiled = numba.cfunc(self._signature, **OPTIONS)(self._function)
            return self._compiled


class Linked(Native):
    """A long function that the kernels of a file which imports it call, and do not each copy.

    Args:
        symbol: Its name and signature, as a `numba.types.ExternalFunction`.
        caller: The `typed_subroutine` that stands for it in kernels, and calls `symbol`.
    """

    def __init__(self, function: Callable[..., None], symbol: Any, caller: Any) -> None:
        super().__init__(function, symbol.sig)
        self._name, self._caller = symbol.symbol, caller

    @property
    def _numba_type_(self) -> Any:
        return self._caller._numba_type_

    def link(self) -> None:
        add_symbol(self._name, self.compile().address)


@functools.cache
def _source_digest(folder: Path) -> str:
    """A hash of all that a kernel in `folder` may call. Any may use the shared files."""
    ops = Path(__file__).parents[1]
    patterns = ("kernels/*.py", "squash/cpu*.py", "routing/cpu_softmax.py", "conv/cpu_panels.py")
    shared = {path for pattern in patterns for path in ops.glob(pattern)}
    sources = sorted({*shared, *folder.glob("cpu*.py")})
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:8]
