"""How long parents are for independent random votes, and so how large weights should start."""

import math
from collections.abc import Callable

CHILD_LENGTH = 0.5


def expected_square(
    vote: float, query: float, coupling: float, in_caps: int, rivals: int, out_dim: int
) -> float:
    """|s|^2 for couplings softmax_j(û_ij . q_j), in the mean-field approximation.

    With uniform couplings the sum is a random walk. Others make it grow in two ways, both strong
    where there are many parents: they favour votes along the query, and they are uneven.

    Args:
        vote: The deviation of one component of a vote.
        query: The length of q.
        coupling: The mean coupling, with any factor on the sum.
        rivals: The parents that the softmax runs over.
    """
    walk = coupling * vote * math.sqrt(in_caps * out_dim)
    spread = vote * query  # the deviation of the logits
    # Both effects end once each child gives everything to its best parent.
    tilt = min(spread * (1 - 1 / rivals), math.sqrt(2 * math.log(rivals)))
    unevenness = math.exp(min(spread**2, math.log(rivals))) - 1
    return (walk + coupling * in_caps * vote * tilt) ** 2 + unevenness * walk**2


def solve_std(length_at: Callable[[float], float], length: float) -> float:
    """By bisection, the deviation of weights at which a rising `length_at(vote)` is `length`."""
    low, high = 1e-6, 1e6
    for _ in range(40):
        std = math.sqrt(low * high)
        if length_at(std * CHILD_LENGTH) < length:
            low = std
        else:
            high = std
    return low
