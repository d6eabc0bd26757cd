"""Labelled examples as a reader found them, and the inputs of `predict`, before preprocessing."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from torchcaps.data.reading import Reading
from torchcaps.data.targets import class_counts

IN_MEMORY = "the data in memory"
"""The `Dataset.source` of what no file holds."""

SPLITS = ("train", "validation", "test")
Split = dict[str, np.ndarray]
"""The sorted example indices of each of `SPLITS`. Validation and test may be empty."""


class Files(list[Any]):
    """For each example a path, a tuple of paths, or the bytes of a file within a table."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Dataset:
    """Raw examples and their labels.

    Attributes:
        kind: The kind of input, which selects the preprocessing and the models.
        source: What reads it again: an absolute path, or the name of a data set.
        inputs: One raw input per example. Images in one array are
            (examples, channels, height, width); users' files and arrays are a `StoredArrays`,
            which is indexed alike. Signals are (examples, channels, length), volumes
            (examples, channels, depth, height, width), and texts a list of strings. Features are
            a structured array, as in `data.features`.
        targets: With one label each, int64 indices into `labels`, of shape (examples,).
            With several, booleans of shape (examples, classes), and likewise the classes that
            each mask holds. In regression, float64 of shape (examples,).
        labels: The names of the classes, or the name of the number.
        splits: The examples of each split that the data brings. Unsplit data is all `train`.
        names: What the user calls each example. None where examples have only a position.
        columns: Further values per example, by column name, that can define groups.
        reading: How it was read. Given as `like`, it makes other data be read alike.
        unused: The files and columns that have no role, each with the reason.
        task: `classify`, `regress` or `segment`.
        masks: To segment, the `Masks`, or their `Files`.
        groups: A number that examples share if they must share a split, as a recording's windows.
    """

    kind: str
    source: str
    inputs: Any
    targets: np.ndarray
    labels: tuple[str, ...]
    splits: Mapping[str, np.ndarray]
    names: Sequence[str] | None = None
    columns: Mapping[str, Sequence[str]] = field(default_factory=dict)
    reading: Reading = field(default_factory=Reading)
    unused: Mapping[str, str] = field(default_factory=dict)
    task: str = "classify"
    masks: Any = None
    groups: np.ndarray | None = None

    @property
    def multi_label(self) -> bool:
        """Whether an example may have any number of labels."""
        return self.targets.ndim == 2 and self.task == "classify"

    @property
    def lists_files(self) -> bool:
        """Whether the inputs are files that are yet to be decoded."""
        return isinstance(self.inputs, Files)

    def __len__(self) -> int:
        return len(self.targets)

    def name(self, index: int) -> str:
        """How to point the user to one example."""
        if self.names is not None:
            return self.names[index]
        split = next(split for split, members in self.splits.items() if index in members)
        return f"{split}[{np.flatnonzero(self.splits[split] == index)[0]}]"

    def only(self, keep: np.ndarray) -> "Dataset":
        """Some of the `Files`, without the classes and splits that this empties."""
        kept, classes = np.flatnonzero(keep).tolist(), len(self.labels)
        targets = self.targets[kept]
        labels = self.labels
        if self.task == "classify":
            stays = (class_counts(targets, classes) > 0) | (
                class_counts(self.targets, classes) == 0
            )
            targets = targets[:, stays] if self.multi_label else (np.cumsum(stays) - 1)[targets]
            labels = tuple(label for label, stay in zip(labels, stays, strict=True) if stay)
        places = np.cumsum(keep) - 1
        splits = {name: places[members[keep[members]]] for name, members in self.splits.items()}
        return replace(
            self,
            inputs=Files(self.inputs[index] for index in kept),
            masks=self.masks and Files(self.masks[index] for index in kept),
            targets=targets,
            labels=labels,
            splits={name: members for name, members in splits.items() if len(members)},
            names=[self.name(index) for index in kept],
            columns={name: [cells[i] for i in kept] for name, cells in self.columns.items()},
        )

    @cached_property
    def digests(self) -> np.ndarray:
        """A 64-bit hash of each input's content. Shape (examples,)."""
        if hasattr(self.inputs, "digests"):
            return self.inputs.digests
        inputs = self.inputs
        if names := getattr(getattr(inputs, "dtype", None), "names", None):
            inputs = map(repr, inputs[sorted(names)].tolist())
        hashes = (hashlib.blake2b(_content(one), digest_size=8).digest() for one in inputs)
        return np.frombuffer(b"".join(hashes), dtype="<u8")

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the content, which stays the same when files are moved or recompressed."""
        splits = sorted(self.splits)
        outline = [self.kind, self.labels, [(name, len(self.splits[name])) for name in splits]]
        digest = hashlib.sha256(json.dumps(outline).encode())
        digest.update(self.digests.tobytes())
        if self.masks is not None:
            digest.update(self.masks.stored.digests.tobytes())
        targets = self.targets.view("<i8") if self.task == "regress" else self.targets
        for indices in (targets, *(self.splits[name] for name in splits)):
            digest.update(indices.astype("<i8").tobytes())
        return digest.hexdigest()


def members_of_splits(split_of: Sequence[str] | np.ndarray) -> dict[str, np.ndarray]:
    """`Dataset.splits`, from the split of each example."""
    names = np.asarray(split_of)
    return {split: np.flatnonzero(names == split) for split in SPLITS if split in names}


def _content(one: np.ndarray | str) -> bytes:
    return one.encode(errors="surrogatepass") if isinstance(one, str) else one.tobytes()


class Item(NamedTuple):
    """One thing to classify: what to call it, and its raw input or why it has none.

    Attributes:
        file: Of a case with a file per channel, the first. `name` is then a path without a channel.
    """

    name: str
    raw: Any = None
    error: str | None = None
    row: int | None = None
    file: Path | None = None

    def place(self) -> str:
        """How a message points to it. A text given directly is its own name, so may be long."""
        if self.row is not None:
            return f"data row {self.row} of {self.name}"
        own_name = isinstance(self.raw, str) and self.raw == self.name
        return repr(self.name[:40]) if own_name else self.name
