"""Routing by agreement as a module."""

from collections.abc import Callable
from dataclasses import asdict
from typing import Any

from torch import Tensor

from torchcaps.nn._scale import CHILD_LENGTH, expected_square, solve_std
from torchcaps.nn.routing import Routing
from torchcaps.ops import routing
from torchcaps.ops.backend import Backend, check_backend
from torchcaps.ops.routing.settings import COUNT_POWERS, CountScaling, RoutingSettings
from torchcaps.ops.routing.windows import Window
from torchcaps.ops.squash import Squash, check_own_squash


class DynamicRouting(Routing):
    """Sabour, Frosst and Hinton's routing. See `torchcaps.functional.dynamic_routing`.

    Args:
        squash: A function or module that takes the place of the paper's, on (..., out_dim). The
            kernels cannot run it, so the votes are stored.
    """

    def __init__(
        self,
        iterations: int = 3,
        *,
        leaky: bool = False,
        amend: bool = False,
        squash_constant: float = 1.0,
        count_scaling: CountScaling = "none",
        squash: Squash | None = None,
        backend: Backend = "auto",
    ) -> None:
        super().__init__()
        self.settings = RoutingSettings(iterations, leaky, amend, squash_constant, count_scaling)
        self.squash = check_own_squash(squash, squash_constant)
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
        return self._call(
            routing.route, capsules, weight, mask=mask, vote_bias=vote_bias, bias=bias
        )

    def over_windows(
        self, capsules: Tensor, weight: Tensor, window: Window, mask: Tensor | None, **biases: Any
    ) -> Tensor:
        if type(self).forward is not DynamicRouting.forward:  # a subclass's own algorithm
            return super().over_windows(capsules, weight, window, mask, **biases)
        return self._call(routing.route, capsules, weight, window=window, mask=mask, **biases)

    def couplings(
        self,
        capsules: Tensor,
        weight: Tensor,
        *,
        mask: Tensor | None = None,
        vote_bias: Tensor | None = None,
        bias: Tensor | None = None,
    ) -> list[Tensor]:
        return self._call(
            routing.couplings, capsules, weight, mask=mask, vote_bias=vote_bias, bias=bias
        )

    def weight_std(self, in_caps: int, out_caps: int, out_dim: int, length: float) -> float:
        settings = self.settings
        rivals = out_caps + settings.leaky
        coupling = (CHILD_LENGTH if settings.amend else 1) / rivals
        coupling /= in_caps ** COUNT_POWERS[settings.count_scaling]

        def length_at(vote: float) -> float:
            running = parent = 0.0
            for _ in range(settings.iterations):
                square = expected_square(vote, running, coupling, in_caps, rivals, out_dim)
                parent = square / (settings.squash_constant + square)
                running += parent
            return parent

        return solve_std(length_at, length)

    def _call(self, run: Callable[..., Any], capsules: Tensor, weight: Tensor, **given: Any) -> Any:
        return run(
            capsules, weight, self.settings, squash=self.squash, backend=self.backend, **given
        )

    def extra_repr(self) -> str:
        return ", ".join(f"{name}={value!r}" for name, value in asdict(self.settings).items())
