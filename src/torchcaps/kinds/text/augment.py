"""Word dropout."""

import math
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from torchcaps.errors import TorchcapsError, option
from torchcaps.kinds.preprocessing import uniform
from torchcaps.kinds.text.vocabulary import PADDING, UNKNOWN


@dataclass(frozen=True)
class WordDropout:
    """Turns each token into the unknown word with probability `rate`."""

    rate: float = 0.1

    @classmethod
    def parse(cls, description: str) -> Self:
        """Read `none`, `dropout` or `dropout=0.2`."""
        name, has_amount, text = (part.strip() for part in description.lower().partition("="))
        if name == "none" and not has_amount:
            return cls(0.0)
        if name != "dropout":
            raise TorchcapsError(
                f"{option('augment')} does not know {name!r} for text. Give none, or dropout=0.1."
            )
        try:
            rate = float(text) if has_amount else cls.rate
        except ValueError:
            rate = math.nan
        if not 0 <= rate < 1:
            raise TorchcapsError(
                f"{option('augment')} dropout must be at least 0 and below 1; got {text!r}."
            )
        return cls(rate)

    def __call__(self, ids: Tensor, generator: torch.Generator) -> Tensor:
        dropped = uniform(ids.shape, generator, ids) < self.rate
        return ids.masked_fill(dropped & (ids != PADDING), UNKNOWN)
