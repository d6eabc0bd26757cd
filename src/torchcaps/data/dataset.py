"""Labelled examples as a reader found them, and the inputs of `predict`, before preprocessing."""

import codecs
import hashlib
import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Annotated, Any, ClassVar, Literal, NamedTuple

import numpy as np
from msgspec import Meta

from torchcaps.errors import TorchcapsError, option, reporting
from torchcaps.validation import Count, Share, check_options

_Separator = Annotated[str, Meta(min_length=1, description="what stands between labels, or none")]
_Folders = Annotated[
    Literal["classes", "parts", "skip"], Meta(description="classes, parts or skip")
]
_Kind = Annotated[
    Literal["image", "text", "signal", "volume"], Meta(description="image, text, signal or volume")
]
_Task = Annotated[
    Literal["classify", "regress", "segment"], Meta(description="classify, regress or segment")
]
IN_MEMORY = "the data in memory"
"""The `Dataset.source` of what no file holds."""

SPLITS = ("train", "validation", "test")
Split = dict[str, np.ndarray]
"""The sorted example indices of each of `SPLITS`. Validation and test may be empty."""


@dataclass(frozen=True, kw_only=True)
class DataOptions:
    """How to read and split data. None leaves the choice to torchcaps.

    Attributes:
        text_column: Names or numbers (from 1) of the columns to join into the text, or of the
            column of image files. One name or a list may be given, and becomes a tuple. An entry
            such as "subject,body" means several columns, unless one has exactly that name.
        label_column: Likewise. Several columns mean one column per label.
        label_separator: What stands between the labels in one cell. "none" forbids splitting,
            and "space" is a space.
        sheet: The name or number (from 1) of a workbook's sheet.
        encoding: Of text files, by any name that Python knows.
        missing_label: The label that stands for none, such as -1. "none" makes every label a class.
        folders: "classes" takes each folder as the class that it is named. "skip" leaves out
            a test/ beside the classes, and "parts" also joins those that differ by a number.
        kind: What the examples are, where their shape could mean two things.
        task: Whether the targets are classes, numbers or masks.
        window: The samples into which recordings are cut, or the side of segmentation's patches.
    """

    SPLITTING: ClassVar[tuple[str, ...]] = (
        "val_fraction",
        "test_fraction",
        "group_column",
        "group_pattern",
    )
    """The fields that concern splitting. The others concern reading."""

    text_column: tuple[str | int, ...] | None = None
    label_column: tuple[str | int, ...] | None = None
    label_separator: _Separator | None = None
    sheet: str | int | None = None
    encoding: str | None = None
    val_fraction: Share | None = None
    test_fraction: Share | None = None
    group_column: str | int | None = None
    group_pattern: str | None = None
    missing_label: str | None = None
    folders: _Folders | None = None
    kind: _Kind | None = None
    task: _Task | None = None
    window: Count | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "text_column", _columns(self.text_column, "text_column"))
        object.__setattr__(self, "label_column", _columns(self.label_column, "label_column"))
        check_options(self)
        if self.missing_label is not None:
            object.__setattr__(self, "missing_label", str(self.missing_label))
        if self.sheet is not None and not _is_name_or_number(self.sheet):
            raise TorchcapsError(
                f"{option('sheet')} must be a name or a number from 1; got {self.sheet!r}."
            )
        if self.encoding is not None:
            try:
                "".encode(codecs.lookup(self.encoding).name)  # Refuses codecs such as zip.
            except (LookupError, TypeError, ValueError) as error:
                raise TorchcapsError(
                    f"{option('encoding')} {self.encoding!r} is unknown. Try utf-8, cp1252 or "
                    "gb18030."
                ) from error
        if (self.val_fraction or 0) + (self.test_fraction or 0) >= 1:
            raise TorchcapsError(
                f"{option('val_fraction')} and {option('test_fraction')} leave nothing to train "
                "on; lower them."
            )
        if self.group_pattern is not None:
            pattern = f"{option('group_pattern')} {self.group_pattern!r}"
            with reporting(f"{pattern} is no regular expression", of=(re.error, TypeError)):
                re.compile(self.group_pattern)


def _is_name_or_number(value: object) -> bool:
    return bool(value.strip()) if isinstance(value, str) else type(value) is int and value >= 1


def _columns(given: object, name: str) -> tuple[str | int, ...] | None:
    if given is None:
        return None
    columns: tuple[Any, ...] = tuple(given) if isinstance(given, list | tuple) else (given,)
    if not all(map(_is_name_or_number, columns)):
        raise TorchcapsError(
            f"{option(name)} takes names of columns, or numbers from 1; got {given!r}."
        )
    return columns or None


@dataclass(frozen=True, kw_only=True, eq=False)
class Dataset:
    """Raw examples and their labels.

    Attributes:
        kind: The kind of input, which selects the preprocessing and the models.
        source: What reads it again: an absolute path, or the name of a data set.
        inputs: One raw input per example. Images in one array are
            (examples, channels, height, width); users' files and arrays are a `StoredArrays`,
            which is indexed alike. Signals are (examples, channels, length), volumes
            (examples, channels, depth, height, width), and texts a list of strings.
        targets: With one label each, int64 indices into `labels`, of shape (examples,).
            With several, booleans of shape (examples, classes), and likewise the classes that
            each mask holds. In regression, float64 of shape (examples,).
        labels: The names of the classes, or the name of the number.
        splits: The examples of each split that the data brings. Unsplit data is all `train`.
        names: What the user calls each example. None where examples have only a position.
        columns: Further values per example, by column name, that can define groups.
        reading: What the reader chose, such as a table's columns, in values fit for JSON.
            Given as `hint`, it makes a reader choose the same in another file.
        task: `classify`, `regress` or `segment`.
        masks: To segment, the `Masks`.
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
    reading: Mapping[str, Any] = field(default_factory=dict)
    task: str = "classify"
    masks: Any = None
    groups: np.ndarray | None = None

    @property
    def multi_label(self) -> bool:
        """Whether an example may have any number of labels."""
        return self.targets.ndim == 2 and self.task == "classify"

    @property
    def lists_files(self) -> bool:
        """Whether the inputs are the paths of images that are yet to be decoded."""
        return self.kind == "image" and isinstance(self.inputs, list)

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
        if hasattr(self.inputs, "digests"):
            return self.inputs.digests
        hashes = (hashlib.blake2b(_content(one), digest_size=8).digest() for one in self.inputs)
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
    """One thing to classify: what to call it, and its raw input or why it has none."""

    name: str
    raw: Any = None
    error: str | None = None
    row: int | None = None

    def place(self) -> str:
        """How a message points to it. A text given directly is its own name, so may be long."""
        if self.row is not None:
            return f"data row {self.row} of {self.name}"
        own_name = isinstance(self.raw, str) and self.raw == self.name
        return repr(self.name[:40]) if own_name else self.name
