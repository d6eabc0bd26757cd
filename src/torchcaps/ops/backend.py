"""The dispatcher: whether an operation runs on its fused kernel or on its plain reference."""

import logging
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, Literal, cast, get_args

import torch
from torch import Tensor

from torchcaps.errors import TorchcapsError
from torchcaps.ops import torch_private
from torchcaps.ops.gpu import trial

logger = logging.getLogger("torchcaps.ops")

Backend = Literal["auto", "reference", "fused"]
_BACKENDS = get_args(Backend)
_FUSED_DTYPES = (torch.float32, torch.bfloat16, torch.float16)
_CPU = torch.device("cpu")
_warned: set[tuple[str, str]] = set()


class _Preference(threading.local):
    backend: Backend = "auto"
    forced = False


_preference = _Preference()


def check_backend(name: str, source: str = "backend") -> Backend:
    """Return `name` if it is a backend's."""
    if name not in _BACKENDS:
        raise TorchcapsError(f"{source} must be one of {', '.join(_BACKENDS)}; got {name!r}")
    return cast(Backend, name)


@contextmanager
def use_backend(name: Backend, *, force: bool = False) -> Iterator[None]:
    """Set what "auto" means in this thread. TORCHCAPS_BACKEND comes first, unless `force`."""
    before = _preference.backend, _preference.forced
    _preference.backend, _preference.forced = check_backend(name), force
    try:
        yield
    finally:
        _preference.backend, _preference.forced = before


def resolve(backend: str = "auto") -> Backend:
    """The backend in force: the argument, then TORCHCAPS_BACKEND, then `use_backend`."""
    chosen = check_backend(backend)
    if chosen == "auto" and not _preference.forced:
        chosen = check_backend(os.environ.get("TORCHCAPS_BACKEND") or "auto", "TORCHCAPS_BACKEND")
    return _preference.backend if chosen == "auto" else chosen


def takes_kernel(
    operation: str,
    tensors: Sequence[Tensor | None],
    *,
    backend: str | None = None,
    has_gpu_kernel: bool = False,
    pays: Callable[[], bool] | None = None,
    obstacle: Callable[[], str | None] | None = None,
) -> bool:
    """Whether to run the kernel. If not, the logger `torchcaps.ops` is told why.

    Args:
        operation: Its name in messages.
        tensors: All that the kernel would read. The first one's device chooses the kernel.
        backend: The caller's choice, for an operation that offers one. Under "fused" it runs its
            kernel at any size, or raises. Without one, it falls back as under "auto".
        has_gpu_kernel: Whether there is a kernel for CUDA as well as the CPU.
        pays: Whether the kernel is the faster at these sizes.
        obstacle: Any reason of the operation's own against its kernel. It is asked last, as it
            may build kernels.
    """
    chosen = resolve("auto" if backend is None else backend)
    insists = chosen == "fused" and backend is not None
    reason: str | None
    if chosen == "reference":
        reason = 'the backend is "reference"'
    elif torch_private.is_exporting() or torch.jit.is_tracing():
        # Before any comparison of sizes, which would bound those that the graph leaves free.
        reason = "an exported graph must hold standard operators only"
    elif not insists and pays is not None and not pays():
        reason = "plain PyTorch is as fast at these sizes"
    else:
        reason = _common_obstacle(tensors, has_gpu_kernel) or (obstacle() if obstacle else None)
    if not reason:
        return True
    if insists:
        raise TorchcapsError(f'the "fused" backend cannot run: {reason}. Use "auto".')
    if not torch.compiler.is_compiling():  # Logging would break the graph.
        level = logging.DEBUG
        if chosen == "fused" and (operation, reason) not in _warned:
            _warned.add((operation, reason))
            level = logging.WARNING
        logger.log(level, "%s runs without its kernel: %s.", operation, reason)
    return False


def _common_obstacle(tensors: Sequence[Tensor | None], has_gpu_kernel: bool) -> str | None:
    # Through a custom operator, forward-mode derivatives would silently be zero.
    if torch_private.in_func_transform() or torch_private.in_forward_mode():
        return "torch.func and forward-mode derivatives need the reference"
    given = [tensor for tensor in tensors if tensor is not None]
    device = given[0].device if has_gpu_kernel and trial.takes(given[0]) else _CPU
    for tensor in given:
        if tensor.device != device:
            if device != _CPU:
                return f"the tensors are on both {device} and {tensor.device}"
            return f"there is no kernel for {tensor.device.type} tensors"
        if tensor.dtype not in _FUSED_DTYPES:
            return f"there is no kernel for {tensor.dtype}"
    return None


def widened(first: Tensor, second: Tensor) -> torch.dtype:
    """The type to compute in: that of both tensors, and at least float32."""
    return torch.promote_types(torch.promote_types(first.dtype, second.dtype), torch.float32)


def full_precision(like: Tensor) -> AbstractContextManager[Any]:
    """Suspend autocast on the device of `like`, so that plain PyTorch computes as kernels do."""
    device = like.device.type
    if device != "meta" and torch.is_autocast_enabled(device):
        return torch.autocast(device, enabled=False)
    return nullcontext()
