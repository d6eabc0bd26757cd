"""Texts to int64 (batch, tokens) by a pretrained tokeniser, with 0 as padding."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import asdict, dataclass
from typing import Any, Literal, Self

import numpy as np
import torch
from torch import Tensor

from torchcaps.errors import TorchcapsError, option, reporting
from torchcaps.kinds.text.base import (
    SAMPLE_LENGTHS,
    TokenPreprocessing,
    WordDropout,
    check_stored,
    check_text,
)
from torchcaps.kinds.text.store import EncodedText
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
    """

    schema = _Stored

    def __init__(
        self, definition: str, max_length: int, pad_id: int, unknown_id: int | None
    ) -> None:
        self._definition = definition
        self.max_length, self.pad_id, self.unknown_id = max_length, pad_id, unknown_id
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
        return type(self), (self._definition, self.max_length, self.pad_id, self.unknown_id)

    @classmethod
    def restore(cls, settings: Mapping[str, Any], files: Mapping[str, bytes]) -> Self:
        stored = _Stored(**settings)
        check_stored(stored.max_length, stored.pad_id, stored.unknown_id or 0)
        return cls(files[TOKENIZER].decode(), stored.max_length, stored.pad_id, stored.unknown_id)

    def settings(self) -> dict[str, Any]:
        return asdict(_Stored("pretrained", self.max_length, self.pad_id, self.unknown_id))

    def files(self) -> dict[str, bytes]:
        return {TOKENIZER: self._definition.encode()}

    def model_arguments(self) -> dict[str, Any]:
        return {}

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
        return EncodedText(ids.tolist(), truncated)

    def spans(self, text: str) -> list[tuple[int, int]]:
        """For each token that `encode` gives, its characters in `text`; (0, 0) for special ones."""
        encoding, _ = self._tokenise(text)
        pairs = zip(encoding.offsets, encoding.special_tokens_mask, strict=True)
        return [(0, 0) if special else span for span, special in pairs]

    def export_metadata(self) -> dict[str, Any]:
        settings = {**self.settings(), "max_characters": self.max_length * CHARACTERS_PER_TOKEN}
        return {"preprocessing": settings, "pretrained_tokeniser": json.loads(self._definition)}

    def sample_batches(
        self, arguments: Mapping[str, Any], generator: torch.Generator
    ) -> Iterator[Tensor]:
        lengths = sorted({min(length, self.max_length) for length in SAMPLE_LENGTHS})
        return self._sample_texts(arguments["encoder"]["config"]["vocab_size"], lengths, generator)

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
