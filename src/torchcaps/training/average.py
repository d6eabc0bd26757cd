"""The mean of a model's weights and statistics over the end of its training."""

import torch
from torch import Tensor, nn


class Average:
    """Each step counts by how much of the last `share` of the budget it took.

    Attributes:
        tensors: By their names in the model's state. Empty until that share begins.
    """

    def __init__(self, model: nn.Module, share: float, stored: dict[str, Tensor]) -> None:
        self._model, self._start = model, 1 - share
        device = next(model.parameters()).device
        self.tensors = {name: one.to(device, copy=True) for name, one in stored.items()}

    def add(self, before: float, after: float) -> None:
        """Count the step that took the progress from `before` to `after`."""
        if min(after, 1) <= self._start or after <= before:
            return
        now = averaged(self._model)
        if not self.tensors:
            self.tensors = {name: one.clone() for name, one in now.items()}
            return
        share = min(1, (after - before) / (after - self._start))
        torch._foreach_lerp_([self.tensors[name] for name in now], [*now.values()], share)

    def apply(self) -> None:
        """Put it into the model."""
        self._model.load_state_dict({**self._model.state_dict(), **self.tensors})


def averaged(model: nn.Module) -> dict[str, Tensor]:
    """What of a model's state has a mean."""
    return {name: one for name, one in model.state_dict().items() if one.is_floating_point()}
