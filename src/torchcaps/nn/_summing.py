"""What the routings share that are a few weighted sums of votes."""

from abc import abstractmethod
from typing import Any

import torch
from torch import Tensor

from torchcaps.nn.routing import Routing
from torchcaps.ops.attention import Votes
from torchcaps.ops.backend import Backend, check_backend, full_precision
from torchcaps.ops.routing.checks import check_arguments, full_mask
from torchcaps.ops.routing.settings import COUNT_POWERS, RoutingSettings
from torchcaps.ops.routing.windows import WHOLE, Window


class SummingRouting(Routing):
    """Checks arguments, and handles masks, windows and types. A subclass writes `_route`."""

    def __init__(self, settings: RoutingSettings, backend: Backend) -> None:
        super().__init__()
        self.settings, self.backend = settings, check_backend(backend)

    @abstractmethod
    def _route(self, votes: Votes, bias: Tensor | float, couplings: list[Tensor] | None) -> Tensor:
        """The parents. Each iteration's couplings are appended to `couplings`, if it is given."""

    def forward(
        self,
        capsules: Tensor,
        weight: Tensor,
        *,
        mask: Tensor | None = None,
        vote_bias: Tensor | None = None,
        bias: Tensor | None = None,
    ) -> Tensor:
        return self._run(capsules, weight, WHOLE, mask, None, vote_bias, bias)

    def over_windows(
        self, capsules: Tensor, weight: Tensor, window: Window, mask: Tensor | None, **biases: Any
    ) -> Tensor:
        if type(self).forward is not SummingRouting.forward:  # a subclass's own algorithm
            return super().over_windows(capsules, weight, window, mask, **biases)
        parents = self._run(capsules, weight, window, mask, None, **biases)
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
        found: list[Tensor] = []
        parents = self._run(capsules, weight, WHOLE, mask, found, vote_bias, bias)
        return [coupling.to(parents.dtype) for coupling in found]

    def _run(
        self,
        capsules: Tensor,
        weight: Tensor,
        window: Window,
        mask: Tensor | None,
        couplings: list[Tensor] | None,
        vote_bias: Tensor | None = None,
        bias: Tensor | None = None,
    ) -> Tensor:
        check_arguments(capsules, weight, vote_bias, bias, window)
        mask = full_mask(mask, capsules)
        with full_precision(capsules):
            votes = Votes(capsules, weight, window, mask, vote_bias, self.settings, self.backend)
            parents = self._route(votes, 0.0 if bias is None else bias, couplings)
        return parents.to(torch.promote_types(capsules.dtype, weight.dtype))

    def _count_scale(self, in_caps: int) -> float:
        return in_caps ** -COUNT_POWERS[self.settings.count_scaling]

    def extra_repr(self) -> str:
        return f"count_scaling={self.settings.count_scaling!r}"
