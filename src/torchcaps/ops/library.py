"""Registers fused kernels as PyTorch operators, so that autograd and torch.compile see them.

Torch passes an operator's arguments by position. Each operator names them once, in a named tuple
here called its call, from which come its schema, what it saves, and the order of its gradients.
"""

import functools
import operator
from collections.abc import Callable, Collection, Mapping, Sequence
from importlib import import_module
from typing import Any, get_type_hints

import torch
from torch import Tensor

from torchcaps.ops import torch_private
from torchcaps.ops.gpu import trial

Gradients = Mapping[str, Tensor | None]

_LIBRARY = torch.library.Library("torchcaps", "FRAGMENT")
_TYPES = {Tensor | None: "Tensor?", Sequence[int]: "int[]"}
# What the dispatcher does to numbers. A kernel would misread an integer in place of a float.
_CASTS: dict[Any, Callable[[Any], Any]] = {
    bool: bool,
    int: operator.index,
    float: float,
    Sequence[int]: lambda sizes: [*map(operator.index, sizes)],
}


@functools.cache
def kernels(module: str) -> Any:
    """A module below `ops`, imported only now, as it loads Numba or Triton."""
    return import_module(f"torchcaps.ops.{module}")


def with_call(function: Callable[..., Any], call_type: Any) -> Callable[..., Any]:
    """`function`, whose last argument is a call, as one that takes the call's fields."""
    count = len(call_type._fields)
    return lambda *arguments: function(*arguments[:-count], call_type._make(arguments[-count:]))


class Operator:
    """Registers `torch.ops.torchcaps.<name>`. A call goes there, or straight to the kernel.

    Torch's dispatcher can take as long as a kernel, so plain eager code goes around it.
    `torch.library.custom_op` would also import the compiler, which takes over a second.

    Args:
        before: The schema of any arguments before the call, which is each function's last.
    """

    def __init__(
        self,
        name: str,
        call_type: Any,
        cpu: Callable[..., Any],
        fake: Callable[..., Any],
        cuda: Callable[..., Any] | None = None,
        *,
        before: str = "",
        outputs: int = 1,
    ) -> None:
        hints = get_type_hints(call_type)
        fields = [f"{_TYPES.get(kind) or kind.__name__} {field}" for field, kind in hints.items()]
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
        self._name, self._call_type, self._cpu, self._cuda = name, call_type, cpu, cuda
        self._casts = [_CASTS.get(kind) for kind in hints.values()]
        self._dispatched = getattr(torch.ops.torchcaps, name).default
        self._recorded = self._dispatched

    def __call__(self, *arguments: Any) -> Any:
        if torch.compiler.is_compiling() or torch_private.has_dispatch_mode():
            return self._dispatched(*arguments)
        tensors = [one for one in arguments if isinstance(one, Tensor)]
        if torch.is_autocast_enabled("cpu") or not all(map(is_plain, tensors)):
            return self._dispatched(*arguments)
        if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors):
            return self._recorded(*arguments)
        return self._run(arguments)

    def _run(self, arguments: Sequence[Any]) -> Any:
        count = len(self._casts)
        fields = zip(self._casts, arguments[-count:], strict=True)
        call = self._call_type._make([cast(one) if cast else one for cast, one in fields])
        kernel = self._cuda if self._cuda and trial.takes(call[0]) else self._cpu
        return kernel(*arguments[:-count], call)

    def register_gradients(
        self,
        gradients: Callable[..., Gradients],
        *,
        results: int = 1,
        keep: Callable[[Any, Tensor], tuple[Any, ...]] | None = None,
    ) -> None:
        """Make the operator differentiable.

        Args:
            gradients: Takes the call, the names of the arguments that need a gradient, the
                gradient of each result, and the state. It returns gradients by name.
            results: How many of the outputs are results. The others are the state.
            keep: From the call and its one output, the call and the state to save instead.
        """

        def setup(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
            call = self._call_type._make(inputs)
            if isinstance(output, Tensor):
                _save(ctx, *(keep(call, output) if keep else [call]))
            else:
                _save(ctx, call, *output[results:])
                ctx.mark_non_differentiable(*output[results:])
                ctx.set_materialize_grads(False)

        def forward(ctx: Any, *inputs: Any) -> Any:
            output = self._run(inputs)
            setup(ctx, inputs, output)
            return output

        def backward(ctx: Any, *grads: Tensor | None) -> tuple[Any, ...]:
            return _differentiate(ctx, gradients, *grads[:results])

        torch.library.register_autograd(self._dispatched, backward, setup_context=setup)
        methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
        function: Any = type(f"torchcaps_{self._name}", (torch.autograd.Function,), methods)
        self._recorded = function.apply


def is_plain(tensor: Tensor) -> bool:
    """False for subclasses, and for batched or lazily zero gradients, which have no memory."""
    plain = type(tensor) in (Tensor, torch.nn.Parameter)
    return plain and torch_private.has_storage(tensor) and tensor.data_ptr() != 0


def _save(ctx: Any, call: Any, *state: Tensor | None) -> None:
    """Keep a call for backward. Tensors go through autograd, which watches for changes."""
    ctx.save_for_backward(*[one if isinstance(one, Tensor) else None for one in call], *state)
    ctx.call = call._make([None if isinstance(one, Tensor) else one for one in call])


def _differentiate(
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
    """A gradient of (batch, *space, channels), for an argument with its channels second.

    Autograd adds another gradient to it in place, which it would not do to a view.
    """
    moved = grad.movedim(-1, 1)
    batched = not torch.compiler.is_compiling() and not torch_private.has_storage(grad)
    return moved if torch.is_grad_enabled() or batched else moved.detach()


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
