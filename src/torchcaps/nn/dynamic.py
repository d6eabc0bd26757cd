"""Routing by agreement as a module."""

import math
from dataclasses import asdict
from typing import Any

from torch import Tensor

from torchcaps.nn.routing import Routing
from torchcaps.ops import routing
from torchcaps.ops.backend import Backend, check_backend
from torchcaps.ops.routing.checks import check_arguments, full_mask
from torchcaps.ops.routing.settings import COUNT_POWERS, CountScaling, Settings
from torchcaps.ops.routing.windows import WHOLE, Window

_CHILD_LENGTH = 0.5


class DynamicRouting(Routing):
    """Sabour, Frosst and Hinton's routing. See `torchcaps.functional.dynamic_routing`."""

    def __init__(
        self,
        iterations: int = 3,
        *,
        leaky: bool = False,
        amend: bool = False,
        squash_constant: float = 1.0,
        count_scaling: CountScaling = "none",
        backend: Backend = "auto",
    ) -> None:
        super().__init__()
        self.settings = Settings(iterations, leaky, amend, squash_constant, count_scaling)
        self.backend = check_backend(backend)

    def forward(
        self,
        capsules: Tensor,
        weight: Tensor,
        *,
        mask: Tensor | None = None,
        vote_bias: Tensor | None = None,
        bias: Tensor | None = None,
    ) -> Tensor:
        options = self._checked(capsules, weight, mask, vote_bias, bias)
        return routing.route(capsules, weight, self.settings, **options)

    def over_windows(
        self, capsules: Tensor, weight: Tensor, window: Window, mask: Tensor | None, **biases: Any
    ) -> Tensor:
        if type(self).forward is not DynamicRouting.forward:  # a subclass's own algorithm
            return super().over_windows(capsules, weight, window, mask, **biases)
        options = self._checked(capsules, weight, mask, **biases, window=window)
        return routing.route(capsules, weight, self.settings, window=window, **options)

    def couplings(
        self,
        capsules: Tensor,
        weight: Tensor,
        *,
        mask: Tensor | None = None,
        vote_bias: Tensor | None = None,
        bias: Tensor | None = None,
    ) -> list[Tensor]:
        options = self._checked(capsules, weight, mask, vote_bias, bias)
        return routing.couplings(capsules, weight, self.settings, **options)

    def weight_std(self, in_caps: int, out_caps: int, out_dim: int, length: float) -> float:
        """Solve, by bisection, for the deviation at which `_expected_length` is on target."""
        low, high = 1e-6, 1e6
        for _ in range(40):
            std = math.sqrt(low * high)
            if self._expected_length(std, in_caps, out_caps, out_dim) < length:
                low = std
            else:
                high = std
        return low

    def _expected_length(self, std: float, in_caps: int, out_caps: int, out_dim: int) -> float:
        """A parent's length for independent random votes, in the mean-field approximation.

        The first sum is a random walk. Later ones grow in two ways, both strong where there are
        many parents: couplings favour votes along the running sum, and they become uneven.
        """
        settings = self.settings
        vote = std * _CHILD_LENGTH  # the deviation of one component
        rivals = out_caps + settings.leaky
        coupling = (_CHILD_LENGTH if settings.amend else 1) / rivals
        coupling /= in_caps ** COUNT_POWERS[settings.count_scaling]
        walk = coupling * vote * math.sqrt(in_caps * out_dim)
        running = length = 0.0
        for _ in range(settings.iterations):
            spread = vote * running  # the deviation of the logits
            # Both effects end once each child gives everything to its best parent.
            tilt = min(spread * (1 - 1 / rivals), math.sqrt(2 * math.log(rivals)))
            unevenness = math.exp(min(spread**2, math.log(rivals))) - 1
            square = (walk + coupling * in_caps * vote * tilt) ** 2 + unevenness * walk**2
            length = square / (settings.squash_constant + square)
            running += length
        return length

    def _checked(
        self,
        capsules: Tensor,
        weight: Tensor,
        mask: Tensor | None,
        vote_bias: Tensor | None = None,
        bias: Tensor | None = None,
        window: Window = WHOLE,
    ) -> dict[str, Any]:
        check_arguments(capsules, weight, vote_bias, bias, window)
        mask = full_mask(mask, capsules)
        return {"mask": mask, "vote_bias": vote_bias, "bias": bias, "backend": self.backend}

    def extra_repr(self) -> str:
        return ", ".join(f"{name}={value!r}" for name, value in asdict(self.settings).items())
