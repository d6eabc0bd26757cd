"""Dynamic routing in plain PyTorch. This defines the right answer.

Sabour, Frosst and Hinton (2017), Procedure 1, with the leak and the amendment of Zhao et al.
(2018). Nothing is detached: gradients flow through every iteration.
"""

import torch
from torch import Tensor
from torch.nn.functional import pad

from torchcaps.ops.routing.settings import COUNT_POWERS, RoutingSettings
from torchcaps.ops.squash import Squash
from torchcaps.ops.squash import reference as squashes


def gated(
    capsules: Tensor, mask: Tensor | None, amend: bool, dtype: torch.dtype
) -> tuple[Tensor, Tensor | None]:
    """Blank the masked children, and find the factor on each child's couplings.

    The factor, called the gate, is 0 for a masked child and otherwise 1, or the child's length
    when amending. It has type `dtype`, and is None where it would be all ones.
    """
    if mask is not None:
        capsules = torch.where(mask[..., None], capsules, 0)  # a product would let NaN through
    if amend:
        return capsules, torch.linalg.vector_norm(capsules, dim=-1, dtype=dtype)
    return capsules, None if mask is None else mask.to(dtype)


def with_vote_bias(capsules: Tensor, weight: Tensor, vote_bias: Tensor) -> tuple[Tensor, Tensor]:
    """Capsules and weight whose votes include the bias: W u + b is [W b] [u 1]."""
    return pad(capsules, (0, 1), value=1.0), torch.cat([weight, vote_bias[..., None]], -1)


def count_scale(counts: Tensor, settings: RoutingSettings) -> Tensor:
    """The factor on each example's summed votes, from its number of real children."""
    return counts.clamp(min=1) ** -COUNT_POWERS[settings.count_scaling]


def couple(logits: Tensor, gate: Tensor | None, leaky: bool) -> Tensor:
    """The couplings c from the logits b, both (batch, out_caps, in_caps): a softmax over parents.

    The leak is one more parent, whose logit stays zero.
    """
    coupling = pad(logits, (0, 0, 0, 1)).softmax(1)[:, :-1] if leaky else logits.softmax(1)
    return coupling if gate is None else coupling * gate[:, None]


def route(
    capsules: Tensor,
    weight: Tensor,
    settings: RoutingSettings,
    gate: Tensor | None = None,
    scale: Tensor | None = None,
    vote_bias: Tensor | None = None,
    bias: Tensor | None = None,
    squash: Squash | None = None,
) -> tuple[Tensor, list[Tensor]]:
    """Route (batch, in_caps, in_dim) to (batch, out_caps, out_dim).

    Args:
        capsules: The children, the paper's u.
        weight: The paper's W: (in_caps, out_caps, out_dim, in_dim), or shared without in_caps.
        settings: Iterations, leak and squash constant. The rest arrives as `gate` and `scale`.
        gate: (batch, in_caps), from `gated`.
        scale: (batch,), from `count_scale`.
        vote_bias: Added to the votes. The shape of `weight` without in_dim.
        bias: (out_caps, out_dim), added before each squash.
        squash: Takes the place of the paper's.

    Returns:
        The parents, the paper's v, and each iteration's c as (batch, in_caps, out_caps).
    """
    pattern = "bid,ijed->bjie" if weight.ndim == 4 else "bid,jed->bjie"
    votes = torch.einsum(pattern, capsules, weight)  # (batch, out_caps, in_caps, out_dim)
    if vote_bias is not None:
        votes = votes + (vote_bias.transpose(0, 1) if weight.ndim == 4 else vote_bias[:, None])
    logits = torch.zeros_like(votes[..., 0])
    couplings = []
    for iteration in range(settings.iterations):
        coupling = couple(logits, gate, settings.leaky)
        couplings.append(coupling.transpose(1, 2))
        total = torch.einsum("bji,bjie->bje", coupling, votes)
        if scale is not None:
            total = total * scale[:, None, None]
        if bias is not None:
            total = total + bias
        if squash is None:
            parents = squashes.squash(total, constant=settings.squash_constant)
        else:
            parents = squashes.own_squash(squash, total)
        if iteration + 1 < settings.iterations:
            logits = logits + torch.einsum("bje,bjie->bji", parents, votes)
    return parents, couplings
