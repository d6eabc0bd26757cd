"""What all preprocessings of text share, whoever cuts the tokens."""

import io
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, BinaryIO

import torch
from torch import Tensor
from torch.nn.functional import pad

from torchcaps.data import DataOptions, Dataset, Item
from torchcaps.data.formats.limits import MAX_ROW_CHARACTERS
from torchcaps.data.inputs import gather
from torchcaps.data.reading import Reading
from torchcaps.errors import TorchcapsError, option
from torchcaps.kinds.amounts import BELOW_ONE, parse_amounts
from torchcaps.kinds.preprocessing import SAMPLE_ROWS, Augmentation, Preprocessing, uniform
from torchcaps.kinds.text.store import EncodedText, TextStore

# Shorter than any kernel, about as long as one, and those of ordinary texts.
SAMPLE_LENGTHS = (1, 2, 5, 16, 61)
_AMOUNTS = {"dropout": (0.1, BELOW_ONE, "at least 0 and below 1")}


@dataclass(frozen=True)
class WordDropout:
    """Turns each id from 0 to `end` - 1, bar those `kept`, into `unknown` at this `rate`."""

    rate: float
    unknown: int
    kept: tuple[int, ...]
    end: int | None = None

    def __call__(self, ids: Tensor, generator: torch.Generator) -> Tensor:
        dropped = (uniform(ids.shape, generator, ids) < self.rate) & (ids >= 0)
        if self.end is not None:
            dropped &= ids < self.end
        for kept in self.kept:
            dropped &= ids != kept
        return ids.masked_fill(dropped, self.unknown)


class TokenPreprocessing(Preprocessing):
    """Texts to int64 (batch, tokens), with 0 as padding.

    Attributes:
        max_length: The most tokens of a text.
    """

    drawn_as = "text"
    has_tokens = True
    chunk_size = 4096  # Many batches' worth, so that texts of like length can be put together.
    max_length: int

    @abstractmethod
    def spans(self, text: str) -> list[tuple[int, int]]:
        """Where in `text` each token of `encode` lies, as (start, end) in characters."""

    @abstractmethod
    def _dropout(self, rate: float) -> WordDropout:
        """What hides this share of the tokens, as ones that the model does not know."""

    def augmentation(self, description: str) -> Augmentation | None:
        rate = parse_amounts(description, _AMOUNTS, "text").get("dropout")
        return self._dropout(rate) if rate else None

    def encode_dataset(self, dataset: Dataset) -> TextStore:
        return TextStore.of(map(self.encode, dataset.inputs))

    def collect(self, encoded: Sequence[EncodedText]) -> TextStore:
        return TextStore.of(encoded)

    def separate(self, inputs: Any) -> Iterable[Any]:
        # Iterating over a data frame or a dict would classify its headings.
        if isinstance(inputs, Mapping) or getattr(inputs, "ndim", 1) != 1:
            raise TorchcapsError(
                f"Give one text or a list of texts; got {type(inputs).__name__}. "
                "Of a table, give one column."
            )
        several = isinstance(inputs, Iterable) and not isinstance(inputs, str | bytes)
        return inputs if several else [inputs]

    def gather(self, argument: str, options: DataOptions, reading: Reading) -> Iterator[Item]:
        return gather(argument, options, reading, "text")

    def text_items(self, texts: Sequence[str]) -> list[Item]:
        return [Item(text, text) for text in texts]

    def read_lines(self, stream: BinaryIO, encoding: str | None) -> Iterator[Item]:
        """Empty lines are texts too, so that the output's lines match the input's."""
        encoding = encoding or "utf-8"
        problem = f"is not {encoding}. Give its {option('encoding')}."
        lines = io.TextIOWrapper(stream, encoding, errors="surrogateescape")
        try:
            for number, line in enumerate(lines, 1):
                text = line.removeprefix("\ufeff").removesuffix("\n")
                if text.encode(errors="ignore").decode() == text:
                    yield Item(text, text)
                else:
                    yield Item("-", error=f"Line {number} of standard input {problem}")
        except UnicodeError:
            yield Item("-", error=f"Standard input {problem}")
        finally:
            lines.detach()

    def check_reading_options(self, paths: Iterable[Any], given: Iterable[str]) -> Iterable[Any]:
        return paths

    def describe_truncation(self) -> str:
        limit = f"a limit set in training ({option('max_length')})"
        return f"cut to the first {self.max_length:,} tokens, {limit}"

    def _sample_texts(
        self, words: int, lengths: Iterable[int], generator: torch.Generator
    ) -> Iterator[Tensor]:
        """Ids by Zipf's law between special ones. A batch's first row is full, its last empty."""
        special = list(self.encode("").ids)
        shapes = [(rows, length) for length in lengths for rows in SAMPLE_ROWS]
        for rows, length in [(1, self.max_length), *shapes]:
            batch = []
            for own in torch.linspace(length, 0, rows).long().tolist():
                drawn = words ** torch.rand(max(own - len(special), 0), generator=generator)
                between = drawn.long().clamp(max=words - 1).tolist()
                ids = [*special[:1], *between, *special[1:]][:length]
                batch.append(pad(torch.tensor(ids, dtype=torch.int64), (0, length - len(ids))))
            yield torch.stack(batch)


def check_text(raw: Any) -> None:
    if not isinstance(raw, str):
        raise TorchcapsError(
            f"A text must be a string; got {type(raw).__name__}. For files, use predict_files."
        )


def check_stored(max_length: int, *others: int) -> None:
    """Raise ValueError for numbers that training could not have stored."""
    if not 0 < max_length <= MAX_ROW_CHARACTERS or min(others) < 0:
        raise ValueError("a setting is out of range")
