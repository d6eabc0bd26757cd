"""Reading the option `augment`: `none`, or a list of names with or without amounts."""

import math
from collections.abc import Mapping
from typing import Any

from torchcaps.errors import TorchcapsError, option

BELOW_ONE = math.nextafter(1, 0)
Amounts = Mapping[str, tuple[float, float, str]]
"""By name: the amount of the bare name and in its type, the largest, and what one must be."""


def parse_amounts(description: str, known: Amounts, inputs: str) -> dict[str, Any]:
    """The amounts by name. `inputs` is what messages call the things to vary.

    Example:
        >>> parse_amounts("shift, Scale=0.5", {"shift": (2, 9, ""), "scale": (0.1, 1, "")}, "")
        {'shift': 2, 'scale': 0.5}
    """
    amounts = {}
    parts = [part.strip() for part in description.lower().split(",")]
    for part in [] if parts == ["none"] else parts:
        name, has_amount, text = (piece.strip() for piece in part.partition("="))
        if name not in known:
            example = ",".join(f"{key}={known[key][0]:g}" for key in known)
            raise TorchcapsError(
                f"{option('augment')} cannot apply {name!r} to {inputs}. Give none, or a list such "
                f"as {example}."
            )
        bare, largest, expected = known[name]
        try:
            amount = float(text) if has_amount else bare
        except ValueError:
            amount = math.nan
        if not (0 <= amount <= largest and type(bare)(amount) == amount):
            raise TorchcapsError(f"{option('augment')} {name} must be {expected}; got {text!r}.")
        amounts[name] = type(bare)(amount)
    return amounts
