"""The private names of torch that torchcaps uses. None has a public equivalent that serves.

A release of torch may move any of them, so each has a test in tests/ops/test_torch_private.py.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.nn.modules import module as modules
from torch.optim.optimizer import _global_optimizer_post_hooks, _global_optimizer_pre_hooks
from torch.utils._python_dispatch import TorchDispatchMode

_Function = TypeVar("_Function", bound=Callable[..., Any])
_TENSOR_OPTIONS = ("dtype", "layout", "device", "pin_memory")


def is_exporting() -> bool:
    """`torch.compiler.is_exporting`, which in torch 2.11 is true under `torch.compile` too."""
    return torch.compiler._is_exporting_flag


def promise(condition: Any) -> None:
    """Tell the exporter what holds of a size that depends on the input's values."""
    torch._check(condition)


def in_func_transform() -> bool:
    """Whether `vmap`, `grad` or another transform of `torch.func` is running."""
    return torch._C._are_functorch_transforms_active()


def in_forward_mode() -> bool:
    """Whether forward-mode derivatives are being taken."""
    return forward_ad._current_level >= 0


class Recorder(TorchDispatchMode):
    """Sees every operator, but lets our kernels run as they do when nothing watches."""


def recorder() -> Any:
    """The `Recorder` that watches this thread alone, if one does."""
    alone = not torch.compiler.is_compiling() and torch._C._len_torch_dispatch_stack() == 1
    return (
        mode if alone and isinstance(mode := torch._C._get_dispatch_stack_at(0), Recorder) else None
    )


def has_dispatch_mode() -> bool:
    """Whether a tracer or a counter is watching for operators."""
    return torch._C._len_torch_dispatch_stack() > 0 and recorder() is None


def writes(operator: Any) -> bool:
    """Whether it changes an argument."""
    return operator._schema.is_mutable


@functools.cache
def with_out(operator: Any) -> tuple[Any, list[str], list[str]] | None:
    """The form of an operator that writes into given tensors, its other arguments, and those."""
    wanted = [(one.name, one.type) for one in operator._schema.arguments]
    for name in operator.overloadpacket.overloads():
        twin = getattr(operator.overloadpacket, name)
        outs = [one.name for one in twin._schema.arguments if one.is_out]
        takes = [(one.name, one.type) for one in twin._schema.arguments if not one.is_out]
        names = [name for name, _ in takes]
        # The tensor to be filled stands for a factory's options.
        rest = [one for one in wanted if one[0] in names or one[0] not in _TENSOR_OPTIONS]
        if outs and takes == rest:
            return twin, names, outs
    return None


def has_storage(tensor: Tensor) -> bool:
    """False for batched gradients, which have no memory of their own."""
    return torch._C._has_storage(tensor)


def has_hooks(module: torch.nn.Module) -> bool:
    """Whether any hook of this module's own sees what goes in or comes out."""
    forward = module._forward_hooks or module._forward_pre_hooks
    return bool(forward or module._backward_hooks or module._backward_pre_hooks)


def has_global_hooks() -> bool:
    """Whether a hook sees what goes into or comes out of every module."""
    return bool(modules._global_forward_hooks or modules._global_forward_pre_hooks)


def is_training_watched() -> bool:
    """Whether a mode or a global hook expects to see any part of a training step."""
    backward = modules._global_backward_hooks or modules._global_backward_pre_hooks
    stepping = _global_optimizer_pre_hooks or _global_optimizer_post_hooks
    modes = has_dispatch_mode() or torch._C._is_torch_function_mode_enabled()
    return bool(modes or has_global_hooks() or backward or stepping)


class ModuleState(NamedTuple):
    """The dicts, themselves and not copies, that determine what a module's own `forward` does."""

    settings: list[dict[str, Any]]
    tensors: list[dict[str, Any]]
    hooks: list[dict[int, Any]]


def module_state(module: torch.nn.Module) -> ModuleState:
    return ModuleState(
        [vars(module), module._modules],
        [module._parameters, module._buffers],
        [module._forward_hooks, module._forward_pre_hooks],
    )


def raw_stream(device: int) -> int:
    """The current CUDA stream's handle, without the time that a `torch.cuda.Stream` takes."""
    return torch._C._cuda_getCurrentRawStream(device)


def end_allocating_to_pool(device: int, pool: Any) -> None:
    """Tell the allocator that the capture of a CUDA graph is over, where it ended in an error."""
    torch._C._cuda_endAllocateToPool(device, pool)


def constant_result(function: _Function) -> _Function:
    """`torch.compiler.assume_constant_result`, without its second of imports."""
    function._dynamo_marked_constant = True  # type: ignore[attr-defined]
    return function
