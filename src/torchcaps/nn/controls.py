"""Couplings that ignore the votes: the controls of Paik, Kwak and Kim (2019)."""

import math

import torch
from torch import Tensor

from torchcaps.nn._scale import expected_square, solve_std
from torchcaps.nn._summing import SummingRouting
from torchcaps.nn.dynamic import DynamicRouting
from torchcaps.ops.attention import Votes
from torchcaps.ops.backend import Backend
from torchcaps.ops.routing.settings import CountScaling, RoutingSettings
from torchcaps.ops.squash import Squash, squash

# Shared weights take any number of children, so the kept couplings repeat. A prime keeps them
# from lining up with capsule types.
_KEPT_CHILDREN = 251
# At 1, the noise alone kept a small text model from learning, which makes a poor control.
_DEVIATION = 0.5


class UniformRouting(DynamicRouting):
    """c_ij = 1 / out_caps and v_j = squash(sum_i c_ij û_ij): dynamic routing's first iteration.

    The arguments are those of `DynamicRouting`.
    """

    def __init__(
        self,
        *,
        leaky: bool = False,
        amend: bool = False,
        squash_constant: float = 1.0,
        count_scaling: CountScaling = "none",
        squash: Squash | None = None,
        backend: Backend = "auto",
    ) -> None:
        super().__init__(
            1,
            leaky=leaky,
            amend=amend,
            squash_constant=squash_constant,
            count_scaling=count_scaling,
            squash=squash,
            backend=backend,
        )


class RandomRouting(SummingRouting):
    """c_ij = softmax_j(z_ij / 2) for standard normal z, and v_j = squash(sum_i c_ij û_ij).

    Each training call draws z anew, once for its whole batch. In evaluation mode z is `logits`,
    which is drawn once and saved with the weights, so that predictions repeat. The arguments are
    those of `torchcaps.functional.dynamic_routing`.
    """

    logits: Tensor

    def __init__(
        self,
        *,
        squash_constant: float = 1.0,
        count_scaling: CountScaling = "none",
        backend: Backend = "auto",
    ) -> None:
        settings = RoutingSettings(1, squash_constant=squash_constant, count_scaling=count_scaling)
        super().__init__(settings, backend)

    def build(self, in_caps: int | None, in_dim: int, out_caps: int, out_dim: int) -> None:
        self.register_buffer("logits", torch.empty(in_caps or _KEPT_CHILDREN, out_caps))

    def reset_parameters(self) -> None:
        self.logits.normal_()

    def weight_std(self, in_caps: int, out_caps: int, out_dim: int, length: float) -> float:
        # The mean of (out_caps c)^2: 1 for one parent, and that of a log-normal for many.
        many = math.exp(_DEVIATION**2)
        uneven = many * out_caps / (out_caps + many - 1)
        coupling = self._count_scale(in_caps) * math.sqrt(uneven) / out_caps

        def length_at(vote: float) -> float:
            square = expected_square(vote, 0.0, coupling, in_caps, out_caps, out_dim)
            return square / (self.settings.squash_constant + square)

        return solve_std(length_at, length)

    def _route(self, votes: Votes, bias: Tensor | float, couplings: list[Tensor] | None) -> Tensor:
        children = torch.arange(votes.children, device=self.logits.device)
        logits = self.logits[children % self.logits.shape[0]]
        coupling = (_DEVIATION * (torch.randn_like(logits) if self.training else logits)).softmax(1)
        if couplings is not None:
            couplings.append(votes.shown(coupling))
        return squash(votes.weighted(coupling) + bias, -1, self.settings.squash_constant)
