"""Tables as labelled texts to train on, and as texts to classify."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from torchcaps.data.dataset import DataOptions, Dataset
from torchcaps.data.tables import limits
from torchcaps.data.tables.cells import SEPARATORS, Row, label_key
from torchcaps.data.tables.columns import Columns
from torchcaps.data.tables.label_cells import RowLabels, read_labels
from torchcaps.data.tables.labels import cased_letters, class_key, encode_labels
from torchcaps.data.tables.messages import counted, logger, quoted, some, warn
from torchcaps.data.tables.places import Place, answered_rows
from torchcaps.data.tables.table import Table, open_table
from torchcaps.data.tables.words import name_key
from torchcaps.errors import TorchcapsError

PathFinder = Callable[[Columns, DataOptions, Mapping[str, Any]], int | None]
"""Finds the column of a table that lists image files in place of texts."""


@dataclass(frozen=True)
class _Part:
    """One file: its rows, and where its text and labels are."""

    split: str
    rows: list[Row]
    columns: Columns
    text: list[int]
    labels: list[int]

    def others(self) -> dict[str, int]:
        names = self.columns.names
        return {name: column for column, name in enumerate(names) if column not in self.text}


def read_texts(
    path: Path, options: DataOptions | None = None, hint: Mapping[str, Any] | None = None
) -> Iterator[tuple[Place, str]]:
    """The texts of a table with or without labels, each with its place among the rows, from 1.

    Only a workbook is held in memory. `hint` is an earlier `Dataset.reading`.
    """
    options, hint = options or DataOptions(), hint or {}
    table = open_hinted(path, options, hint, lenient=True)
    if not table.head:
        return
    columns = Columns(table, table.head)
    text = columns.choose_text(options, hint)
    logger.info(
        "%s: text from %s; --text-column overrides that.", path.name, columns.describe(text)
    )
    yield from ((place, _join(cells, text)) for place, cells in answered_rows(table))


def read_table_files(
    files: Mapping[str, Path],
    options: DataOptions,
    hint: Mapping[str, Any] | None,
    *,
    source: str,
    find_paths: PathFinder | None = None,
) -> Dataset:
    """Read a table for each split. The first decides the columns of all.

    If `find_paths` finds a column, its cells are the inputs and `reading["paths"]` is true.
    """
    hint = hint or {}
    parts, reading = _read_parts(files, options, hint, find_paths)
    noun = "path" if reading.get("paths") else "text"
    places = [f"{p.columns.table.path.name} row {number}" for p in parts for number, _ in p.rows]
    texts = [_join(cells, part.text) for part in parts for _, cells in part.rows]
    label_cells = {
        name: [cell for part in parts for cell in part.columns.cells(part.labels[place])]
        for place, name in enumerate(reading["label_columns"])
    }
    found = read_labels(label_cells, places, options.label_separator, hint)
    part_of = np.repeat(np.arange(len(parts)), [len(part.rows) for part in parts])
    # A reading without this key is of a run that merged all cases and left out blank cells. Its
    # data must read as it did then.
    legacy = "label_columns" in hint and "cased_labels" not in hint
    cased = hint.get("cased_labels", [] if legacy else None)
    if cased is None:
        cased = cased_letters(_spellings(found, part_of))
    kept = _usable(found, texts, places, source, noun)
    several = bool(hint.get("multi_label")) or any(
        len({class_key(label, cased) for label in labels}) != 1
        for labels in {tuple(found.rows[row] or ()) for row in kept}
    )
    blank = [row for row, labels in enumerate(found.rows) if labels is None]
    if several and not legacy:
        negatives = _negatives(blank, found, parts, texts, places)
        kept, blank = sorted([*kept, *negatives]), sorted({*blank} - {*negatives})
    if missing := [places[row] for row in blank]:
        warn(f"Leaving out {counted(len(missing), 'row')} without a label: {some(missing)}.")
    examples = [found.rows[row] or () for row in kept]
    labels, targets = encode_labels(
        examples, several=several, source=Path(source).name, also=found.declared, cased=cased
    )

    part_of = part_of[kept]
    splits = {part.split: np.flatnonzero(part_of == place) for place, part in enumerate(parts)}
    logger.info(
        "Read %s with %s, %s per %s.",
        counted(len(kept), noun),
        counted(len(labels), "label"),
        "any number" if several else "one",
        noun,
    )
    return Dataset(
        kind="text",
        source=source,
        inputs=[texts[row] for row in kept],
        targets=targets,
        labels=labels,
        splits=splits,
        names=[places[row] for row in kept],
        columns=_other_columns(parts, kept),
        reading={
            **reading,
            "multi_label": several,
            "cased_labels": cased,
            "column_per_label": bool(found.declared),
            "label_separators": found.separators,
            "whole_labels": [one for one in labels if any(mark in one for mark in SEPARATORS)],
        },
    )


def open_hinted(
    path: Path, options: DataOptions, hint: Mapping[str, Any], *, lenient: bool = False
) -> Table:
    """Open a table, with what the options and an earlier reading say of its header and sheet."""
    given = [str(name) for name in (*(options.text_column or ()), *(options.label_column or ()))]
    expected = [*given, *",".join(given).split(",")]
    if hint.get("header"):
        expected += hint.get("columns", ())
    return open_table(path, options, expected, hint.get("sheet"), lenient=lenient)


def _join(cells: list[str], columns: Sequence[int]) -> str:
    return "\n".join(filter(None, (cells[c].strip() for c in columns if c < len(cells))))


def _all_rows(table: Table) -> list[Row]:
    rows = []
    for row in table.rows:
        rows.append(row)
        if len(rows) * len(table.names) > limits.MAX_CELLS:
            raise TorchcapsError(
                f"{table.path} passes the limit of {limits.MAX_CELLS:,} cells in row {row[0]}. "
                "Remove the columns that hold neither text nor labels."
            )
    if not rows:
        raise TorchcapsError(f"{table.path} has a header, but no rows. Add one for each example.")
    return rows


def _read_parts(
    files: Mapping[str, Path],
    options: DataOptions,
    hint: Mapping[str, Any],
    find_paths: PathFinder | None,
) -> tuple[list[_Part], dict[str, Any]]:
    (split, path), *later = files.items()
    table = open_hinted(path, options, hint)
    rows = _all_rows(table)
    columns = Columns(table, rows)
    paths = find_paths(columns, options, hint) if find_paths else None
    text = columns.choose_text(options, hint) if paths is None else [paths]
    labels = columns.choose_labels(options, hint, text)
    logger.info(
        "%s: %s from %s, labels from %s; --text-column and --label-column override that.",
        path.name,
        "text" if paths is None else "images",
        columns.describe(text),
        columns.describe(labels),
    )
    # Columns that go by number here keep the names that they had before: they may be classes.
    names = table.names
    inherited = not table.header and columns.hinted(hint, "label_columns") == labels
    if inherited:
        names = hint["columns"]
    reading = {
        "header": table.header or (inherited and bool(hint.get("header"))),
        "sheet": table.sheet,
        "columns": list(names),
        "text_columns": [names[column] for column in text],
        "label_columns": [names[column] for column in labels],
    }
    if paths is not None:
        reading["paths"] = True
    parts = [_Part(split, rows, columns, text, labels)]
    for split, other in later:
        if part := _read_alike(split, other, options, reading, path):
            parts.append(part)
    return parts, reading


def _read_alike(
    split: str, path: Path, options: DataOptions, reading: Mapping[str, Any], first: Path
) -> _Part | None:
    table = open_hinted(path, options, reading)
    rows = _all_rows(table)
    columns = Columns(table, rows)
    if not reading["header"] and len(table.names) == len(reading["columns"]):
        text = columns.find([int(name) for name in reading["text_columns"]], "--text-column")
        labels = columns.find([int(name) for name in reading["label_columns"]], "--label-column")
    else:
        text = columns.hinted(reading, "text_columns", quiet=True)
        labels = columns.hinted(reading, "label_columns", quiet=True)
    unlabelled = not any(any(map(str.strip, columns.cells(column))) for column in labels)
    if text and unlabelled and split == "test":
        label = some([quoted(name) for name in reading["label_columns"]])
        warn(f"Ignoring {path.name}, which has no labels in a column {label} as {first.name} has.")
        return None
    for found, key in ((text, "text_columns"), (labels, "label_columns")):
        if len(found) < len(reading[key]):
            raise TorchcapsError(
                f"{path} needs the column {some([quoted(name) for name in reading[key]], 12)} of "
                f"{first.name}, but has {some([quoted(name) for name in table.names], 12)}. "
                "Give all splits the same columns."
            )
    return _Part(split, rows, columns, text, labels)


def _usable(
    found: RowLabels, texts: list[str], places: list[str], source: str, noun: str
) -> list[int]:
    """The labelled rows that are examples. The other labelled ones are named in a warning."""
    labelled = {row: labels for row, labels in enumerate(found.rows) if labels is not None}
    if not any(labelled.values()):
        raise TorchcapsError(f"No row of {source} has a label. Check --label-column.")
    if not any(texts[row] for row in labelled):
        raise TorchcapsError(f"No labelled row of {source} has a {noun}. Check --text-column.")

    # A total or a note below the table may stand in the label column.
    spellings = {label for row, labels in labelled.items() if texts[row] for label in labels}
    real = set(map(label_key, spellings))
    empty = [row for row in labelled if not texts[row]]
    notes = [row for row in empty if real.isdisjoint(map(label_key, labelled[row]))]
    if notes:
        warn(
            f"Leaving out {counted(len(notes), 'row')} with neither a {noun} nor a label that "
            f"a {noun} has: {some([places[row] for row in notes])}."
        )
    for row in notes:
        del labelled[row]
    if noun == "text" and (kept := [places[row] for row in empty if row in labelled]):
        logger.info("Keeping %s: %s.", counted(len(kept), "empty text"), some(kept))
    return list(labelled)


def _spellings(found: RowLabels, part_of: np.ndarray) -> list[set[str]]:
    """The labels in each file."""
    files: list[set[str]] = [set() for _ in range(part_of[-1] + 1)]
    for part, labels in zip(part_of.tolist(), found.rows, strict=True):
        files[part].update(labels or ())
    return files


def _negatives(
    blank: list[int], found: RowLabels, parts: list[_Part], texts: list[str], places: list[str]
) -> list[int]:
    """Where a row may have any number of labels, the blank rows that mean it has none.

    A split without a single label, be it a file or marked in a column, is unlabelled instead.
    """
    if not blank:
        return []
    splits = []
    for part in parts:
        column = next((c for name, c in part.others().items() if name_key(name) == "split"), None)
        marks = [""] * len(part.rows) if column is None else part.columns.cells(column)
        splits += [(part.split, label_key(mark)) for mark in marks]
    labelled = {split for split, labels in zip(splits, found.rows, strict=True) if labels}
    rows = [row for row in blank if texts[row] and splits[row] in labelled]
    if rows:
        warn(
            f"Taking a blank cell to mean none of the labels, in {counted(len(rows), 'row')}: "
            f"{some([places[row] for row in rows])}. Remove any that are not labelled yet."
        )
    return rows


def _other_columns(parts: list[_Part], kept: list[int]) -> dict[str, list[str]]:
    """Those beside the text that every file has."""
    others = [part.others() for part in parts]
    columns = {}
    for name in others[0]:
        if all(name in other for other in others):
            cells = [
                cell
                for part, other in zip(parts, others, strict=True)
                for cell in part.columns.cells(other[name])
            ]
            if any(cells):
                columns[name] = [cells[row].strip() for row in kept]
    return columns
