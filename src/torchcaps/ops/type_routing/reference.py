"""Routing among the types at each position, in plain PyTorch. This defines the right answer.

LaLonde and Bagci (2018). Nguyen, Hua and Le (2021) take the agreement as a cosine.
"""

import torch
from torch import Tensor
from torch.nn.functional import pad

from torchcaps.ops.squash import Squash
from torchcaps.ops.squash import reference as squashes

EPSILON = 1e-12  # under the root of a length that divides


def route(
    votes: Tensor,
    vote_bias: Tensor | None,
    bias: Tensor | None,
    iterations: int,
    leaky: bool,
    cosine: bool,
    scale: float,
    squash_constant: float,
    squash: Squash | None = None,
) -> tuple[Tensor, list[Tensor]]:
    """Route (batch, in_types, positions, out_types, dim) to (batch, positions, out_types, dim).

    `vote_bias` is (in_types, out_types, dim). Also returns each iteration's couplings, as
    (batch, in_types, positions, out_types).
    """
    votes = votes if vote_bias is None else votes + vote_bias[:, None]
    compared = _unit(votes) if cosine and iterations > 1 else votes
    logits, couplings = torch.zeros_like(votes[..., 0]), []
    for iteration in range(iterations):
        couplings.append(pad(logits, (0, 1)).softmax(-1)[..., :-1] if leaky else logits.softmax(-1))
        total = (couplings[-1][..., None] * votes).sum(1) * scale
        total = total if bias is None else total + bias
        if squash is None:
            parents = squashes.squash(total, constant=squash_constant)
        else:
            parents = squashes.own_squash(squash, total)
        if iteration + 1 < iterations:
            logits = logits + (compared * (_unit(total) if cosine else parents)[:, None]).sum(-1)
    return parents, couplings


def _unit(vectors: Tensor) -> Tensor:
    return vectors * (vectors.square().sum(-1, keepdim=True) + EPSILON).rsqrt()
