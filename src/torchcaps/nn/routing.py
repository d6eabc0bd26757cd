"""The seam between a routed layer, which owns the weights, and a routing algorithm."""

import math
from abc import ABC, abstractmethod
from typing import Any

from torch import Tensor, nn

from torchcaps.ops.routing.windows import Window


class Routing(nn.Module, ABC):
    """A way to turn children into parents. Each layer keeps its own copy.

    It receives capsules and weights, never votes, so that it is free not to store them. A new
    algorithm needs `forward`; the other methods have defaults.
    """

    def build(self, in_caps: int | None, in_dim: int, out_caps: int, out_dim: int) -> None:
        """Create parameters, or refuse the shapes. `in_caps` is None where weights are shared."""

    def reset_parameters(self) -> None:
        """Give what `build` created its initial values."""

    def for_classes(self) -> "Routing":
        """The form of this routing in which a parent's length, from 0 to 1, is its score."""
        return self

    def weight_std(self, in_caps: int, out_caps: int, out_dim: int, length: float) -> float:
        """The deviation of weights at which children of length 1/2 give parents of `length`."""
        return 2 * out_caps * math.sqrt(length / (1 - length) / (in_caps * out_dim))

    @abstractmethod
    def forward(
        self,
        capsules: Tensor,
        weight: Tensor,
        *,
        mask: Tensor | None = None,
        vote_bias: Tensor | None = None,
        bias: Tensor | None = None,
    ) -> Tensor:
        """Route (batch, in_caps, in_dim) to (batch, out_caps, out_dim).

        The arguments are those of `torchcaps.functional.dynamic_routing`.
        """

    def over_windows(
        self, capsules: Tensor, weight: Tensor, window: Window, mask: Tensor | None, **biases: Any
    ) -> Tensor:
        """Route each window of (batch, *space, types, in_dim), for a convolutional layer.

        This copies the windows and calls `forward`. Override it to read them in place.
        """
        children, mask = window.children(capsules, mask)
        parents = self(children, weight, mask=mask, **biases)
        return parents.unflatten(0, (capsules.shape[0], *window.output_size(capsules.shape[1:-2])))

    def couplings(
        self,
        capsules: Tensor,
        weight: Tensor,
        *,
        mask: Tensor | None = None,
        vote_bias: Tensor | None = None,
        bias: Tensor | None = None,
    ) -> list[Tensor]:
        """Each iteration's couplings, as (batch, in_caps, out_caps)."""
        raise NotImplementedError(f"{type(self).__name__} does not report its couplings")
