"""Tables of texts and labels: CSV and TSV files with the columns `text` and `label`."""

import csv
import gzip
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from torchcaps.data.dataset import DataOptions, Dataset
from torchcaps.errors import TorchcapsError


def label_key(label: str) -> str:
    """The form under which two spellings of a label are the same."""
    return " ".join(label.split()).casefold().removesuffix(".0")


def is_table(path: Path) -> bool:
    return path.is_file() and path.name.removesuffix(".gz").endswith((".csv", ".tsv"))


def read_text_file(path: Path, encoding: str | None = None) -> str:
    return path.read_text(encoding or "utf-8-sig")


def _column(path: Path, name: str) -> Iterator[str]:
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8") as file:
        tabs = ".tsv" in path.suffixes
        rows = csv.DictReader(file, delimiter="\t" if tabs else ",", quoting=3 if tabs else 0)
        if name not in (rows.fieldnames or ()):
            raise TorchcapsError(f"{path} has no column {name!r}.")
        yield from (row[name] for row in rows)


def read_texts(
    path: Path, options: DataOptions | None = None, hint: Mapping[str, Any] | None = None
) -> Iterator[tuple[int, str]]:
    return enumerate(_column(path, "text"), 1)


def read_tables(path: Path, options: DataOptions, hint: Mapping[str, Any] | None) -> Dataset:
    sets = [cell.split("|") for cell in _column(path, "label")]
    labels = sorted({label for one in sets for label in one})
    hot = np.array([[label in one for label in labels] for one in sets])
    several = hot.sum(1).max() > 1
    return Dataset(
        kind="text",
        source=str(path.resolve()),
        inputs=list(_column(path, "text")),
        targets=hot if several else hot.argmax(1),
        labels=tuple(labels),
        splits={"train": np.arange(len(sets))},
        names=[f"{path.name} row {row + 2}" for row in range(len(sets))],
        reading={
            "header": True,
            "text_columns": ["text"],
            "label_columns": ["label"],
            "label_separator": "|" if several else None,
        },
    )
