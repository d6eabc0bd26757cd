"""What routed layers share: their parameters and their copy of the routing."""

import copy
from abc import ABC, abstractmethod

import torch
from torch import Tensor, nn

from torchcaps.errors import TorchcapsError
from torchcaps.nn.dynamic import DynamicRouting
from torchcaps.nn.routing import Routing

# Squash is quadratic near zero, so layers that only preserve lengths let them collapse with
# depth. Taking 0.5 to 0.6 makes them settle near 0.75 instead.
INITIAL_LENGTH = 0.6


def check_routing(routing: object) -> None:
    if routing is not None and not isinstance(routing, Routing):
        raise TorchcapsError(
            "routing must be a torchcaps.nn.Routing: DynamicRouting(), SelfAttentionRouting(), "
            "InvertedDotProductRouting(), UniformRouting(), RandomRouting() or an instance of "
            f"your own subclass; got {routing!r}"
        )


class RoutedLayer(nn.Module, ABC):
    """Holds `weight`, `vote_bias`, `bias` and `routing`."""

    def __init__(
        self,
        weight_shape: tuple[int, ...],
        children: int,
        routing: Routing | None,
        vote_bias: bool,
        bias: bool,
        initial_length: float,
    ) -> None:
        super().__init__()
        check_routing(routing)
        if not 0 < initial_length < 1:
            raise TorchcapsError(f"initial_length must be between 0 and 1; got {initial_length}")
        *own, out_caps, out_dim, in_dim = weight_shape
        self._children, self._initial_length = children, initial_length
        self.weight = nn.Parameter(torch.empty(weight_shape))
        self.vote_bias = nn.Parameter(torch.empty(weight_shape[:-1])) if vote_bias else None
        self.bias = nn.Parameter(torch.empty(out_caps, out_dim)) if bias else None
        self.routing = DynamicRouting() if routing is None else copy.deepcopy(routing)
        self.routing.build(own[0] if own else None, in_dim, out_caps, out_dim)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw weights at the scale that the routing asks for, and zero the biases."""
        if self.weight.is_meta:
            return
        out_caps, out_dim = self.weight.shape[-3:-1]
        std = self.routing.weight_std(self._children, out_caps, out_dim, self._initial_length)
        nn.init.normal_(self.weight, std=std)
        self.routing.reset_parameters()
        for bias in self._biases().values():
            if bias is not None:
                nn.init.zeros_(bias)

    @abstractmethod
    def couplings(self, x: Tensor, mask: Tensor | None = None) -> list[Tensor]:
        """The couplings of each iteration."""

    def coupling(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        """The couplings of the last iteration, which made the output."""
        return self.couplings(x, mask)[-1]

    def _biases(self) -> dict[str, Tensor | None]:
        return {"vote_bias": self.vote_bias, "bias": self.bias}
