"""Texts to int64 (batch, tokens) by a pretrained tokeniser, with 0 as padding."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import asdict, dataclass
from typing import Any, Literal, Self

import numpy as np
import torch
from torch import Tensor

from torchcaps.data import Dataset
from torchcaps.errors import TorchcapsError, option, reporting
from torchcaps.kinds.text.base import (
    SAMPLE_LENGTHS,
    TokenPreprocessing,
    WordDropout,
    check_stored,
    check_text,
)
from torchcaps.kinds.text.ngrams import Ngrams
from torchcaps.kinds.text.preprocessing import NGRAMS, file_of, lines_of
from torchcaps.kinds.text.store import EncodedText
from torchcaps.kinds.text.tokens import Tokeniser
from torchcaps.models.pretrained.architectures import extra
from torchcaps.models.pretrained.encoder import swap_padding

TOKENIZER = "tokenizer.json"
# Bounds the work on a huge text. No tokeniser puts more characters into one token.
CHARACTERS_PER_TOKEN = 100
_SURROGATE = re.compile("[\ud800-\udfff]")


def _blaming_the_file() -> AbstractContextManager[None]:
    """`tokenizers` raises nothing narrower than Exception, and its Rust may panic."""
    problem = f"The backbone's {TOKENIZER} is damaged"
    return reporting(problem, "Restore it from a copy.", of=BaseException)


@dataclass
class _Stored:
    tokeniser: Literal["pretrained"]
    max_length: int
    pad_id: int
    unknown_id: int | None


class SubwordPreprocessing(TokenPreprocessing):
    """An encoder's own tokeniser. Its padding id and 0 change places, and the encoder undoes that.

    Args:
        definition: The content of a tokenizer.json, which is plain data.
        max_length: The most tokens of a text, special ones included.
        pad_id: The tokeniser's own id of padding.
        unknown_id: Its id of the unknown token, if it has one.
        ngrams: Those that follow the tokens, each as -1 - its entry of `Ngrams.encode`.
    """

    schema = _Stored

    def __init__(
        self,
        definition: str,
        max_length: int,
        pad_id: int,
        unknown_id: int | None,
        ngrams: Sequence[str] = (),
    ) -> None:
        self._definition = definition
        self.max_length, self.pad_id, self.unknown_id = max_length, pad_id, unknown_id
        self.ngrams = Ngrams(ngrams, Tokeniser(), max_length)
        tokenizers = extra("tokenizers")
        with _blaming_the_file():
            self._tokenizer = tokenizers.Tokenizer.from_str(definition)
        least = self._tokenizer.num_special_tokens_to_add(False) + 1
        if max_length < least:
            raise TorchcapsError(
                f"{option('max_length')} must be at least {least} with this backbone."
            )
        self._tokenizer.no_padding()
        self._tokenizer.enable_truncation(max_length)
        self._tokenizer.encode_special_tokens = True  # A "[SEP]" in a user's text is just text.

    def __reduce__(self) -> tuple[Any, ...]:
        # A pickled tokeniser forgets `encode_special_tokens`.
        return type(self), (*self._arguments(), self.ngrams.names)

    def _arguments(self) -> tuple[str, int, int, int | None]:
        return self._definition, self.max_length, self.pad_id, self.unknown_id

    def with_ngrams(self, dataset: Dataset, train: np.ndarray) -> Self:
        """With the commonest n-grams of these examples too."""
        return type(self)(*self._arguments(), self.ngrams.extended(dataset, train).names)

    def extended(self, dataset: Dataset, train: np.ndarray) -> Self:
        return self.with_ngrams(dataset, train) if self.ngrams.names else self

    def counted_names(self) -> dict[str, Sequence[str]]:
        return {"ngram_count": self.ngrams.names}

    @classmethod
    def restore(cls, settings: Mapping[str, Any], files: Mapping[str, bytes]) -> Self:
        stored = _Stored(**settings)
        check_stored(stored.max_length, stored.pad_id, stored.unknown_id or 0)
        definition, ngrams = files[TOKENIZER].decode(), lines_of(files.get(NGRAMS, b""))
        return cls(definition, stored.max_length, stored.pad_id, stored.unknown_id, ngrams)

    def settings(self) -> dict[str, Any]:
        return asdict(_Stored("pretrained", self.max_length, self.pad_id, self.unknown_id))

    def files(self) -> dict[str, bytes]:
        ngrams = {NGRAMS: file_of(self.ngrams.names)} if self.ngrams.names else {}
        return {TOKENIZER: self._definition.encode(), **ngrams}

    def model_arguments(self) -> dict[str, Any]:
        return self.ngrams.model_arguments()

    def _dropout(self, rate: float) -> WordDropout:
        if self.unknown_id is None:
            raise TorchcapsError(
                f"This backbone has no unknown token. Give {option('augment', 'none')}."
            )
        unknown = swap_padding(self.unknown_id, self.pad_id)
        return WordDropout(rate, unknown, (0, *self.encode("").ids))

    def encode(self, raw: Any) -> EncodedText:
        encoding, truncated = self._tokenise(raw)
        ids = swap_padding(np.array(encoding.ids, dtype=np.int64), self.pad_id)
        entries = (-1 - self.ngrams.encode(raw)).tolist() if self.ngrams.names else []
        return EncodedText([*ids.tolist(), *entries], truncated)

    def spans(self, text: str) -> list[tuple[int, int]]:
        """For each token that `encode` gives, its characters in `text`; (0, 0) for special ones."""
        encoding, _ = self._tokenise(text)
        pairs = zip(encoding.offsets, encoding.special_tokens_mask, strict=True)
        return [(0, 0) if special else span for span, special in pairs]

    def export_metadata(self) -> dict[str, Any]:
        settings = {**self.settings(), "max_characters": self.max_length * CHARACTERS_PER_TOKEN}
        metadata = {"preprocessing": settings, "pretrained_tokeniser": json.loads(self._definition)}
        return self.ngrams.added_to(metadata) if self.ngrams.names else metadata

    def sample_batches(
        self, arguments: Mapping[str, Any], generator: torch.Generator
    ) -> Iterator[Tensor]:
        lengths = sorted({min(length, self.max_length) for length in SAMPLE_LENGTHS})
        words, known = arguments["encoder"]["config"]["vocab_size"], len(self.ngrams.names)
        for ids in self._sample_texts(words, lengths, generator):
            entries = torch.randint(max(known, 1), ids.shape, generator=generator)
            yield torch.cat([ids, (-1 - entries) * (ids > 0)], 1) if known else ids

    def describe_truncation(self) -> str:
        return (
            f"cut to the first {self.max_length:,} tokens, a limit set in training by the "
            f"backbone or by {option('max_length')}"
        )

    def _tokenise(self, raw: Any) -> tuple[Any, bool]:
        check_text(raw)
        start = raw[: self.max_length * CHARACTERS_PER_TOKEN]
        with _blaming_the_file():
            encoding = self._tokenizer.encode(_SURROGATE.sub("\ufffd", start))
        return encoding, bool(encoding.overflowing) or bool(raw[len(start) :].strip())
