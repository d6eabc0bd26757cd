"""Texts to int64 (batch, tokens), with 0 as padding and 1 as the unknown word."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from itertools import chain, islice
from typing import Any, Self, cast

import numpy as np
import torch
from torch import Tensor

from torchcaps.data import Dataset
from torchcaps.errors import TorchcapsError
from torchcaps.kinds.text import tokens
from torchcaps.kinds.text.base import (
    SAMPLE_LENGTHS,
    TokenPreprocessing,
    WordDropout,
    check_stored,
    check_text,
)
from torchcaps.kinds.text.ngrams import Ngrams
from torchcaps.kinds.text.store import EncodedText
from torchcaps.kinds.text.vocabulary import (
    PADDING,
    RESERVED,
    UNKNOWN,
    Vocabulary,
    extend_vocabulary,
)

VOCABULARY, NGRAMS = "vocabulary.txt", "ngrams.txt"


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

    schema = _Stored

    def __init__(self, vocabulary: Vocabulary, max_length: int) -> None:
        self.vocabulary = vocabulary
        self.max_length = max_length
        self.tokeniser = tokens.Tokeniser(vocabulary.words)
        self._piece_ids = _PieceIds(self.tokeniser, vocabulary.words)

    @classmethod
    def restore(cls, settings: Mapping[str, Any], files: Mapping[str, bytes]) -> Self:
        if settings["tokeniser"] != tokens.VERSION:
            raise TorchcapsError(
                f"The run needs version {settings['tokeniser']} of the tokeniser, and this "
                f"torchcaps has version {tokens.VERSION}. Upgrade torchcaps."
            )
        words = lines_of(files[VOCABULARY])
        if words[: len(RESERVED)] != RESERVED:
            raise ValueError("the vocabulary is not valid")
        check_stored(settings["max_length"], settings["fixed_words"])
        vocabulary, max_length = Vocabulary(words, settings["fixed_words"]), settings["max_length"]
        if NGRAMS in files:
            return cast(Self, NgramPreprocessing(vocabulary, max_length, lines_of(files[NGRAMS])))
        return cls(vocabulary, max_length)

    def settings(self) -> dict[str, Any]:
        return asdict(_Stored(tokens.VERSION, self.max_length, self.vocabulary.fixed))

    def files(self) -> dict[str, bytes]:
        return {VOCABULARY: file_of(self.vocabulary.words)}

    def extended(self, dataset: Dataset, train: np.ndarray) -> Self:
        texts = (dataset.inputs[index] for index in train)
        return type(self)(
            extend_vocabulary(self.vocabulary, texts, self.max_length), self.max_length
        )

    def counted_names(self) -> dict[str, Sequence[str]]:
        return {"vocab_size": self.vocabulary.words}

    def model_arguments(self) -> dict[str, Any]:
        return {"vocab_size": len(self.vocabulary.words), "fixed_words": self.vocabulary.fixed}

    def _dropout(self, rate: float) -> WordDropout:
        return WordDropout(rate, UNKNOWN, (PADDING,), end=len(self.vocabulary.words))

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


class NgramPreprocessing(TextPreprocessing):
    """After a text's words come its n-grams: the vocabulary's size + each of `Ngrams.encode`."""

    def __init__(self, vocabulary: Vocabulary, max_length: int, names: Sequence[str] = ()) -> None:
        super().__init__(vocabulary, max_length)
        self.ngrams = Ngrams(names, self.tokeniser, max_length)

    def files(self) -> dict[str, bytes]:
        return {**super().files(), NGRAMS: file_of(self.ngrams.names)}

    def extended(self, dataset: Dataset, train: np.ndarray) -> Self:
        return super().extended(dataset, train).with_ngrams(dataset, train, self.ngrams.names)

    def with_ngrams(self, dataset: Dataset, train: np.ndarray, kept: Sequence[str] = ()) -> Self:
        """With the n-grams `kept`, and the commonest of these examples."""
        ngrams = Ngrams(kept, self.tokeniser, self.max_length).extended(dataset, train)
        return type(self)(self.vocabulary, self.max_length, ngrams.names)

    def counted_names(self) -> dict[str, Sequence[str]]:
        return {**super().counted_names(), "ngram_count": self.ngrams.names}

    def model_arguments(self) -> dict[str, Any]:
        return {**super().model_arguments(), **self.ngrams.model_arguments()}

    def encode(self, raw: Any) -> EncodedText:
        words, truncated = super().encode(raw)
        entries = self.ngrams.encode(raw) + len(self.vocabulary.words)
        return EncodedText([*words, *entries.tolist()], truncated)

    def export_metadata(self) -> dict[str, Any]:
        return self.ngrams.added_to(super().export_metadata())

    def sample_batches(
        self, arguments: Mapping[str, Any], generator: torch.Generator
    ) -> Iterator[Tensor]:
        words = self.vocabulary.words
        for ids in super().sample_batches(arguments, generator):
            texts = [" ".join(words[word] for word in row if word) for row in ids.tolist()]
            yield self.collect([*map(self.encode, texts)]).batch(np.arange(len(texts)))


def file_of(lines: Sequence[str]) -> bytes:
    return "".join(f"{line}\n" for line in lines).encode()


def lines_of(file: bytes) -> tuple[str, ...]:
    return tuple(file.decode().split("\n")[:-1])
