"""Labelled examples as a reader found them, before any preprocessing."""

import hashlib
import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np

from torchcaps.errors import TorchcapsError


@dataclass(frozen=True, kw_only=True)
class DataOptions:
    """How to read and split data. None leaves the choice to torchcaps."""

    val_fraction: float | None = None
    test_fraction: float | None = None
    group_column: str | None = None
    group_pattern: str | None = None

    def __post_init__(self) -> None:
        shares = {"--val-fraction": self.val_fraction, "--test-fraction": self.test_fraction}
        for flag, share in shares.items():
            if share is not None and not (isinstance(share, Real) and 0 <= share < 1):
                raise TorchcapsError(f"{flag} must be at least 0 and below 1; got {share!r}.")
        if (self.val_fraction or 0) + (self.test_fraction or 0) >= 1:
            raise TorchcapsError(
                "--val-fraction and --test-fraction leave nothing to train on; lower them."
            )
        if self.group_pattern is not None:
            try:
                re.compile(self.group_pattern)
            except (re.error, TypeError) as error:
                raise TorchcapsError(
                    f"--group-pattern {self.group_pattern!r} is no regular expression: {error}."
                ) from error


@dataclass(frozen=True, kw_only=True, eq=False)
class Dataset:
    """Raw examples and their labels.

    Attributes:
        kind: The kind of input, which selects the preprocessing and the models.
        source: What reads it again: an absolute path, or the name of a data set.
        inputs: One raw input per example. Images in one array are
            (examples, channels, height, width).
        targets: Indices into `labels`. Shape (examples,).
        labels: The names of the classes.
        splits: The examples of each split that the data brings. Unsplit data is all `train`.
        names: What the user calls each example. None where examples have only a position.
        columns: Further values per example, by column name, that can define groups.
    """

    kind: str
    source: str
    inputs: Any
    targets: np.ndarray
    labels: tuple[str, ...]
    splits: Mapping[str, np.ndarray]
    names: Sequence[str] | None = None
    columns: Mapping[str, Sequence[str]] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.targets)

    def name(self, index: int) -> str:
        """How to point the user to one example."""
        if self.names is not None:
            return self.names[index]
        split = next(split for split, members in self.splits.items() if index in members)
        return f"{split}[{np.flatnonzero(self.splits[split] == index)[0]}]"

    @cached_property
    def digests(self) -> np.ndarray:
        """A 64-bit hash of each input's content. Shape (examples,)."""
        hashes = (hashlib.blake2b(_content(one), digest_size=8).digest() for one in self.inputs)
        return np.frombuffer(b"".join(hashes), dtype="<u8")

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the content, which stays the same when files are moved or recompressed."""
        splits = sorted(self.splits)
        outline = [self.kind, self.labels, [(name, len(self.splits[name])) for name in splits]]
        digest = hashlib.sha256(json.dumps(outline).encode())
        digest.update(self.digests.tobytes())
        for indices in (self.targets, *(self.splits[name] for name in splits)):
            digest.update(indices.astype("<i8").tobytes())
        return digest.hexdigest()


def _content(one: np.ndarray | str) -> bytes:
    return one.encode(errors="surrogatepass") if isinstance(one, str) else one.tobytes()
