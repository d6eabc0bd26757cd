"""A linear vote of a text's n-grams for each class, which is solved for and not trained."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import embedding

from torchcaps.errors import TorchcapsError
from torchcaps.models.solving import solve_margins


class NgramVote(nn.Module):
    """TF-IDF weights times a matrix: the margins of a support vector machine for each class.

    An entry e of the input stands for the n-gram e % `ngrams`, occurring e // `ngrams` + 1 times.
    Negative entries are passed over. The first `word_ngrams` and the others are each scaled to
    length 1, so that a text's many n-grams of characters do not drown its words.
    """

    idf: Tensor

    def __init__(self, ngrams: int, word_ngrams: int, classes: int) -> None:
        super().__init__()
        if not 0 <= word_ngrams <= ngrams:
            raise TorchcapsError(f"word_ngram_count must be from 0 to {ngrams}; got {word_ngrams}")
        self.word_ngrams = word_ngrams
        self.weight = nn.Parameter(torch.zeros(ngrams, classes), requires_grad=False)
        self.bias = nn.Parameter(torch.zeros(classes), requires_grad=False)
        self.register_buffer("idf", torch.zeros(ngrams))

    def forward(self, entries: Tensor) -> Tensor:
        """(batch, entries) to margins (batch, classes)."""
        ngrams, weights = self._tfidf(entries)
        return (weights[:, None] @ embedding(ngrams, self.weight))[:, 0] + self.bias

    def _tfidf(self, entries: Tensor) -> tuple[Tensor, Tensor]:
        """Each entry's n-gram, and its weight (1 + log count) * idf, after scaling."""
        given = entries.clamp(min=0)
        ngrams, counts = given % len(self.idf), given // len(self.idf) + 1
        weights = (1 + counts.to(self.idf.dtype).log()) * self.idf[ngrams] * (entries >= 0)
        of_words = weights * (ngrams < self.word_ngrams)
        words, characters = (
            part / part.square().sum(1, keepdim=True).clamp(min=1e-12).sqrt()
            for part in (of_words, weights - of_words)
        )
        return ngrams, words + characters

    def fit(self, batches: Sequence[Tensor], present: np.ndarray, *, keep: bool) -> None:
        """Solve for the weights. See `Model.fit_directly`."""
        earlier = torch.cat([self.weight, self.bias[None]]).T.numpy(force=True) if keep else None
        matrix = self.fit_matrix(batches, keep=keep)
        solutions = torch.from_numpy(solve_margins(matrix, present, earlier, len(self.idf)))
        self.weight.copy_(solutions.T[:-1])
        self.bias.copy_(solutions.T[-1])

    def fit_matrix(self, batches: Sequence[Tensor], *, keep: bool) -> Any:
        """Set `idf` by these texts, and return their sparse TF-IDF matrix."""
        from scipy import sparse

        size, device = len(self.idf), self.idf.device
        texts = torch.cat([batch[batch >= 0] % size for batch in batches]).bincount(minlength=size)
        idf = ((1 + sum(map(len, batches))) / (1 + texts)).log() + 1
        self.idf.copy_(torch.where(texts > 0, idf, self.idf.cpu() * keep))
        parts = []
        for batch in batches:
            ngrams, weights = (one.cpu()[batch >= 0] for one in self._tfidf(batch.to(device)))
            ends = np.array([0, *(batch >= 0).sum(1).cumsum(0).tolist()], dtype=np.int32)
            stored = (weights.double().numpy(), ngrams.int().numpy(), ends)
            parts.append(sparse.csr_matrix(stored, shape=(len(batch), size)))
        return sparse.vstack(parts, format="csr")
