"""Whether an operation runs on its fused kernel or on its plain reference."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, Literal, cast, get_args

import torch
from torch import Tensor
from torch.autograd import forward_ad

from torchcaps.errors import TorchcapsError

Backend = Literal["auto", "reference", "fused"]
_BACKENDS = get_args(Backend)
_FUSED_DTYPES = (torch.float32, torch.bfloat16, torch.float16)
_CPU = torch.device("cpu")


class _Preference(threading.local):
    backend: Backend = "auto"


_preference = _Preference()


def check_backend(name: str, source: str = "backend") -> Backend:
    """Return `name` if it is a backend's."""
    if name not in _BACKENDS:
        raise TorchcapsError(f"{source} must be one of {', '.join(_BACKENDS)}; got {name!r}")
    return cast(Backend, name)


@contextmanager
def use_backend(name: Backend) -> Iterator[None]:
    """Set what "auto" means in this thread, unless TORCHCAPS_BACKEND has settled it."""
    before = _preference.backend
    _preference.backend = check_backend(name)
    try:
        yield
    finally:
        _preference.backend = before


def resolve(backend: str = "auto") -> Backend:
    """The backend in force: the argument, then TORCHCAPS_BACKEND, then `use_backend`."""
    chosen = check_backend(backend)
    if chosen == "auto":
        chosen = check_backend(os.environ.get("TORCHCAPS_BACKEND") or "auto", "TORCHCAPS_BACKEND")
    return _preference.backend if chosen == "auto" else chosen


def is_exporting() -> bool:
    """`torch.compiler.is_exporting`, which in torch 2.11 is true under `torch.compile` too."""
    return torch.compiler._is_exporting_flag


def obstacle(*tensors: Tensor | None, device: torch.device = _CPU) -> str | None:
    """Why the fused kernels for `device` cannot take these tensors, or None if they can."""
    if is_exporting() or torch.jit.is_tracing():
        return "an exported graph must hold standard operators only"
    # Through a custom operator, forward-mode derivatives would silently be zero.
    if torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0:
        return "torch.func and forward-mode derivatives need the reference"
    for tensor in tensors:
        if tensor is None:
            continue
        if tensor.device != device:
            if device != _CPU:
                return f"the tensors are on both {device} and {tensor.device}"
            return f"there is no kernel for {tensor.device.type} tensors"
        if tensor.dtype not in _FUSED_DTYPES:
            return f"there is no kernel for {tensor.dtype}"
    return None


def takes_fused(backend: str, pays: bool, find_obstacle: Callable[[], str | None]) -> bool:
    """Decide for an operation whose caller names a backend. "fused" never falls back.

    `find_obstacle` may build kernels, so it is called only if they are wanted.
    """
    chosen = resolve(backend)
    if chosen == "reference" or (chosen == "auto" and not pays):
        return False
    reason = find_obstacle()
    if chosen == "fused" and reason:
        raise TorchcapsError(f'the "fused" backend cannot run: {reason}. Use "auto".')
    return not reason


def full_precision(like: Tensor) -> AbstractContextManager[Any]:
    """Suspend autocast on the device of `like`, so that plain PyTorch computes as kernels do."""
    device = like.device.type
    if device != "meta" and torch.is_autocast_enabled(device):
        return torch.autocast(device, enabled=False)
    return nullcontext()


def reference_gradients(
    reference: Callable[..., Tensor], inputs: Sequence[Tensor | None], grad: Tensor
) -> list[Tensor | None]:
    """Gradients of `reference(*inputs)` that can be differentiated again.

    A fused backward calls this under `create_graph=True`.
    """
    # One input may derive from another; a view of each keeps their derivatives partial.
    views = [None if tensor is None else tensor.view_as(tensor) for tensor in inputs]
    wanted = [view for view in views if view is not None and view.requires_grad]
    found = iter(torch.autograd.grad(reference(*views), wanted, grad, create_graph=True))
    return [next(found) if view is not None and view.requires_grad else None for view in views]
