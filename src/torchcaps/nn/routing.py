"""The seam between a routed layer, which owns the weights, and a routing algorithm."""

import math
from abc import ABC, abstractmethod

from torch import Tensor, nn


class Routing(nn.Module, ABC):
    """A way to turn children into parents. Each layer keeps its own copy.

    It receives capsules and weights, never votes, so that it is free not to store them. A new
    algorithm needs `forward`; the other methods have defaults.
    """

    def build(self, in_caps: int | None, in_dim: int, out_caps: int, out_dim: int) -> None:
        """Create parameters, or refuse the shapes. `in_caps` is None where weights are shared."""

    def weight_std(self, in_caps: int, out_caps: int, out_dim: int) -> float:
        """The deviation of initial weights at which parents start at a middling length."""
        return 2.4 * out_caps / math.sqrt(in_caps * out_dim)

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
