"""Texts to int64 (batch, tokens) by a pretrained tokeniser, with 0 as padding."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor

from torchcaps.data.augment import uniform
from torchcaps.data.dataset import DataOptions, Dataset
from torchcaps.data.preprocessing import Augmentation, Item, Preprocessing
from torchcaps.data.text.augment import WordDropout
from torchcaps.data.text.preprocessing import TextPreprocessing
from torchcaps.data.text.store import EncodedText, TextStore
from torchcaps.errors import TorchcapsError
from torchcaps.models.pretrained.architectures import extra
from torchcaps.models.pretrained.encoder import swap_padding

TOKENIZER = "tokenizer.json"
# Bounds the work on a huge text. No tokeniser puts more characters into one token.
CHARACTERS_PER_TOKEN = 100
_SURROGATE = re.compile("[\ud800-\udfff]")


@contextmanager
def _blaming_the_file() -> Iterator[None]:
    """`tokenizers` raises nothing narrower than Exception, and its Rust may panic."""
    try:
        yield
    except (KeyboardInterrupt, SystemExit):
        raise
    except BaseException as error:
        raise TorchcapsError(
            f"The backbone's {TOKENIZER} is damaged ({error!s:.200}). Restore it from a copy."
        ) from error


@dataclass(frozen=True)
class _SubwordDropout:
    """Turns each token, bar those `kept`, into `unknown` with probability `rate`."""

    rate: float
    unknown: int
    kept: tuple[int, ...]

    def __call__(self, ids: Tensor, generator: torch.Generator) -> Tensor:
        dropped = uniform(ids.shape, generator, ids) < self.rate
        for kept in self.kept:
            dropped &= ids != kept
        return ids.masked_fill(dropped, self.unknown)


class SubwordPreprocessing(Preprocessing):
    """An encoder's own tokeniser. Its padding id and 0 change places, and the encoder undoes that.

    Args:
        definition: The content of a tokenizer.json, which is plain data.
        max_length: The most tokens of a text, special ones included.
        pad_id: The tokeniser's own id of padding.
        unknown_id: Its id of the unknown token, if it has one.
    """

    kind: ClassVar[str] = "text"
    lines_are_inputs: ClassVar[bool] = True
    TOKENISER: ClassVar[str] = "pretrained"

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
            raise TorchcapsError(f"--max-length must be at least {least} with this backbone.")
        self._tokenizer.no_padding()
        self._tokenizer.enable_truncation(max_length)
        self._tokenizer.encode_special_tokens = True  # A "[SEP]" in a user's text is just text.

    def __reduce__(self) -> tuple[Any, ...]:
        # A pickled tokeniser forgets `encode_special_tokens`.
        arguments = (self._definition, self.max_length, self.pad_id, self.unknown_id)
        return type(self), arguments, {"_attached": dict(self._attached)}

    @classmethod
    def restore(cls, settings: Mapping[str, Any], files: Mapping[str, bytes]) -> Self:
        numbers = (settings[key] for key in ("max_length", "pad_id", "unknown_id"))
        return cls(files[TOKENIZER].decode(), *numbers)

    def settings(self) -> dict[str, Any]:
        return {
            "tokeniser": self.TOKENISER,
            "max_length": self.max_length,
            "pad_id": self.pad_id,
            "unknown_id": self.unknown_id,
        }

    def files(self) -> dict[str, bytes]:
        return {**super().files(), TOKENIZER: self._definition.encode()}

    def model_arguments(self) -> dict[str, Any]:
        return {}

    def augmentation(self, description: str) -> Augmentation | None:
        rate = WordDropout.parse(description).rate
        if not rate:
            return None
        if self.unknown_id is None:
            raise TorchcapsError("This backbone has no unknown token. Give --augment none.")
        unknown = swap_padding(self.unknown_id, self.pad_id)
        return _SubwordDropout(rate, unknown, (0, *self.encode("").ids))

    def encode_dataset(self, dataset: Dataset) -> TextStore:
        return TextStore.of(map(self.encode, dataset.inputs))

    def encode(self, raw: Any) -> EncodedText:
        encoding, truncated = self._tokenise(raw)
        ids = swap_padding(np.array(encoding.ids, dtype=np.int64), self.pad_id)
        return EncodedText(ids.tolist(), truncated)

    def spans(self, text: str) -> list[tuple[int, int]]:
        """For each token that `encode` gives, its characters in `text`; (0, 0) for special ones."""
        encoding, _ = self._tokenise(text)
        pairs = zip(encoding.offsets, encoding.special_tokens_mask, strict=True)
        return [(0, 0) if special else span for span, special in pairs]

    def collect(self, encoded: Sequence[EncodedText]) -> TextStore:
        return TextStore.of(encoded)

    def separate(self, inputs: Any) -> Iterable[Any]:
        return TextPreprocessing.separate(self, inputs)  # type: ignore[arg-type]

    def gather(
        self, argument: str, options: DataOptions, reading: Mapping[str, Any]
    ) -> Iterator[Item]:
        from torchcaps.data.text.inputs import gather_texts

        return gather_texts(argument, options, reading)

    def describe_truncation(self) -> str:
        return (
            f"cut to the first {self.max_length:,} tokens, a limit set in training by the "
            "backbone or by --max-length"
        )

    def _tokenise(self, raw: Any) -> tuple[Any, bool]:
        if not isinstance(raw, str):
            raise TorchcapsError(
                f"A text must be a string; got {type(raw).__name__}. For files, use predict_files."
            )
        start = raw[: self.max_length * CHARACTERS_PER_TOKEN]
        with _blaming_the_file():
            encoding = self._tokenizer.encode(_SURROGATE.sub("\ufffd", start))
        return encoding, bool(encoding.overflowing) or bool(raw[len(start) :].strip())
