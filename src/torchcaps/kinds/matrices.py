"""Inputs as a matrix with a row for each example, on which a linear model can be fitted."""

from typing import Any

import numpy as np
from torch.nn.functional import adaptive_avg_pool2d, adaptive_avg_pool3d

from torchcaps.data import Dataset
from torchcaps.kinds.store import Store

MOST_SPELLED = 2_000_000  # characters, whose n-grams take some ten seconds
_LARGEST_SIDE, _VOLUME_SIDE = 32, 12
_BATCH_VALUES = 2**20


def tfidf(data: Dataset, *, characters: bool | None = None) -> Any:
    """A vectoriser of word 1- and 2-grams and, unless the texts are many, of characters."""
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.pipeline import make_union

    parts = [TfidfVectorizer(ngram_range=(1, 2), token_pattern=r"\w+|[^\w\s]", sublinear_tf=True)]
    if sum(map(len, data.inputs)) <= MOST_SPELLED if characters is None else characters:
        parts += [
            TfidfVectorizer(analyzer="char_wb", ngram_range=(1, 5), min_df=2, sublinear_tf=True)
        ]
    return make_union(*parts)


def flat_inputs(store: Store, rows: np.ndarray | None = None) -> np.ndarray:
    """Inputs of one shape as a matrix, with large images and volumes averaged down."""

    def values(part: np.ndarray) -> np.ndarray:
        batch = store.batch(part).float()
        if batch.ndim == 4 and min(batch.shape[2:]) > _LARGEST_SIDE:
            batch = adaptive_avg_pool2d(batch, _LARGEST_SIDE)
        if batch.ndim == 5:
            sides: Any = [min(side, _VOLUME_SIDE) for side in batch.shape[2:]]
            batch = adaptive_avg_pool3d(batch, sides)
        return batch.flatten(1).numpy()

    rows = np.arange(len(store)) if rows is None else rows
    count = max(1, _BATCH_VALUES // store.batch(rows[:1]).numel())
    return np.concatenate([values(rows[at : at + count]) for at in range(0, len(rows), count)])
