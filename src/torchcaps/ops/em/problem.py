"""What EM routing is given: capsules and parameters, its settings, and who sees whom."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

SIDE = 4  # A pose is SIDE by SIDE.
POSE = SIDE * SIDE
# Each parent also hears a vote of zero with this weight, so one without children stays finite.
PSEUDO_COUNT = 1e-4
# The logit of a parent that takes no part. With -inf, a child that has no other would get NaN.
ABSENT = -1e30


@dataclass(frozen=True)
class EMSettings:
    """The numbers of the algorithm. `inverse_temperature` is the last iteration's lambda."""

    iterations: int
    inverse_temperature: float
    variance_floor: float

    def schedule(self) -> list[float]:
        """Each iteration's lambda, in proportion to the authors' 1 - 0.95^t."""
        rises = [1 - 0.95 ** (step + 1) for step in range(self.iterations)]
        return [self.inverse_temperature * rise / rises[-1] for rise in rises]


class Operands(NamedTuple):
    """The tensors that have gradients.

    Attributes:
        poses: M, (batch, positions, types, 4, 4).
        activations: a_i, (batch, positions, types).
        weight: W, (matrices, out_caps, 4, 4). A window's child i uses `weight[i % matrices]`.
        beta_a: (out_caps,).
        beta_u: (out_caps,).
    """

    poses: Tensor
    activations: Tensor
    weight: Tensor
    beta_a: Tensor
    beta_u: Tensor


class Wiring(NamedTuple):
    """How children (batch, positions, types) meet parents (batch, windows, out_caps).

    A window's children are its offsets times the types, offset first. A dense layer has one
    position and one window.

    Attributes:
        places: (windows, offsets). The position at each offset of each window.
        slots: (positions, offsets). The reverse: where each position occurs in the flattened
            `places`, or `places.numel()` if no window has it at that offset.
        norm: (batch, windows). One over the data that a parent would get from even couplings and
            fully active children. Zero for a window that takes no part.
        prior: (matrices, out_caps). Logits of the first iteration's couplings.
        coordinates: (children, 2). Added to the top two entries of a vote's last column.
    """

    places: Tensor
    slots: Tensor
    norm: Tensor
    prior: Tensor
    coordinates: Tensor


def reverse(places: Tensor, positions: int) -> Tensor:
    """`Wiring.slots`. At one offset, no two windows have the same position."""
    count = places.numel()
    numbers = torch.arange(count, device=places.device).reshape(places.shape)
    return places.new_full((positions, places.shape[1]), count).scatter(0, places, numbers)
