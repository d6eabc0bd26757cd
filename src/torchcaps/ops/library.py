"""Registers fused kernels as PyTorch operators, so that autograd and torch.compile see them.

Torch passes an operator's arguments by position. Each operator names them once, in a named tuple
here called its call, from which come its schema, what it saves, and the order of its gradients.
"""

import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from importlib import import_module
from typing import Any, get_type_hints

import torch
from torch import Tensor

Gradients = Mapping[str, Tensor | None]

_LIBRARY = torch.library.Library("torchcaps", "FRAGMENT")
_TYPES = {Tensor | None: "Tensor?", Sequence[int]: "int[]"}


@functools.cache
def kernels(module: str) -> Any:
    """A module below `ops`, imported only now, as it loads Numba or Triton."""
    return import_module(f"torchcaps.ops.{module}")


def with_call(function: Callable[..., Any], call_type: Any) -> Callable[..., Any]:
    """`function`, whose last argument is a call, as one that takes the call's fields."""
    count = len(call_type._fields)
    return lambda *arguments: function(*arguments[:-count], call_type._make(arguments[-count:]))


def define(
    name: str,
    call_type: type,
    cpu: Callable[..., Any],
    fake: Callable[..., Any],
    cuda: Callable[..., Any] | None = None,
    *,
    before: str = "",
    outputs: int = 1,
) -> Any:
    """Register `torch.ops.torchcaps.<name>` and return it.

    `torch.library.custom_op` would do the same, but its first call imports the compiler,
    which takes over a second.

    Args:
        before: The schema of any arguments before the call, which is each function's last.
    """
    hints = get_type_hints(call_type).items()
    fields = [f"{_TYPES.get(kind) or kind.__name__} {field}" for field, kind in hints]
    parameters = ", ".join([before, *fields] if before else fields)
    _LIBRARY.define(f"{name}({parameters}) -> ({', '.join(['Tensor'] * outputs)})")

    def without_autocast(*arguments: Any) -> Any:
        # Kernels read the results of torch's matrix products as float32.
        with torch.autocast("cpu", enabled=False):
            return cpu(*arguments)

    _LIBRARY.impl(name, with_call(without_autocast, call_type), "CPU")
    if cuda is not None:
        _LIBRARY.impl(name, with_call(cuda, call_type), "CUDA")
    torch.library.register_fake(f"torchcaps::{name}", with_call(fake, call_type), lib=_LIBRARY)
    return getattr(torch.ops.torchcaps, name).default


def register_gradients(
    operator: Any,
    call_type: type,
    gradients: Callable[..., Gradients],
    *,
    results: int = 1,
    keep: Callable[[Any, Tensor], tuple[Any, ...]] | None = None,
) -> None:
    """Make an operator differentiable.

    Args:
        gradients: Takes the call, the names of the arguments that need a gradient, the gradient
            of each result, and the state. It returns gradients by name.
        results: How many of the outputs are results. The others are the state.
        keep: From the call and its one output, the call and the state to save instead.
    """

    def setup(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        call = call_type(*inputs)
        if isinstance(output, Tensor):
            save(ctx, *(keep(call, output) if keep else [call]))
        else:
            save(ctx, call, *output[results:])
            ctx.mark_non_differentiable(*output[results:])
            ctx.set_materialize_grads(False)

    def backward(ctx: Any, *grads: Tensor | None) -> tuple[Any, ...]:
        return differentiate(ctx, gradients, *grads[:results])

    torch.library.register_autograd(operator, backward, setup_context=setup)


def save(ctx: Any, call: Any, *state: Tensor | None) -> None:
    """Keep a call for `differentiate`. Tensors go through autograd, which watches for changes."""
    ctx.save_for_backward(*[one if isinstance(one, Tensor) else None for one in call], *state)
    ctx.call = call._make([None if isinstance(one, Tensor) else one for one in call])


def differentiate(
    ctx: Any, gradients: Callable[..., Gradients], *grads: Tensor | None
) -> tuple[Any, ...]:
    """Call `gradients` as `register_gradients` describes, and put its answer in order."""
    saved = iter(ctx.saved_tensors)
    pairs = zip(ctx.call, saved, strict=False)  # What remains of `saved` is the state.
    call = ctx.call._make([option if tensor is None else tensor for option, tensor in pairs])
    flags = dict(zip(call._fields, ctx.needs_input_grad, strict=True))
    needed = {name for name, flag in flags.items() if flag is True}
    found = gradients(call, needed, *grads, *saved) if any(g is not None for g in grads) else {}
    # Autograd mirrors each argument's structure, and an empty list counts as a list of tensors.
    return tuple(
        found.get(name) if flag is True else [] if flag == [] else None
        for name, flag in flags.items()
    )


def channels_first(grad: Tensor) -> Tensor:
    """A gradient of (batch, height, width, channels), for an argument with its channels second.

    Autograd adds another gradient to it in place, which it would not do to a view.
    """
    moved = grad.permute(0, 3, 1, 2)
    return moved if torch.is_grad_enabled() else moved.detach()


def reference_gradients(
    reference: Callable[[Any], Tensor], call: Any, names: Collection[str], grad: Tensor
) -> dict[str, Tensor | None]:
    """Gradients of `reference(call)` that can be differentiated again, for `create_graph=True`."""
    # One argument may derive from another; a view of each keeps their derivatives partial.
    views = {name: one.view_as(one) for name, one in call._asdict().items() if name in names}
    if not views:
        return {}
    out = reference(call._replace(**views))
    found = torch.autograd.grad(out, list(views.values()), grad, create_graph=True)
    return dict(zip(views, found, strict=True))
