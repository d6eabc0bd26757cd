"""Self-attention routing: Mazzia, Salvetti and Chiaberge (2021), "Efficient-CapsNet"."""

import math

import torch
from torch import Tensor, nn

from torchcaps.errors import TorchcapsError
from torchcaps.nn._scale import expected_square, solve_std
from torchcaps.nn._summing import SummingRouting
from torchcaps.ops.attention import Votes
from torchcaps.ops.backend import Backend
from torchcaps.ops.routing.settings import CountScaling, RoutingSettings
from torchcaps.ops.squash.reference import exponential_squash


class SelfAttentionRouting(SummingRouting):
    """One pass, in which a vote counts by its agreement with all votes for the same parent.

    c_ij = softmax_j(û_ij . sum_k û_kj / sqrt(out_dim)) + B_ij and v_j = g(sum_i c_ij û_ij), with
    g(s) = (1 - exp(-|s|)) s / |s|. The sum over k is taken first, so the cost is linear in the
    number of children, where the paper's attention matrix makes it quadratic.

    Args:
        count_scaling: Of both sums. See `torchcaps.functional.dynamic_routing`.
        backend: The kernels run on the CPU only.

    Attributes:
        prior: B, learned from zero: (in_caps, out_caps), or (out_caps,) with shared weights. It
            may make a coupling negative.
    """

    prior: Tensor

    def __init__(self, *, count_scaling: CountScaling = "none", backend: Backend = "auto") -> None:
        super().__init__(RoutingSettings(1, count_scaling=count_scaling), backend)

    def build(self, in_caps: int | None, in_dim: int, out_caps: int, out_dim: int) -> None:
        if in_caps == 1:
            raise TorchcapsError(
                "self-attention routing compares the children's votes, so it needs at least two "
                "children; this layer has one. Use uniform routing."
            )
        self.prior = nn.Parameter(torch.zeros(out_caps if in_caps is None else (in_caps, out_caps)))

    def reset_parameters(self) -> None:
        nn.init.zeros_(self.prior)

    def weight_std(self, in_caps: int, out_caps: int, out_dim: int, length: float) -> float:
        scale = self._count_scale(in_caps)

        def length_at(vote: float) -> float:
            query = scale * vote * math.sqrt(in_caps)
            square = expected_square(vote, query, scale / out_caps, in_caps, out_caps, out_dim)
            return -math.expm1(-math.sqrt(square))

        return solve_std(length_at, length)

    def _route(self, votes: Votes, bias: Tensor | float, couplings: list[Tensor] | None) -> Tensor:
        uniform = votes.attend()
        summed = uniform * uniform.shape[1]
        query = summed / math.sqrt(summed.shape[2])
        shared = self.prior.ndim == 1
        favoured = summed * self.prior[:, None] if shared else votes.weighted(self.prior)
        if couplings is not None:
            couplings.append(votes.shown(votes.coupling(query) + self.prior))
        return exponential_squash(votes.attend(query) + favoured + bias)
