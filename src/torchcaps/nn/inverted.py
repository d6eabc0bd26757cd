"""Tsai et al. (2020), "Capsules with Inverted Dot-Product Attention Routing"."""

import copy
import math
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn.functional import layer_norm

from torchcaps.errors import TorchcapsError
from torchcaps.nn._summing import SummingRouting
from torchcaps.ops.attention import Votes
from torchcaps.ops.backend import Backend
from torchcaps.ops.routing.settings import CountScaling, RoutingSettings
from torchcaps.ops.squash.reference import with_length

# The norm undoes the weights' scale, which sets only how sharp the first couplings are.
_WEIGHT_STD = 0.25


class InvertedDotProductRouting(SummingRouting):
    """Parents compete for each child's attention, and are normalised instead of squashed.

    The couplings start uniform. Each iteration takes v_j = LayerNorm(sum_i c_ij û_ij) and then
    c_ij = softmax_j(û_ij . v_j / sqrt(out_dim)), afresh. Each layer iterates on its own, where
    the paper's update together; with one routed layer that is the same.

    Args:
        iterations: How often to route. One means uniform couplings.
        readout: Normalised capsules are all about sqrt(out_dim) long, so the paper reads a logit
            from each class capsule with a linear layer. This does so, and makes the logit's
            sigmoid the capsule's length. `CapsuleHead` and the models' class layers turn it on.
        count_scaling: See `torchcaps.functional.dynamic_routing`. It matters only beside a bias.
        backend: The kernels run on the CPU only.
    """

    def __init__(
        self,
        iterations: int = 2,
        *,
        readout: bool = False,
        count_scaling: CountScaling = "none",
        backend: Backend = "auto",
    ) -> None:
        super().__init__(RoutingSettings(iterations, count_scaling=count_scaling), backend)
        self._reads_out = readout

    def for_classes(self) -> Self:
        twin = copy.deepcopy(self)
        twin._reads_out = True
        return twin

    def build(self, in_caps: int | None, in_dim: int, out_caps: int, out_dim: int) -> None:
        if out_dim < 2:
            raise TorchcapsError(
                "inverted dot-product routing normalises each parent's components, which leaves "
                f"nothing of a single one. out_dim must be at least 2; got {out_dim}"
            )
        self._out_caps = out_caps
        self.norm = nn.LayerNorm(out_dim)
        self.readout = nn.Linear(out_dim, 1) if self._reads_out else None

    def reset_parameters(self) -> None:
        self.norm.reset_parameters()
        if self.readout is not None:  # The lengths start near 1 / (classes + 1).
            nn.init.normal_(self.readout.weight, std=1 / math.sqrt(self.readout.in_features))
            nn.init.constant_(self.readout.bias, -math.log(self._out_caps))

    def weight_std(self, in_caps: int, out_caps: int, out_dim: int, length: float) -> float:
        return _WEIGHT_STD

    def _route(self, votes: Votes, bias: Tensor | float, couplings: list[Tensor] | None) -> Tensor:
        query = None
        for _ in range(self.settings.iterations):
            total = votes.attend(query) + bias
            if couplings is not None:
                asked = torch.zeros_like(total) if query is None else query
                couplings.append(votes.shown(votes.coupling(asked)))
            gain, shift = self.norm.weight.to(total.dtype), self.norm.bias.to(total.dtype)
            parents = layer_norm(total, total.shape[2:], gain, shift, self.norm.eps)
            query = parents / math.sqrt(parents.shape[2])
        if self.readout is None:
            return parents
        logits = (parents * self.readout.weight).sum(-1, keepdim=True) + self.readout.bias
        return with_length(parents, logits.sigmoid())

    def extra_repr(self) -> str:
        return f"iterations={self.settings.iterations}, {super().extra_repr()}"
