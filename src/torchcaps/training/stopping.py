"""Ending a run that has stopped learning. The history alone decides, so a resumed run agrees."""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import NamedTuple

# A loss that falls by less than this share of the first epoch's counts as flat.
_FLAT = 0.01


class Stall(NamedTuple):
    """After the epoch `noticed`, the rest of the schedule is run through by the epoch `last`."""

    noticed: int
    last: int


def find_stall(history: Sequence[Mapping[str, float]], criterion: str, epochs: int) -> Stall | None:
    """The first epoch after which both validation and the training loss had long been flat.

    Validation alone would not do: on few examples it is flat by chance, and at a high learning rate
    it hides what annealing will bring.

    Example:
        >>> find_stall([{"train_loss": 1.0, "val_f1": 0.5}] * 12, "f1", epochs=40)
        Stall(noticed=10, last=13)
    """
    patience = max(3, epochs // 8)
    annealing = (patience + 1) // 2
    merits = [row.get(f"val_{criterion}", 0) for row in history]
    losses = [row.get("train_loss", 0) for row in history]
    for epoch in range(2 * patience, min(len(history) + 1, epochs - annealing)):
        start = epoch - patience
        fallen = fmean(losses[start - patience : start]) - fmean(losses[start:epoch])
        if fallen < _FLAT * losses[0] and max(merits[start:epoch]) <= max(merits[:start]):
            return Stall(epoch, epoch + annealing)
    return None
