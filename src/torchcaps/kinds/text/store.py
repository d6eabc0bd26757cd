"""Texts as word ids, kept without padding."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from torchcaps.kinds.store import Store

# A scoring batch may hold this many tokens, padding included, per example of its nominal size.
TOKENS_PER_EXAMPLE = 32


class EncodedText(NamedTuple):
    """A text's ids, and whether there was more of it than the limit allows."""

    ids: Sequence[int]
    truncated: bool


@dataclass(frozen=True, eq=False)
class TextStore(Store):
    """Example i is `ids[starts[i] : starts[i] + lengths[i]]`."""

    ids: np.ndarray
    starts: np.ndarray
    lengths: np.ndarray
    truncated: np.ndarray

    @classmethod
    def of(cls, texts: Iterable[EncodedText]) -> Self:
        rows, truncated = [], []
        for text in texts:
            rows.append(np.array(text.ids, dtype=np.int32))
            truncated.append(text.truncated)
        lengths = np.array([len(row) for row in rows], dtype=np.int64)
        ids = np.concatenate([np.empty(0, dtype=np.int32), *rows])
        return cls(ids, lengths.cumsum() - lengths, lengths, np.array(truncated, dtype=bool))

    def __len__(self) -> int:
        return len(self.lengths)

    def cut_to(self, limit: int) -> Self:
        truncated = self.truncated | (self.lengths > limit)
        return replace(self, lengths=np.minimum(self.lengths, limit), truncated=truncated)

    def batch(self, indices: np.ndarray) -> Tensor:
        """Shape (batch, tokens), as wide as the longest text, with zeros on the right."""
        lengths = self.lengths[indices]
        offsets = np.arange(lengths.max(initial=0))
        real = offsets < lengths[:, None]
        padded = np.zeros(real.shape, dtype=np.int64)
        padded[real] = self.ids[(self.starts[indices, None] + offsets)[real]]
        return torch.from_numpy(padded)

    def sizes(self, indices: np.ndarray) -> np.ndarray:
        return self.lengths[indices]

    def was_truncated(self, indices: np.ndarray) -> np.ndarray:
        return self.truncated[indices]

    def arrange(self, indices: np.ndarray, batch_size: int) -> list[np.ndarray]:
        lengths = self.lengths[indices]
        order = np.argsort(-lengths, kind="stable")
        batches, start = [], 0
        while start < len(order):
            fitting = batch_size * TOKENS_PER_EXAMPLE // max(lengths[order[start]], 1)
            end = start + min(batch_size, max(fitting, 1))
            batches.append(order[start:end])
            start = end
        return batches
