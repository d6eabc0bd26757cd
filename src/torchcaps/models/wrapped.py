"""A module that was trained elsewhere, as a `Model`."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from torchcaps.errors import TorchcapsError
from torchcaps.models.base import Model, Output, Trace
from torchcaps.models.baseline import Baseline

# No capsule's length or probability is beyond this, or below zero.
_LONGEST = 2.0


class Wrapped(Model):
    """Gives `module` its inputs as (batch, *input_shape), and reads what it returns.

    Attributes:
        class_layer: The name of the routed layer that gives the class capsules, for a module that
            returns only their scores.
    """

    kind = "any"

    def __init__(self, module: nn.Module, input_shape: Sequence[int]) -> None:
        super().__init__()
        self.module, self.input_shape = module, tuple(input_shape)
        self.class_layer: str | None = None

    def forward(self, inputs: Tensor, target: Tensor | None = None) -> Output:
        if self.class_layer is None:
            return _as_output(self.module(self._shaped(inputs)))
        found: list[Any] = []
        layer = self.module.get_submodule(self.class_layer)
        with layer.register_forward_hook(lambda _, given, result: found.append(result)):
            scores = _as_output(self.module(self._shaped(inputs))).scores
        return Output(
            scores, found[-1] if isinstance(found[-1], Tensor) else found[-1][0].flatten(2)
        )

    def find_class_layer(self, inputs: Tensor) -> None:
        """It is the last routed layer, if that has one parent for each class."""
        out, found = self(inputs), super().trace(inputs)
        if out.capsules is None and found:
            name, rounds = [*found.couplings.items()][-1]
            if rounds[-1].shape[2:] == out.scores.shape[1:]:
                self.class_layer = name.removeprefix("module").removeprefix(".")

    def trace(self, inputs: Tensor) -> Trace | None:
        if isinstance(self.module, Model):
            return self.module.trace(self._shaped(inputs))
        if not (found := super().trace(inputs)):
            return None
        return Trace(_own_names(found.couplings), grids=_own_names(found.grids))

    def can_decode(self) -> bool:
        return isinstance(self.module, Model) and self.module.can_decode()

    def decode(self, capsules: Tensor, classes: Tensor) -> Tensor:
        if isinstance(self.module, Model):
            return self.module.decode(capsules, classes)
        return super().decode(capsules, classes)

    def _shaped(self, inputs: Tensor) -> Tensor:
        return inputs.reshape(-1, *self.input_shape).to(next(self.parameters()).dtype)


class WrappedLogits(Wrapped, Baseline):
    """For a module that returns logits, or logarithms of probabilities."""

    def forward(self, inputs: Tensor, target: Tensor | None = None) -> Output:
        logits, capsules, _ = super().forward(inputs)
        return self._output(logits)._replace(capsules=capsules)


def look_like_logits(scores: Tensor) -> bool:
    return bool(scores.min() < 0 or scores.max() > _LONGEST)


def _own_names(named: Mapping[str, Any]) -> dict[str, Any]:
    return {name.removeprefix("module."): one for name, one in named.items()}


def _as_output(result: Any) -> Output:
    """Of a plain tuple, the first item counts."""
    if isinstance(result, Output):
        return Output(result.scores.float(), result.capsules)
    first = result[0] if isinstance(result, tuple | list) and result else result
    if not isinstance(first, Tensor) or first.ndim not in (2, 3):
        got = tuple(first.shape) if isinstance(first, Tensor) else type(first).__name__
        raise TorchcapsError(
            "The module must return scores (batch, classes), capsules (batch, classes, dim) or a "
            f"torchcaps.Output; got {got}."
        )
    if first.ndim == 2:
        return Output(first.float())
    return Output(torch.linalg.vector_norm(first.float(), dim=-1), first.float())
