"""The options that say how to read and split data."""

import codecs
import os
import re
from dataclasses import dataclass, fields
from typing import Annotated, Any, ClassVar, Literal

from msgspec import Meta

from torchcaps.errors import TorchcapsError, option, reporting
from torchcaps.validation import Count, Share, check_options

_Separator = Annotated[str, Meta(min_length=1, description="what stands between labels, or none")]
_Folders = Annotated[
    Literal["classes", "parts", "skip"], Meta(description="classes, parts or skip")
]
_MaskValues = Annotated[Literal["classes", "objects"], Meta(description="classes or objects")]
_Kind = Annotated[
    Literal["image", "text", "signal", "volume", "features"],
    Meta(description="image, text, signal, volume or features"),
]
_Task = Annotated[
    Literal["classify", "regress", "segment"], Meta(description="classify, regress or segment")
]


@dataclass(frozen=True, kw_only=True)
class DataOptions:
    """How to read and split data. None leaves the choice to torchcaps.

    Attributes:
        text_column: Names or numbers (from 1) of the columns to join into the text, or of the
            column of image files. One name or a list may be given, and becomes a tuple. An entry
            such as "subject,body" means several columns, unless one has exactly that name.
        input_column: Likewise, of paths or numbers. Several columns of paths are channels.
        label_column: Likewise. Several columns mean one column per label.
        id_column: Likewise. The rows that share their values are the moments of one series.
        split_column, group_column: One such column each, or "none".
        inputs, masks: Patterns of paths below DATA, such as "{split}/{label}/*.png".
        ignore: Patterns of the files and folders that are no part of the data.
        data_table: The tables of a folder to read.
        split_list: Files that list the examples of a split, or "none".
        label_separator: What stands between the labels in one cell. "none" forbids splitting,
            and "space" is a space.
        sheet: The name or number (from 1) of a workbook's sheet.
        encoding: Of text files, by any name that Python knows.
        missing_label: The label that stands for none, such as -1. "none" makes every label a class.
        mask_values: Whether each value in the masks is a class, or one object of a single class.
        folders: "classes" takes each folder as the class that it is named, and "parts" joins those
            that differ by a number. "skip" leaves out a test/ beside them, or inputs without masks.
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
    mask_values: _MaskValues | None = None
    folders: _Folders | None = None
    kind: _Kind | None = None
    task: _Task | None = None
    window: Count | None = None
    input_column: tuple[str | int, ...] | None = None
    id_column: tuple[str | int, ...] | None = None
    split_column: str | int | None = None
    inputs: tuple[str, ...] | None = None
    masks: tuple[str, ...] | None = None
    ignore: tuple[str, ...] | None = None
    data_table: tuple[str, ...] | None = None
    split_list: tuple[str, ...] | None = None

    def given(self) -> dict[str, Any]:
        """Those that have a value."""
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return {name: value for name, value in values.items() if value is not None}

    def __post_init__(self) -> None:
        for name in ("text_column", "input_column", "label_column", "id_column"):
            object.__setattr__(self, name, _columns(getattr(self, name), name))
        for name in ("inputs", "masks", "ignore", "data_table", "split_list"):
            object.__setattr__(self, name, _patterns(getattr(self, name), name))
        if self.text_column and self.input_column:
            raise TorchcapsError(
                f"Give {option('text_column')} or {option('input_column')}, not both."
            )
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


def _patterns(given: object, name: str) -> tuple[str, ...] | None:
    listed: Any = given if isinstance(given, list | tuple) else [] if given is None else [given]
    if not all(isinstance(one, str | os.PathLike) and os.fspath(one) for one in listed):
        raise TorchcapsError(f"{option(name)} takes paths below DATA, or patterns; got {given!r}.")
    return tuple(os.fspath(one).replace("\\", "/").removeprefix("./") for one in listed) or None
