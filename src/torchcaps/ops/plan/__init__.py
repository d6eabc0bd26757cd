"""Inference as a plan: a module's kernels are listed once, and then replayed without Python."""

import logging
from collections.abc import Callable, Sequence
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn

from torchcaps.ops import backend, torch_private
from torchcaps.ops.library import is_plain, kernels

logger = logging.getLogger("torchcaps.ops")

Lowering = Callable[[Any, Any, Any], Sequence[Any]]
"""From a `Builder`, a module and the builder's input to the buffers that are the results."""


class UnplannableError(Exception):
    """A module, or one of its settings, has no kernel in a plan."""


class _Plan:
    """A program, or the lack of one, and the state of the modules from which it follows."""

    def __init__(self, module: nn.Module, shape: Sequence[int], lower: Lowering) -> None:
        self.shape, self.program = shape, None
        builder = kernels("plan.builder").Builder(shape)
        try:
            results = lower(builder, module, builder.input)
        except UnplannableError as reason:
            logger.debug("%s runs without a plan: %s.", type(module).__name__, reason)
            results = None
        states = [torch_private.module_state(one) for one in builder.modules]
        # The module's own hooks run around its `forward`, and so around the plan.
        self.hooks = [one for state in states[1:] for one in state.hooks]
        self._settings = [one for state in states for one in state.settings]
        self._settings_then = [dict(one) for one in self._settings]
        self._tensors = [one for state in states for one in state.tensors]
        tensors = self._tensors_now()
        self._places = _places(tensors)
        self._held = [one.detach() for one in tensors]  # Nothing else can get their addresses.
        if results is not None:
            self.program = builder.program(results, self._held)

    def _tensors_now(self) -> list[Tensor]:
        found = chain.from_iterable(map(dict.values, self._tensors))
        return [one for one in found if one is not None]

    def holds(self, module: nn.Module, shape: Sequence[int]) -> bool:
        """Weights are compared by value, as a change through `.data` leaves no other trace."""
        try:
            same = shape == self.shape and self._settings == self._settings_then
        except (RuntimeError, ValueError):  # An attribute that is an array was replaced.
            return False
        same = same and self._settings[0] is vars(module)  # A shallow copy has the same `Plans`.
        same = same and _places(self._tensors_now()) == self._places
        return same and (self.program is None or self.program.has_its_weights())


def _places(tensors: list[Tensor]) -> list[Any]:
    return [*map(Tensor.data_ptr, tensors), *map(Tensor.is_contiguous, tensors)]


class Plans:
    """Where a module keeps its plan, whose addresses no copy or pickle of this takes along."""

    _plan: _Plan | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Plans, ()

    def replay(self, module: nn.Module, images: Tensor, lower: Lowering) -> list[Tensor] | None:
        """The module's results by its plan, which is made or renewed as needed.

        None where the layers must run themselves: for gradients, for hooks, or if any is unknown.
        """
        if module.training or torch.is_grad_enabled() or torch.compiler.is_compiling():
            return None

        def obstacle() -> str | None:
            if torch.is_autocast_enabled("cpu") or images.dtype != torch.float32:
                return "a plan computes in float32 only"
            if torch_private.has_dispatch_mode() or torch_private.has_global_hooks():
                return "something is watching the layers"
            return None if images.ndim == 4 and is_plain(images) else "it takes a batch of images"

        if not backend.takes_kernel("inference", [images], obstacle=obstacle):
            return None
        plan = self._plan
        if plan is None or not plan.holds(module, images.shape[1:]):
            plan = self._plan = _Plan(module, images.shape[1:], lower)
        return None if plan.program is None or any(plan.hooks) else plan.program(images)
