"""Tables as labelled examples: texts, or the paths of images."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from torchcaps.data.dataset import DataOptions, Dataset, members_of_splits
from torchcaps.data.labels import cased_letters, class_key, encode_labels, label_key
from torchcaps.data.messages import counted, logger, quoted, some, warn
from torchcaps.data.tables.cells import SEPARATORS
from torchcaps.data.tables.folder import SPLIT_WORDS, split_files
from torchcaps.data.tables.image_paths import image_folder, locate
from torchcaps.data.tables.label_cells import RowLabels, read_labels
from torchcaps.data.tables.parts import Part, first_part, later_part, other_columns
from torchcaps.data.tables.table import Table, read_table
from torchcaps.data.tables.words import name_key
from torchcaps.errors import TorchcapsError, option


def read_tables(path: Path, options: DataOptions, hint: Mapping[str, Any]) -> Dataset:
    """Read one table, or a folder with one for each split."""
    files = split_files(path) if path.is_dir() else {"train": path}
    return read_table_files(files, options, hint, source=str(path.resolve()))


def read_table_files(
    files: Mapping[str, Path], options: DataOptions, hint: Mapping[str, Any], *, source: str
) -> Dataset:
    """Read a table for each split."""
    (split, path), *later = files.items()
    first = read_table(path, options, hint)
    alike = {**hint, "sheet": first.sheet}
    if first.header:  # Its names help to find the header of the others.
        alike |= {"header": True, "columns": first.names}
    tables = [(split, read_table(other, options, alike)) for split, other in later]
    return table_examples([(split, first), *tables], options, hint, source)


def table_examples(
    tables: Sequence[tuple[str, Table]], options: DataOptions, hint: Mapping[str, Any], source: str
) -> Dataset:
    """The examples in tables, each of a split. The first decides the columns of all."""
    (split, table), *later = tables
    first, reading = first_part(split, table, options, hint)
    parts = (later_part(split, other, reading, table.path.name) for split, other in later)
    return _examples([first, *filter(None, parts)], reading, options, hint, source)


def _examples(
    parts: Sequence[Part],
    reading: Mapping[str, Any],
    options: DataOptions,
    hint: Mapping[str, Any],
    source: str,
) -> Dataset:
    tables = [part.columns.table for part in parts]
    places = [f"{name} row {n}" for t in tables for name in [t.path.name] for n, _ in t.rows]
    inputs = [p.columns.joined(row, p.inputs) for p in parts for _, row in p.columns.table.rows]
    label_cells = {
        name: [cell for part in parts for cell in part.columns.cells(part.labels[place])]
        for place, name in enumerate(reading["label_columns"])
    }
    found = read_labels(label_cells, places, options.label_separator, hint)
    others = other_columns(parts)
    part_of = np.repeat(np.arange(len(parts)), [len(table.at_hand) for table in tables])
    split_of = np.array([part.split for part in parts])[part_of]
    marks = next((name for name in others if name_key(name) == "split"), None)
    if marks in reading["label_columns"]:
        marks = None
    # A reading without this key is of a run that merged all cases and left out blank cells. Its
    # data must read as it did then.
    legacy = "label_columns" in hint and "cased_labels" not in hint
    cased = hint.get("cased_labels", [] if legacy else None)
    if cased is None:
        cased = cased_letters(_spellings(found, part_of))
    noun = "path" if reading["paths"] else "text"
    kept = _usable(found, inputs, places, source, noun)
    several = bool(hint.get("multi_label")) or any(
        len({class_key(label, cased) for label in labels}) != 1
        for labels in {tuple(found.rows[row] or ()) for row in kept}
    )
    blank = [row for row, labels in enumerate(found.rows) if labels is None]
    if several and blank and not legacy:
        marked = map(label_key, others[marks]) if marks else split_of
        negatives = _negatives(blank, found, [*zip(split_of, marked, strict=True)], inputs, places)
        kept, blank = sorted([*kept, *negatives]), sorted({*blank} - {*negatives})
    if missing := [places[row] for row in blank]:
        warn(f"Leaving out {counted(len(missing), 'row')} without a label: {some(missing)}.")
    examples = [found.rows[row] or () for row in kept]
    labels, targets = encode_labels(
        examples, several=several, source=Path(source).name, also=found.declared, cased=cased
    )
    logger.info(
        f"Read {counted(len(kept), noun)} with {counted(len(labels), 'label')}, "
        f"{'any number' if several else 'one'} per {noun}."
    )

    inputs, names = [inputs[row] for row in kept], [places[row] for row in kept]
    others = {name: [cells[row] for row in kept] for name, cells in others.items()}
    split_of, part_of = split_of[kept], part_of[kept]
    if marks and len(parts) == 1 and reading["paths"]:
        split_of = _marked_splits(marks, others[marks], names, split_of)
    if reading["paths"]:
        names = [cell.replace("\\", "/") or name for cell, name in zip(inputs, names, strict=True)]
        for number, table in enumerate(tables):
            rows = np.flatnonzero(part_of == number).tolist()
            folder = image_folder(table.path, [inputs[row] for row in rows])
            for row in rows:
                inputs[row] = inputs[row] and locate(folder, inputs[row])
    return Dataset(
        kind="image" if reading["paths"] else "text",
        source=source,
        inputs=inputs,
        targets=targets,
        labels=labels,
        splits=members_of_splits(split_of),
        names=names,
        columns=others,
        reading={
            **reading,
            "encodings": {table.checksum: table.encoding for table in tables if table.encoding},
            "dialects": {table.checksum: vars(table.dialect) for table in tables if table.dialect},
            "multi_label": several,
            "cased_labels": cased,
            "column_per_label": bool(found.declared),
            "label_separators": found.separators,
            "whole_labels": [one for one in labels if any(mark in one for mark in SEPARATORS)],
        },
    )


def _usable(
    found: RowLabels, texts: list[str], places: list[str], source: str, noun: str
) -> list[int]:
    """The labelled rows that are examples. The other labelled ones are named in a warning."""
    labelled = {row: labels for row, labels in enumerate(found.rows) if labels is not None}
    if not any(labelled.values()):
        raise TorchcapsError(f"No row of {source} has a label. Check {option('label_column')}.")
    if not any(texts[row] for row in labelled):
        raise TorchcapsError(
            f"No labelled row of {source} has a {noun}. Check {option('text_column')}."
        )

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
    blank: list[int], found: RowLabels, splits: Sequence[Any], texts: list[str], places: list[str]
) -> list[int]:
    """Where a row may have any number of labels, the blank rows that mean it has none.

    A split without a single label, be it a file or marked in a column, is unlabelled instead.
    """
    labelled = {split for split, labels in zip(splits, found.rows, strict=True) if labels}
    rows = [row for row in blank if texts[row] and splits[row] in labelled]
    if rows:
        warn(
            f"Taking a blank cell to mean none of the labels, in {counted(len(rows), 'row')}: "
            f"{some([places[row] for row in rows])}. Remove any that are not labelled yet."
        )
    return rows


def _marked_splits(
    column: str, cells: list[str], places: list[str], unmarked: np.ndarray
) -> np.ndarray:
    """The split of each row, if the column names splits."""
    marks = np.array([SPLIT_WORDS.get(cell.lower(), "") for cell in cells])
    if (marks == "").all():
        return unmarked
    if (marks == "").any():
        row = int((marks == "").argmax())
        raise TorchcapsError(
            f"{places[row]} has {quoted(cells[row])} in the column {column!r}. "
            "Write train, val or test there, or rename the column."
        )
    logger.info("Splits are from the column %r.", column)
    return marks
