"""What routed layers share: their parameters and their copy of the routing."""

import copy

import torch
from torch import Tensor, nn

from torchcaps.errors import TorchcapsError
from torchcaps.nn.dynamic import DynamicRouting
from torchcaps.nn.routing import Routing


class RoutedLayer(nn.Module):
    """Holds `weight`, `vote_bias`, `bias` and `routing`."""

    def __init__(
        self,
        weight_shape: tuple[int, ...],
        children: int,
        routing: Routing | None,
        vote_bias: bool,
        bias: bool,
    ) -> None:
        super().__init__()
        if routing is not None and not isinstance(routing, Routing):
            raise TorchcapsError(
                f"routing must be a torchcaps.nn.Routing, such as DynamicRouting(); got {routing!r}"
            )
        *own, out_caps, out_dim, in_dim = weight_shape
        self._children = children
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
        std = self.routing.weight_std(self._children, *self.weight.shape[-3:-1])
        nn.init.normal_(self.weight, std=std)
        for bias in self._biases().values():
            if bias is not None:
                nn.init.zeros_(bias)

    def _biases(self) -> dict[str, Tensor | None]:
        return {"vote_bias": self.vote_bias, "bias": self.bias}
