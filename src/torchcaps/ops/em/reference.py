"""EM routing in plain PyTorch: Hinton, Sabour and Frosst (2018), Procedure 1.

This defines the answer. Child i votes V_ij = M_i W_ij, and then, from even couplings R:

    M-step   r_ij = R_ij a_i,  N_j = sum_i r_ij
             mu_j and sigma_j^2 are the mean and variance of the votes, weighted by r_ij
             a_j = sigmoid(lambda (beta_a - N_j / E_j * sum_h (beta_u + ln sigma_jh)))
    E-step   R_ij = a_j p_j(V_ij) / sum_k a_k p_k(V_ik), for the Gaussian densities p

where k runs over all parents that see i, at any position. It departs from the paper thus:

- N_j is divided by E_j, its value under even couplings with every a_i = 1. N_j itself is ten times
  larger in a class layer than in a convolution and grows with the image, so no one lambda suits.
- A floor is added to the variance. A parent that is left with one child would have none, and so an
  infinite density.
- The mean and variance include a vote of zero with a tiny weight, in place of 0 / 0.
"""

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid, pad

from torchcaps.ops.em.problem import ABSENT, PSEUDO_COUNT, SIDE, EMSettings, Operands, Wiring


def route(
    operands: Operands, wiring: Wiring, settings: EMSettings
) -> tuple[Tensor, Tensor, list[Tensor]]:
    """Route children to parents.

    Returns:
        The parents' poses (batch, windows, out_caps, 16), their activations, and each iteration's
        couplings (batch, windows, children, out_caps).
    """
    poses, activations, weight, beta_a, beta_u = operands
    votes = _votes(_windows(poses, wiring), weight, wiring.coordinates)
    active = _windows(activations, wiring)[..., None]  # (batch, windows, children, 1)
    norm = wiring.norm[..., None]  # (batch, windows, 1)
    absent = torch.zeros_like(norm).masked_fill(norm == 0, ABSENT)
    logits = absent[..., None] + wiring.prior.repeat(votes.shape[2] // weight.shape[0], 1)
    couplings = []
    for step, inverse_temperature in enumerate(settings.schedule()):
        couplings.append(_normalise(logits, wiring))
        shares = (couplings[-1] * active)[..., None]
        data = shares.sum(2)  # (batch, windows, out_caps, 1)
        mean = (shares * votes).sum(2) / (data + PSEUDO_COUNT)
        squares = (votes - mean[:, :, None]).square()
        scatter = (shares * squares).sum(2) + PSEUDO_COUNT * mean.square()
        variance = scatter / (data + PSEUDO_COUNT) + settings.variance_floor
        log_sigma = variance.log() / 2
        cost = (beta_u[:, None] + log_sigma).sum(-1) * data[..., 0] * norm
        evidence = inverse_temperature * (beta_a - cost)  # (batch, windows, out_caps)
        if step + 1 < settings.iterations:
            peak = logsigmoid(evidence) - log_sigma.sum(-1) + absent
            logits = peak[:, :, None] - (squares * (0.5 / variance)[:, :, None]).sum(-1)
    return mean, evidence.sigmoid(), couplings


def _windows(children: Tensor, wiring: Wiring) -> Tensor:
    """From (batch, positions, types, ...) to (batch, windows, children, ...)."""
    picked = children.index_select(1, wiring.places.flatten())
    return picked.unflatten(1, wiring.places.shape).flatten(2, 3)


def _votes(poses: Tensor, weight: Tensor, coordinates: Tensor) -> Tensor:
    """V_ij as (batch, windows, children, out_caps, 16)."""
    weight = weight.repeat(poses.shape[2] // weight.shape[0], 1, 1, 1)
    votes = torch.einsum("bwirk,ijkc->bwijrc", poses, weight)
    shift = pad(coordinates[:, None, :, None], (SIDE - 1, 0, 0, SIDE - 2))  # (children, 1, 4, 4)
    return votes.flatten(-2) + shift.flatten(-2)


def _normalise(logits: Tensor, wiring: Wiring) -> Tensor:
    """A softmax over all the parents of each child, in whichever window."""
    offsets = wiring.places.shape[1]

    def by_position(values: Tensor, missing: float) -> Tensor:
        """From (batch, windows, children) to (batch, positions, offsets, types)."""
        flat = values.unflatten(2, (offsets, values.shape[2] // offsets)).flatten(1, 2)
        picked = pad(flat, (0, 0, 0, 1), value=missing).index_select(1, wiring.slots.flatten())
        return picked.unflatten(1, wiring.slots.shape)

    top = by_position(logits.detach().amax(-1), 2 * ABSENT).amax(2)
    shares = (logits - _windows(top, wiring)[..., None]).exp()
    total = by_position(shares.sum(-1), 0.0).sum(2)
    return shares / _windows(total, wiring)[..., None]
