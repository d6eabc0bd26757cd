"""Routing by agreement among the few parents that its first iteration favours."""

import torch
from torch import Tensor

from torchcaps.errors import TorchcapsError
from torchcaps.nn.dynamic import DynamicRouting
from torchcaps.nn.routing import Routing
from torchcaps.ops import type_routing
from torchcaps.ops.backend import Backend, full_precision, widened
from torchcaps.ops.routing import reference
from torchcaps.ops.routing.checks import check_arguments, full_mask
from torchcaps.ops.short_list import votes_for
from torchcaps.ops.sizes import check_positive
from torchcaps.ops.squash import squash


class ShortListRouting(Routing):
    """Dynamic routing for many parents, at little more than the cost of one matrix product.

    Every parent first gets the sum of its votes, each at a coupling of 1 / `candidates`. The
    longest `candidates` of an example then go through dynamic routing as if there were no others,
    and the rest stay as they are. With no more parents than that, it is `DynamicRouting`.

    Args:
        candidates: The parents that each example routes among.
        iterations: Of the dynamic routing.
        backend: As for `torchcaps.functional.dynamic_routing`.
    """

    def __init__(
        self, candidates: int = 8, iterations: int = 3, *, backend: Backend = "auto"
    ) -> None:
        super().__init__()
        check_positive(candidates=candidates)
        self.candidates, self.among = candidates, DynamicRouting(iterations, backend=backend)

    def weight_std(self, in_caps: int, out_caps: int, out_dim: int, length: float) -> float:
        return self.among.weight_std(in_caps, min(out_caps, self.candidates), out_dim, length)

    def forward(
        self,
        capsules: Tensor,
        weight: Tensor,
        *,
        mask: Tensor | None = None,
        vote_bias: Tensor | None = None,
        bias: Tensor | None = None,
    ) -> Tensor:
        totals, chosen, votes = self._listed(capsules, weight, mask, vote_bias, bias)
        routed = type_routing.route(votes, None, self.among.settings, backend=self.among.backend)[0]
        parents = squash(totals).scatter(1, chosen[..., None].expand_as(routed), routed)
        return parents.to(torch.promote_types(capsules.dtype, weight.dtype))

    def couplings(
        self,
        capsules: Tensor,
        weight: Tensor,
        *,
        mask: Tensor | None = None,
        vote_bias: Tensor | None = None,
        bias: Tensor | None = None,
    ) -> list[Tensor]:
        """Parents that are not on an example's list have couplings of 0."""
        totals, chosen, votes = self._listed(capsules, weight, mask, vote_bias, bias)
        none = totals.new_zeros(*capsules.shape[:2], totals.shape[1])
        real = full_mask(mask, capsules)
        found = []
        for coupling in type_routing.couplings(votes, None, self.among.settings):
            own = coupling[0].transpose(0, 1)
            own = own if real is None else own * real[..., None]
            found.append(none.scatter(2, chosen[:, None].expand_as(own), own))
        return found

    def _listed(
        self,
        capsules: Tensor,
        weight: Tensor,
        mask: Tensor | None,
        vote_bias: Tensor | None,
        bias: Tensor | None,
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The first sums, the lists, and their votes with the examples as positions."""
        if vote_bias is not None or bias is not None:
            raise TorchcapsError("ShortListRouting takes neither bias nor vote_bias")
        check_arguments(capsules, weight, None, None)
        wide, count = widened(capsules, weight), min(self.candidates, weight.shape[-3])
        capsules = reference.gated(capsules, full_mask(mask, capsules), False, wide)[0].to(wide)
        with full_precision(capsules):
            pattern = "bid,ijed->bje" if weight.ndim == 4 else "bid,jed->bje"
            totals = torch.einsum(pattern, capsules / count, weight.to(wide))
            chosen = torch.linalg.vector_norm(totals.detach(), dim=-1).topk(count).indices
            votes = votes_for(capsules, weight.to(wide), chosen, self.among.backend)
        return totals, chosen, votes[None]

    def extra_repr(self) -> str:
        return f"candidates={self.candidates}"
