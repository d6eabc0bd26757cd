"""Fit torch's threads to the processor time there is. The command does this, never the library.

OpenMP reads these settings once, when torch loads.
"""

import os
import sys

_COUNTS = {"OMP_NUM_THREADS", "MKL_NUM_THREADS"}
# For GNU's OpenMP, and for Intel's and LLVM's.
_SHORT_WAITS = {"GOMP_SPINCOUNT": "3000", "KMP_BLOCKTIME": "0"}


def settle_threads() -> None:
    """Keep to a container's quota, and beside other work let waiting threads sleep soon."""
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
