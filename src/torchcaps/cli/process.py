"""What the command does to its process before the work. The library never does any of it."""

import atexit
import ctypes
import gc
import logging
import os
import platform
import sys
from collections.abc import Iterator
from contextlib import contextmanager

_M_TRIM_THRESHOLD = -1
_M_MMAP_MAX = -4
_USER_SETTINGS = ("MALLOC_MMAP_MAX_", "MALLOC_MMAP_THRESHOLD_", "MALLOC_TRIM_THRESHOLD_")
_COUNTS = {"OMP_NUM_THREADS", "MKL_NUM_THREADS"}
# For GNU's OpenMP, and for Intel's and LLVM's.
_SHORT_WAITS = {"GOMP_SPINCOUNT": "3000", "KMP_BLOCKTIME": "0"}


def settle_threads() -> None:
    """Keep to a container's quota, and beside other work let waiting threads sleep soon.

    OpenMP reads these settings once, when torch loads.
    """
    if "torch" in sys.modules:
        return
    import joblib
    import psutil

    allowed, cores = joblib.cpu_count(), psutil.cpu_count(logical=False)
    threads = min(allowed, cores or allowed)
    if _COUNTS & os.environ.keys():
        given = os.environ.get("OMP_NUM_THREADS", "")
        threads = int(given) if given.isdecimal() else threads
    elif allowed < (cores or 0):
        os.environ["OMP_NUM_THREADS"] = str(threads)
    if threads == 1 or {*_SHORT_WAITS, "OMP_WAIT_POLICY"} & os.environ.keys():
        return
    # On an idle machine spinning is the faster, so it stays.
    loads = psutil.cpu_percent(interval=0.1, percpu=True)
    ours = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(len(loads))
    idle = sum(1 - load / 100 for number, load in enumerate(loads) if number in ours)
    if idle < threads - 0.5:
        os.environ.update(_SHORT_WAITS)


def tune_allocator() -> bool:
    """Make glibc keep freed memory, unless the user has settings. Returns whether it did.

    By default glibc returns every large block to the system, so each step faults all of its
    tensors in again, which is slow on virtual machines.
    """
    if any(name in os.environ for name in _USER_SETTINGS):
        return False
    if "glibc.malloc" in os.environ.get("GLIBC_TUNABLES", "") or platform.libc_ver()[0] != "glibc":
        return False
    mallopt = ctypes.CDLL(None).mallopt
    # A threshold of -1 turns trimming off.
    return bool(mallopt(_M_MMAP_MAX, 0) and mallopt(_M_TRIM_THRESHOLD, -1))


@contextmanager
def first_imports() -> Iterator[None]:
    """Keep the garbage collector away from what is imported within, then and afterwards.

    Torch and transformers make hundreds of thousands of objects that live to the end. The
    collector would search them many times as they load, and again as the process exits.
    """
    if "torch" in sys.modules or not gc.isenabled():  # Some other program has called us.
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
        if "triton" in sys.modules:  # It would report its objects as leaked if none were collected.
            atexit.register(gc.unfreeze)


def quiet_matplotlib_fallback() -> None:
    """In a read-only home it finds a temporary folder. Only a bad MPLCONFIGDIR merits a word."""
    if not os.environ.get("MPLCONFIGDIR"):
        logging.getLogger("matplotlib").addFilter(_is_not_about_folders)


def _is_not_about_folders(record: logging.LogRecord) -> bool:
    return record.funcName != "_get_config_or_cache_dir"
