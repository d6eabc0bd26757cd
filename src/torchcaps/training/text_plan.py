"""Fitting the vocabulary to the data, and a text model's arguments to both."""

import logging
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from torchcaps.data import Dataset, TextPreprocessing
from torchcaps.data.tables.limits import MAX_ROW_CHARACTERS
from torchcaps.data.text.preprocessing import MAX_LENGTH
from torchcaps.data.text.vocabulary import RESERVED, build_vocabulary, build_with_vectors
from torchcaps.errors import TorchcapsError, TorchcapsWarning
from torchcaps.models import resolve_arguments, text_arguments
from torchcaps.training.fitted import Fitted
from torchcaps.training.options import TrainOptions

logger = logging.getLogger("torchcaps")


def fit_texts(
    dataset: Dataset, train: np.ndarray, name: str, arguments: dict[str, Any], options: TrainOptions
) -> Fitted:
    """Build the vocabulary from the examples `train`, and encode all examples."""
    if options.image_size is not None:
        raise TorchcapsError(
            f"--image-size is for images, but {dataset.source} is text. Leave it out; "
            "--max-length limits texts."
        )
    max_length = options.max_length or MAX_LENGTH
    if max_length > MAX_ROW_CHARACTERS:
        raise TorchcapsError(f"--max-length must be at most {MAX_ROW_CHARACTERS:,}.")
    # Also finds mistakes in --set before a large file is read.
    early = resolve_arguments(name, {**arguments, "vocab_size": len(RESERVED), "fixed_words": 0})
    use_vectors = options.vectors is not None and early.get("embeddings") != "random"
    if options.vectors is not None and not use_vectors:
        _warn("--vectors is not read, because the model's embeddings are set to random.")
    if options.vectors is None and early.get("embeddings") == "frozen":
        _warn(
            "The embeddings are frozen, so without --vectors they stay random. Give --vectors, "
            "or --set embeddings=tuned."
        )

    texts, vectors = [dataset.inputs[index] for index in train], None
    if options.vectors is not None and use_vectors:
        others = (dataset.inputs[index] for index in np.setdiff1d(np.arange(len(dataset)), train))
        vocabulary, vectors = build_with_vectors(texts, others, max_length, Path(options.vectors))
        dim = vectors.values.shape[1]
        if options.set.get("embedding_dim", dim) != dim:
            raise TorchcapsError(
                f"{options.vectors} has {dim} numbers per word. Leave embedding_dim out of --set."
            )
        arguments = {**arguments, "embedding_dim": dim}
    else:
        vocabulary = build_vocabulary(texts, max_length)
    if len(vocabulary.words) == len(RESERVED):
        raise TorchcapsError(
            f"No word recurs in the training texts of {dataset.source}, so there is nothing to "
            "learn from. Check --text-column, add examples, or give --vectors."
        )

    preprocessing = TextPreprocessing(vocabulary, max_length)
    store = preprocessing.encode_dataset(dataset)
    arguments = text_arguments(
        name,
        {**arguments, **preprocessing.model_arguments()},
        lengths=store.lengths[train].tolist(),
        multi_label=dataset.multi_label,
    )
    length = resolve_arguments(name, arguments).get("length")
    if length is not None:
        logger.info("This model pads or cuts every text to %d tokens.", length)
        usual = max(1, int(np.quantile(store.lengths[train], 0.95, method="higher")))
        if length > 4 * usual and "length" not in options.set:
            _warn(
                f"95% of the training texts have at most {usual:,} tokens, so nearly all of this "
                f"model's work goes to padding. --max-length {usual} would save it."
            )
        preprocessing.max_length = min(length, max_length)
        store = store.cut_to(length)
    return Fitted(preprocessing, store, arguments, vectors)


def _warn(message: str) -> None:
    warnings.warn(message, TorchcapsWarning, stacklevel=3)
