"""A linear vote of a text's n-grams for each class, which is solved for and not trained."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import embedding

from torchcaps.errors import TorchcapsError

# On held-out training rows, a share of a third gained half a point with 2 to 8 classes. With 77 it
# lost as much, and doubled the time.
_BAYES_SHARE = 1 / 3
_BAYES_CLASSES = 20
_NUMBER_SHARE = 0.8  # The routed votes bring the rest of a predicted number.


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
        from scipy import sparse

        size, device = len(self.idf), self.idf.device
        texts = torch.cat([batch[batch >= 0] % size for batch in batches]).bincount(minlength=size)
        idf = ((1 + len(present)) / (1 + texts)).log() + 1
        self.idf.copy_(torch.where(texts > 0, idf, self.idf.cpu() * keep))
        parts = []
        for batch in batches:
            ngrams, weights = (one.cpu()[batch >= 0] for one in self._tfidf(batch.to(device)))
            ends = np.array([0, *(batch >= 0).sum(1).cumsum(0).tolist()], dtype=np.int32)
            stored = (weights.double().numpy(), ngrams.int().numpy(), ends)
            parts.append(sparse.csr_matrix(stored, shape=(len(batch), size)))
        matrix = sparse.vstack(parts, format="csr")
        if present.dtype != bool:
            self._fit_numbers(matrix, present[:, 1])
            return
        solutions = torch.cat([self.weight, self.bias[None]]).T.numpy(force=True)
        for solution, wanted in zip(solutions, present.T, strict=True):
            if wanted.all() or not wanted.any():
                if not (keep and solution.any()):
                    solution[:-1], solution[-1] = 0, 1 if wanted.any() else -1
                continue
            earlier = solution if keep else None
            found = _solve(matrix, wanted, np.ones(size), earlier)
            if len(solutions) <= _BAYES_CLASSES:
                scaled = _solve(matrix, wanted, _bayes_scales(matrix, wanted), earlier)
                found += _BAYES_SHARE * (scaled - found)
            solution[:] = found
        self.weight.copy_(torch.from_numpy(solutions.T[:-1]))
        self.bias.copy_(torch.from_numpy(solutions.T[-1]))

    def _fit_numbers(self, matrix: Any, higher: np.ndarray) -> None:
        """Ridge regression, to margins at which the second of two scores is `higher`."""
        from sklearn.linear_model import Ridge

        ridge = Ridge(random_state=0).fit(matrix, _NUMBER_SHARE * np.arctanh(2 * higher - 1))
        self.weight.copy_(torch.from_numpy(np.outer(ridge.coef_, (-1, 1))))
        self.bias.copy_(torch.from_numpy(ridge.intercept_ * np.array([-1, 1])))


def _solve(
    matrix: Any, wanted: np.ndarray, scales: np.ndarray, earlier: np.ndarray | None
) -> np.ndarray:
    """One class's weights and then its bias, found with the matrix's columns scaled.

    The margins of an `earlier` solution are one more column, so it counts as far as it still holds.
    """
    from scipy import sparse
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.svm import LinearSVC

    columns = matrix if (scales == 1).all() else matrix @ sparse.diags(scales)
    if earlier is not None:
        margins = matrix @ earlier[:-1] + earlier[-1]
        columns = sparse.hstack([columns, sparse.csr_matrix(margins[:, None])], format="csr")
    machine = LinearSVC(class_weight="balanced", dual=True, tol=0.03, random_state=0)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        weights = machine.fit(columns, wanted).coef_[0]
    found = np.append(weights[: len(scales)] * scales, machine.intercept_)
    return found if earlier is None else found + weights[-1] * earlier


def _bayes_scales(matrix: Any, wanted: np.ndarray) -> np.ndarray:
    """How far each n-gram's log-odds lie from even, after Wang and Manning (2012).

    The counts are smoothed in proportion to the class's share, and the matrix keeps its norm.
    """
    size = matrix.shape[1]
    inside, outside = (np.bincount(matrix[m].indices, minlength=size) for m in (wanted, ~wanted))
    share = (inside.sum() + 1) / (matrix.nnz + 2)
    scales = np.abs(np.log((inside / share + 2) / (outside / (1 - share) + 2)))
    squares = np.bincount(matrix.indices, matrix.data**2, size)
    return scales * np.sqrt(squares.sum() / max(squares @ scales**2, 1e-12))
