"""Fitting the vocabulary to the data, and a text model's arguments to both."""

from dataclasses import replace
from pathlib import Path
from typing import ClassVar, cast

import numpy as np

from torchcaps.data import Dataset
from torchcaps.data.formats.limits import MAX_ROW_CHARACTERS
from torchcaps.errors import TorchcapsError, logger, option, warn
from torchcaps.kinds.base import Fitted, InputOptions, Kind
from torchcaps.kinds.preprocessing import Preprocessing
from torchcaps.kinds.store import Store
from torchcaps.kinds.text.preprocessing import NgramPreprocessing, TextPreprocessing
from torchcaps.kinds.text.store import TextStore
from torchcaps.kinds.text.tokens import Tokeniser
from torchcaps.kinds.text.vocabulary import (
    RESERVED,
    WordVectors,
    build_vocabulary,
    build_with_vectors,
    vectors_for,
)
from torchcaps.models import ModelSpec, Recipe
from torchcaps.models.pretrained.architectures import MULTILINGUAL, SUGGESTED

MAX_LENGTH = 1000
# These are a sixth or more of English sentences' words, and a few percent of other languages'.
_ENGLISH = "the|and|of|to|is|are|was|for|with|that|this|it|you|my|what|how|not|have|be|on|from|but"
_ENGLISH_SHARE, _SAMPLED_TEXTS = 0.1, 1000


class TextKind(Kind):
    """The vocabulary comes from the training texts, and from word vectors if any are given."""

    name = "text"
    preprocessing: ClassVar[type[Preprocessing]] = TextPreprocessing
    default_model = "ngram-capsnet"  # docs/reference/results.md has the measurements behind this.
    options = ("max_length", "vectors")
    baseline_model: ClassVar[str | None] = "text-cnn"
    rival = "tfidf"

    def fit(
        self, dataset: Dataset, train: np.ndarray, model: ModelSpec, options: InputOptions
    ) -> Fitted:
        max_length = options.max_length or MAX_LENGTH
        if max_length > MAX_ROW_CHARACTERS:
            raise TorchcapsError(f"{option('max_length')} must be at most {MAX_ROW_CHARACTERS:,}.")
        texts, vectors = [dataset.inputs[index] for index in train], None
        if path := _vectors_file(model, options):
            others = (dataset.inputs[i] for i in np.setdiff1d(np.arange(len(dataset)), train))
            vocabulary, vectors = build_with_vectors(texts, others, max_length, path)
            dim = vectors.values.shape[1]
            if options.set.get("embedding_dim", dim) != dim:
                raise TorchcapsError(
                    f"{path} has {dim} numbers per word. Leave embedding_dim out of "
                    f"{option('set')}."
                )
            model = model.with_arguments(embedding_dim=dim)
        else:
            vocabulary = build_vocabulary(texts, max_length)
        if len(vocabulary.words) == len(RESERVED):
            raise TorchcapsError(
                f"No word recurs in the training texts of {dataset.source}, so there is nothing to "
                f"learn from. Check {option('text_column')}, add examples, or give "
                f"{option('vectors')}."
            )
        preprocessing = (
            NgramPreprocessing(vocabulary, max_length).with_ngrams(dataset, train)
            if "ngram_count" in model.arguments
            else TextPreprocessing(vocabulary, max_length)
        )
        fitted = replace(Fitted.encode(preprocessing, dataset, train, model), vectors=vectors)
        if (length := fitted.model.arguments.get("length")) is None:
            return fitted
        store = cast(TextStore, fitted.store)
        logger.info("This model pads or cuts every text to %d tokens.", length)
        usual = max(1, int(np.quantile(store.lengths[train], 0.95, method="higher")))
        if length > 4 * usual and "length" not in options.set:
            warn(
                f"95% of the training texts have at most {usual:,} tokens, so nearly all of this "
                f"model's work goes to padding. {option('max_length', usual)} would save it."
            )
        preprocessing.max_length = min(length, max_length)
        return replace(fitted, store=store.cut_to(length))

    def choose_augmentation(
        self, recipe: Recipe, dataset: Dataset, store: Store, train: np.ndarray
    ) -> str:
        return recipe.augment

    def suggested_backbone(self, dataset: Dataset) -> str:
        sample = dataset.inputs[:: len(dataset) // _SAMPLED_TEXTS + 1]
        words = [word for text in sample for word in Tokeniser()(text[:1000]) if word.isalpha()]
        is_english = np.isin(words, _ENGLISH.split("|")).sum() >= _ENGLISH_SHARE * len(words)
        return SUGGESTED[self.name] if is_english else MULTILINGUAL

    def read_vectors(self, fitted: TextPreprocessing, path: Path) -> WordVectors:
        return vectors_for(fitted.vocabulary, path)


def _vectors_file(model: ModelSpec, options: InputOptions) -> Path | None:
    """The file of word vectors, if one is given and the model has a use for it."""
    embeddings, vectors = model.arguments.get("embeddings"), option("vectors")
    if options.vectors is None:
        if embeddings == "frozen":
            warn(
                f"The embeddings are frozen, so without {vectors} they stay random. Give "
                f"{vectors}, or {option('set', {'embeddings': 'tuned'})}."
            )
        return None
    if embeddings == "random":
        warn(f"{vectors} is not read, because the model's embeddings are set to random.")
        return None
    return Path(options.vectors)
