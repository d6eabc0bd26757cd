"""The one way from raw inputs to a model's input: fitted on training data, and kept in the run."""

import codecs
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict
from itertools import tee
from typing import Any, BinaryIO, ClassVar, Self, cast

import numpy as np
import torch
from torch import Tensor

from torchcaps.data import DataOptions, Dataset, Item
from torchcaps.data.formats.table import is_table
from torchcaps.data.paths import as_path
from torchcaps.data.reading import Reading
from torchcaps.errors import TorchcapsError, on_command_line, option, warn
from torchcaps.kinds.store import ArrayStore, Store

SAMPLE_ROWS = (1, 7)
Augmentation = Callable[[Tensor, torch.Generator], Tensor]
"""Varies a batch at random. Two that do the same compare equal."""


def uniform(shape: Sequence[int], generator: torch.Generator, like: Tensor) -> Tensor:
    """Random numbers from 0 to 1, drawn where `generator` lives, on the device of `like`."""
    return torch.rand(shape, generator=generator, device=generator.device).to(like.device)


class Preprocessing(ABC):
    """The defaults suit a dataclass of plain values whose `encode` gives arrays of one shape.

    Attributes:
        drawn_as: How `explain` shows an example: as an `image`, `signal` or `text`, or not at all.
        has_tokens: Whether it cuts a text into tokens, and has their `spans`.
        chunk_size: How many inputs of a stream are scored together.
        schema: The dataclass against whose fields stored settings are checked, if not this class.
    """

    drawn_as: ClassVar[str | None] = None
    has_tokens: ClassVar[bool] = False
    chunk_size: ClassVar[int] = 256
    schema: ClassVar[type | None] = None

    # Storing and restoring

    def settings(self) -> dict[str, Any]:
        """What goes into the run's config.json."""
        return asdict(cast(Any, self))

    def files(self) -> dict[str, bytes]:
        """What is too large for that, such as a vocabulary, by file name."""
        return {}

    @classmethod
    def restore(cls, settings: Mapping[str, Any], files: Mapping[str, bytes]) -> Self:
        """Rebuild it from what `settings` and `files` gave. Raises ValueError if it cannot."""
        return cls(**settings)

    def extended(self, dataset: Dataset, train: np.ndarray) -> Self:
        """For a run that starts from this one's model, and trains on these examples."""
        return self

    def chosen_options(self) -> dict[str, Any]:
        """The values of `spacing` and `intensity` that would give it, where they apply."""
        return {}

    def counted_names(self) -> dict[str, Sequence[str]]:
        """For each of `model_arguments` that counts things with names, those names."""
        return {}

    # Encoding

    @abstractmethod
    def model_arguments(self) -> dict[str, Any]:
        """What a model must know of its input."""

    @abstractmethod
    def encode(self, raw: Any) -> Any:
        """Encode one raw input, for `collect`. Raises TorchcapsError if it is unusable."""

    def collect(self, encoded: Sequence[Any]) -> Store:
        """Put results of `encode` into a store."""
        return ArrayStore(np.stack(encoded))

    def encode_dataset(self, dataset: Dataset) -> Store:
        """Encode all examples of a data set."""
        return self.collect([self.encode(raw) for raw in dataset.inputs])

    def augmentation(self, description: str) -> Augmentation | None:
        """Parse a value of the option `augment`. None if it changes nothing."""
        if description.strip().lower() != "none":
            raise TorchcapsError(f"This input cannot be varied. Leave out {option('augment')}.")
        return None

    def distortions(self) -> dict[str, Augmentation]:
        """Those under which `compare` tests again, by name."""
        return {}

    def describe_truncation(self) -> str:
        """What happens to an input that is too long."""
        return "cut short"

    def warn_of_truncation(self, count: int, total: int, first: str) -> None:
        """Say that `count` of `total` inputs were too long, and name the first."""
        warn(
            f"Truncated {count:,} of {total:,} inputs: they are {self.describe_truncation()}. "
            f"The first is {first}."
        )

    def check_truncation(
        self, store: Store, indices: np.ndarray, name: Callable[[int], str]
    ) -> None:
        """Warn if any of these examples were too long. `name` is given the index of the first."""
        truncated = indices[store.was_truncated(indices)]
        if len(truncated):
            self.warn_of_truncation(len(truncated), len(indices), name(truncated[0]))

    # Reading the inputs of `predict`

    def separate(self, inputs: Any) -> Iterable[Any]:
        """The single raw inputs in what a Python caller passed."""
        return inputs

    def gather(self, argument: str, options: DataOptions, reading: Reading) -> Iterator[Item]:
        """The inputs that one INPUT of the command stands for.

        `reading` is the training data's. Raises TorchcapsError if it stands for none.
        """
        raise TorchcapsError(f"This run reads no files. In Python, give {argument} to predict.")

    def text_items(self, texts: Sequence[str]) -> list[Item]:
        """The inputs that were given as texts."""
        if texts:
            given = option("text") if on_command_line() else option("texts")
            raise TorchcapsError(f"{given} is for text, which this run does not take. Give files.")
        return []

    def read_lines(self, stream: BinaryIO, encoding: str | None) -> Iterator[str | Item]:
        """What the lines of standard input stand for: here, paths."""
        # As bytes, because a file's name need not be valid text. Windows may add a BOM.
        for piece in stream:
            lines = piece.removeprefix(codecs.BOM_UTF8).splitlines()
            yield from (os.fsdecode(line.strip()) for line in lines if line.strip())

    def check_reading_options(self, paths: Iterable[Any], given: Iterable[str]) -> Iterable[Any]:
        """`paths`, unless the options `given` could apply to none of them."""
        paths, ahead = tee(paths)
        if not any(is_table(as_path(one, "INPUT")) for one in ahead if not isinstance(one, Item)):
            raise TorchcapsError(
                f"{option(min(given))} is for text and tables, but this run takes no text and no "
                "INPUT is a table. Leave it out."
            )
        return paths

    # Exporting

    def export_metadata(self) -> dict[str, Any]:
        """All that another program needs to do the same. The key `preprocessing` holds a dict."""
        return {"preprocessing": self.settings()}

    def sample_batches(
        self, arguments: Mapping[str, Any], generator: torch.Generator
    ) -> Iterator[Tensor]:
        """Made-up inputs for a model with these arguments. The last has several rows."""
        shape = self.model_arguments()["input_shape"]
        return (torch.randn(rows, *shape, generator=generator) for rows in SAMPLE_ROWS)
