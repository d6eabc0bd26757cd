"""Which rows of a table are examples, and their classes or numbers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from torchcaps.data.formats.cells import SEPARATORS
from torchcaps.data.formats.numbers import as_number, as_numbers, decimal_mark, is_number
from torchcaps.data.labels import cased_letters, class_key, encode_labels, label_key, without_stops
from torchcaps.data.load.label_cells import RowLabels, read_labels
from torchcaps.data.load.withheld import withheld_rows
from torchcaps.data.messages import counted, quoted, some
from torchcaps.data.options import DataOptions
from torchcaps.data.reading import LabelCoding, Reading
from torchcaps.data.regression import are_measurements
from torchcaps.errors import TorchcapsError, logger, option, warn

_NOUNS = {"text": "text", "paths": "path", "pixels": "picture", "numbers": "signal"}


@dataclass(frozen=True)
class Rows:
    """The cells of all tables of a data set. Each list has an entry for each row.

    Attributes:
        labels, others: By the column's name. `others` has all columns but the inputs.
        places: What a message calls the row.
        tables: The number of its table.
    """

    inputs: list[str]
    labels: dict[str, list[str]]
    others: dict[str, list[str]]
    places: list[str]
    splits: list[str]
    tables: list[int]

    def take(self, rows: Sequence[int]) -> "Rows":
        def taken(cells: Any) -> Any:
            if isinstance(cells, dict):
                return {name: taken(own) for name, own in cells.items()}
            return [cells[row] for row in rows]

        return Rows(**taken(vars(self)))

    def masks(self) -> list[str]:
        """The paths in all label columns, between bars."""
        cells = zip(*self.labels.values(), strict=True)
        return ["|".join(filter(None, map(str.strip, row))) for row in cells]


def masked_rows(rows: Rows, source: str) -> list[int]:
    """Those that name an input and a mask."""
    whole = [all(cells) for cells in zip(rows.inputs, rows.masks(), strict=True)]
    if not any(whole):
        raise TorchcapsError(f"No row of {source} has a mask. Check {option('label_column')}.")
    if blank := [place for place, kept in zip(rows.places, whole, strict=True) if not kept]:
        warn(f"Leaving out {counted(len(blank), 'row')} without an input or a mask: {some(blank)}.")
    return [row for row, kept in enumerate(whole) if kept]


def labelled_rows(
    rows: Rows, reading: Reading, options: DataOptions, source: str
) -> tuple[list[int], tuple[str, ...], np.ndarray, LabelCoding]:
    """The rows that are kept, `Dataset.labels` and `Dataset.targets`, and their spelling.

    If the reading has a `label_coding`, that is followed.
    """
    assert reading.roles is not None
    cells, inputs, places, splits = rows.labels, rows.inputs, rows.places, rows.splits
    noun = _NOUNS.get(reading.roles.holds, "example")
    known, plain = reading.label_coding, reading.roles.manifest
    numbers = _numbers(cells, places, reading.task, source)
    found = numbers or read_labels(
        cells, places, options.label_separator or "|" * plain or None, known
    )
    stops = not (numbers or plain) and (not known or known.stops)
    if stops:
        found.rows[:] = without_stops(found.rows)
    missing = (
        options.missing_label or (known and known.missing) or ("none" if numbers or plain else None)
    )
    withheld, missing = withheld_rows(found.rows, splits, missing, ask=not known)
    blank = [row for row, labels in enumerate(found.rows) if labels is None]
    for row in withheld:
        found.rows[row] = None
    cased = known.cased if known else cased_letters(_spellings(found, rows.tables))
    kept = _usable(found, inputs, places, source, noun)
    several = bool(known and known.several) or any(
        len({class_key(label, cased) for label in labels}) != 1
        for labels in {tuple(found.rows[row] or ()) for row in kept}
    )
    if several and blank:
        negatives = _negatives(blank, found, splits, inputs, places)
        kept, blank = sorted([*kept, *negatives]), sorted({*blank} - {*negatives})
    if left_out := [places[row] for row in blank]:
        warn(f"Leaving out {counted(len(left_out), 'row')} without a label: {some(left_out)}.")
    examples = [found.rows[row] or () for row in kept]
    labels, targets = encode_labels(
        examples, several=several, source=Path(source).name, also=found.declared, cased=cased
    )
    held = f"{counted(len(labels), 'label')}, {'any number' if several else 'one'} per {noun}"
    logger.info(f"Read {counted(len(kept), noun)} with {'a number each' if numbers else held}.")
    coding = LabelCoding(
        several=several,
        per_column=bool(found.declared) and not found.indicators,
        indicators=found.indicators,
        separators=tuple(found.separators),
        whole=tuple(one for one in labels if any(mark in one for mark in SEPARATORS)),
        cased=tuple(cased),
        missing=missing,
        stops=stops,
    )
    return kept, labels, targets, coding


def _numbers(
    columns: Mapping[str, Sequence[str]], places: Sequence[str], task: str | None, source: str
) -> RowLabels | None:
    """The label cells in one spelling, if they are numbers to predict."""
    cells, *others = columns.values()
    if others and task == "regress":
        raise TorchcapsError(
            f"Regression predicts one number. Choose one {option('label_column')}."
        )
    distinct = {*cells}
    filled = [cell for cell in distinct if is_number(cell)]
    if (
        others
        or task == "classify"
        or (task is None and len(filled) < max(3, 0.9 * len(distinct) - 1))
    ):
        return None
    if task is None:
        rough = {as_number(cell) or as_number(cell, ",") or 0 for cell in filled}
        # 3,5 lists two classes if those also stand alone.
        parts = [part.strip() for cell in filled if "," in cell for part in cell.split(",")]
        if (parts and {*parts} <= distinct) or not are_measurements(rough, len(cells), *columns):
            return None
    mark = decimal_mark(cells, source)
    values = as_numbers(cells, mark)
    if None in values:
        row = values.index(None)
        raise TorchcapsError(
            f"{places[row]} has {quoted(cells[row])} among the numbers to predict. Mend it or "
            f"leave it blank; or if they are classes, give {option('task', 'classify')}."
        )
    *earlier, last = np.array(values, float)
    if len(earlier) > 3 and last and abs(np.nansum(earlier) / last - 1) < 1e-4:
        warn(f"{places[-1]} has the sum of the numbers above it. Taking it for their total.")
        values[-1] = np.nan
    return RowLabels([[repr(value)] if value == value else None for value in values])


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


def _spellings(found: RowLabels, part_of: Sequence[int]) -> list[set[str]]:
    """The labels in each file."""
    files: list[set[str]] = [set() for _ in range(part_of[-1] + 1)]
    for part, labels in zip(part_of, found.rows, strict=True):
        files[part].update(labels or ())
    return files


def _negatives(
    blank: list[int], found: RowLabels, splits: Sequence[str], texts: list[str], places: list[str]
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
