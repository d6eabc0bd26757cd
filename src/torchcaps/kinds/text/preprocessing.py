"""Texts to int64 (batch, tokens), with 0 as padding and 1 as the unknown word."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from torchcaps.data import Dataset
from torchcaps.errors import TorchcapsError
from torchcaps.kinds.text import tokens
from torchcaps.kinds.text.base import SAMPLE_LENGTHS, TokenPreprocessing, check_stored, check_text
from torchcaps.kinds.text.store import EncodedText
from torchcaps.kinds.text.vocabulary import (
    PADDING,
    RESERVED,
    UNKNOWN,
    Vocabulary,
    extend_vocabulary,
)

VOCABULARY = "vocabulary.txt"


@dataclass
class _Stored:
    tokeniser: int
    max_length: int
    fixed_words: int


class _PieceIds(dict[str, list[int]]):
    """The ids of a piece of text. Remembers short pieces, so that each is tokenised once."""

    def __init__(self, tokeniser: tokens.Tokeniser, words: Sequence[str]) -> None:
        self._tokeniser = tokeniser
        self._ids = {word: number for number, word in enumerate(words)}

    def __missing__(self, piece: str) -> list[int]:
        ids = [self._ids.get(token, UNKNOWN) for token in self._tokeniser.cut(piece)]
        if len(piece) <= tokens.LONGEST_WORD and len(self) < 200_000:
            self[piece] = ids
        return ids


class TextPreprocessing(TokenPreprocessing):
    """Tokenise, look the words up, and keep the first `max_length`.

    The vocabulary is also the tokeniser's dictionary, so it alone settles how a text is cut.
    """

    def __init__(self, vocabulary: Vocabulary, max_length: int) -> None:
        self.vocabulary = vocabulary
        self.max_length = max_length
        self.tokeniser = tokens.Tokeniser(vocabulary.words)
        self._piece_ids = _PieceIds(self.tokeniser, vocabulary.words)

    @classmethod
    def schema(cls) -> type:
        return _Stored

    @classmethod
    def restore(cls, settings: Mapping[str, Any], files: Mapping[str, bytes]) -> Self:
        if settings["tokeniser"] != tokens.VERSION:
            raise TorchcapsError(
                f"The run needs version {settings['tokeniser']} of the tokeniser, and this "
                f"torchcaps has version {tokens.VERSION}. Upgrade torchcaps."
            )
        words = tuple(files[VOCABULARY].decode().split("\n")[:-1])
        if words[: len(RESERVED)] != RESERVED:
            raise ValueError("the vocabulary is not valid")
        check_stored(settings["max_length"], settings["fixed_words"])
        return cls(Vocabulary(words, settings["fixed_words"]), settings["max_length"])

    def settings(self) -> dict[str, Any]:
        return {
            "tokeniser": tokens.VERSION,
            "max_length": self.max_length,
            "fixed_words": self.vocabulary.fixed,
        }

    def files(self) -> dict[str, bytes]:
        return {VOCABULARY: "".join(f"{word}\n" for word in self.vocabulary.words).encode()}

    def extended(self, dataset: Dataset, train: np.ndarray) -> Self:
        texts = (dataset.inputs[index] for index in train)
        return type(self)(
            extend_vocabulary(self.vocabulary, texts, self.max_length), self.max_length
        )

    def counted_names(self) -> dict[str, Sequence[str]]:
        return {"vocab_size": self.vocabulary.words}

    def model_arguments(self) -> dict[str, Any]:
        return {"vocab_size": len(self.vocabulary.words), "fixed_words": self.vocabulary.fixed}

    def _unknown(self) -> int:
        return UNKNOWN

    def encode(self, raw: Any) -> EncodedText:
        check_text(raw)
        limit = self.max_length + 1  # One more shows that there is more.
        each = map(self._piece_ids.__getitem__, tokens.pieces(raw, limit))
        ids = list(islice(chain.from_iterable(each), limit))
        return EncodedText(ids[: self.max_length], len(ids) == limit)

    def spans(self, text: str) -> list[tuple[int, int]]:
        each = map(self.tokeniser.cut, tokens.pieces(text, self.max_length))
        return tokens.locate(text, islice(chain.from_iterable(each), self.max_length))

    def export_metadata(self) -> dict[str, Any]:
        settings = {
            "tokeniser": tokens.VERSION,
            "max_length": self.max_length,
            "pad_id": PADDING,
            "unknown_id": UNKNOWN,
            "longest_word": tokens.LONGEST_WORD,
            "patterns": {name: compiled.pattern for name, compiled in tokens.PATTERNS.items()},
        }
        return {"preprocessing": settings, "vocabulary": self.vocabulary.words}

    def sample_batches(
        self, arguments: Mapping[str, Any], generator: torch.Generator
    ) -> Iterator[Tensor]:
        return self._sample_texts(len(self.vocabulary.words), SAMPLE_LENGTHS, generator)
