"""Weighted sums of votes that are never stored, from which the later routings are built."""

import math

import torch
from torch import Tensor

from torchcaps.ops import routing
from torchcaps.ops.attention import fused, reference
from torchcaps.ops.backend import takes_kernel, widened
from torchcaps.ops.routing.reference import gated, with_vote_bias
from torchcaps.ops.routing.settings import RoutingSettings
from torchcaps.ops.routing.windows import Window


class Votes:
    """The votes of each window of (batch, *space, types, in_dim), whose shapes have been checked.

    Sums are (windows, out_caps, out_dim), in float32 or wider, and include the count scaling of
    `settings`. Masked children and padding are blanked, so they vote zero.

    Attributes:
        children: How many a window has, real or not.
    """

    def __init__(
        self,
        capsules: Tensor,
        weight: Tensor,
        window: Window,
        mask: Tensor | None,
        vote_bias: Tensor | None,
        settings: RoutingSettings,
        backend: str,
    ) -> None:
        self.children = math.prod(window.kernel_size) * capsules.shape[-2]
        windows = capsules.shape[0] * math.prod(window.output_size(capsules.shape[1:-2]))
        floats = windows * self.children * weight.shape[-3] * weight.shape[-2]
        fuses = takes_kernel(
            "routing",
            [capsules, weight, vote_bias],
            backend=backend,
            pays=lambda: routing.pays_on_cpu(floats, weight, capsules.shape[0]),
        )
        self._fused = fuses and floats > 0
        wide = widened(capsules, weight)
        capsules, weight = capsules.to(wide), weight.to(wide)
        if vote_bias is not None:
            capsules, weight = with_vote_bias(capsules, weight, vote_bias.to(wide))
        self._mask = window.padded_mask(capsules, mask)
        self._capsules, _ = gated(window.pad(capsules), self._mask, False, wide)
        self._weight, self._window = weight, window
        self._scale = routing.count_scale(self._capsules, self._mask, window, settings)

    def attend(self, query: Tensor | None = None) -> Tensor:
        """sum_i c_ij û_ij for c_ij = softmax_j(û_ij . query_j); without a query, uniform c."""
        return self._scaled(self._attend(self._weight, query))

    def weighted(self, coupling: Tensor) -> Tensor:
        """sum_i c_ij û_ij for couplings (children, out_caps) that all windows share."""
        coupling = coupling.to(self._weight.dtype)
        if self._weight.ndim == 3:
            return self._scaled(reference.pool(self._unfolded(), self._weight, coupling))
        gains = coupling * coupling.shape[1]
        return self._scaled(self._attend(self._weight * gains[..., None, None], None))

    def coupling(self, query: Tensor) -> Tensor:
        """The c of `attend`, as (windows, children, out_caps)."""
        return reference.couple(self._unfolded(), self._weight, query)

    def shown(self, coupling: Tensor) -> Tensor:
        """Couplings as a layer reports them: for every window, and zero for masked children."""
        real = torch.ones_like(self._capsules[..., 0]) if self._mask is None else self._mask
        return coupling * self._window.unfold(real)[..., None]

    def _attend(self, weight: Tensor, query: Tensor | None) -> Tensor:
        if query is None and weight.ndim == 3:  # Only each position's sum matters.
            summed = self._window.unfold(self._capsules.sum(-2, keepdim=True))
            return reference.attend(summed, weight, None)
        if self._fused:
            window = self._window
            return fused.attend(self._capsules, weight, query, window.kernel_size, window.stride)
        return reference.attend(self._unfolded(), weight, query)

    def _unfolded(self) -> Tensor:
        return self._window.unfold(self._capsules)

    def _scaled(self, total: Tensor) -> Tensor:
        return total if self._scale is None else total * self._scale[:, None, None]
