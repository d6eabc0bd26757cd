"""Tables as labelled texts to train on, and as texts to classify."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from torchcaps.data.dataset import DataOptions, Dataset
from torchcaps.data.tables.cells import SEPARATORS, label_key
from torchcaps.data.tables.columns import Columns
from torchcaps.data.tables.label_cells import RowLabels, read_labels
from torchcaps.data.tables.labels import cased_letters, class_key, encode_labels
from torchcaps.data.tables.messages import counted, logger, some, warn
from torchcaps.data.tables.parts import Part, PathFinder, other_columns, read_parts
from torchcaps.data.tables.places import Place, answered_rows
from torchcaps.data.tables.table import open_hinted
from torchcaps.data.tables.words import name_key
from torchcaps.errors import TorchcapsError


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
    parts, reading = read_parts(files, options, hint, find_paths)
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
        columns=other_columns(parts, kept),
        reading={
            **reading,
            "multi_label": several,
            "cased_labels": cased,
            "column_per_label": bool(found.declared),
            "label_separators": found.separators,
            "whole_labels": [one for one in labels if any(mark in one for mark in SEPARATORS)],
        },
    )


def _join(cells: list[str], columns: Sequence[int]) -> str:
    return "\n".join(filter(None, (cells[c].strip() for c in columns if c < len(cells))))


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
    blank: list[int], found: RowLabels, parts: list[Part], texts: list[str], places: list[str]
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
