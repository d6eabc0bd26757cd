"""Tries each configuration of a GPU kernel against its reference before its first use.

Triton compiles on the user's machine, for a GPU and a version that the tests may never have met.
"""

import importlib.util
import threading
import warnings
from collections.abc import Callable, Hashable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from torch import Tensor

_verdicts: dict[Hashable, str] = {}
_lock = threading.Lock()


def takes(tensor: Tensor) -> bool:
    """Whether this tensor is for the GPU kernels rather than the CPU's."""
    return tensor.is_cuda


def verdict(name: str, error_of: Callable[[Any], float], case: Any) -> str:
    """Why a kernel cannot run, or "" if it can. A failed trial warns, once.

    Args:
        name: Of the operation.
        error_of: Runs the kernel for `case`, and returns its error over the error allowed.
        case: A named tuple of all that selects compiled code, with a `device`.
    """
    key = (name, case)
    if key not in _verdicts:
        reason = unsupported(case.device)
        if not reason and torch.cuda.is_available() and torch.cuda.is_current_stream_capturing():
            return "kernels cannot be built during a CUDA graph's capture; run one step before it"
        with _lock:
            if key not in _verdicts:
                _verdicts[key] = reason or _try(name, error_of, case)
    return _verdicts[key]


def worst_error(found: Iterable[Tensor], expected: Iterable[Tensor]) -> float:
    """The largest relative error in norm, or NaN if there is one."""
    pairs = zip(found, expected, strict=True)
    return float(torch.stack([(a.cpu() - b).norm() / (b.norm() + 1e-6) for a, b in pairs]).max())


def unsupported(device: torch.device) -> str | None:
    """Why no kernel can run on this GPU, if none can."""
    if importlib.util.find_spec("triton") is None:
        return "Triton is not installed"
    if torch.version.hip or torch.cuda.get_device_capability(device) < (8, 0):
        return "the kernels need an NVIDIA GPU of compute capability 8.0 or later"
    return None


def _try(name: str, error_of: Callable[[Any], float], case: Any) -> str:
    try:
        # A new thread knows nothing of the caller's autocast, grad mode, hooks or tracing.
        with ThreadPoolExecutor(1) as pool:
            if pool.submit(error_of, case).result() <= 1:
                return ""
        fault = "disagree with the reference"
    except Exception as failure:  # Triton, a C compiler, the driver: any of them may fail
        lines = str(failure).strip().splitlines() or [""]
        fault = f"failed to build or run ({type(failure).__name__}: {lines[-1][:200]})"
    reason = f"the GPU kernels for {name} {fault}"
    message = f'torchcaps: {reason}, so "auto" takes the slower reference for {case}'
    warnings.warn(message, RuntimeWarning, stacklevel=2)
    return reason
