"""Tables as labelled examples: texts, the paths of images, or their pixels."""

from collections.abc import Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from torchcaps.data.dataset import DataOptions, Dataset, members_of_splits
from torchcaps.data.labels import cased_letters, class_key, encode_labels, label_key
from torchcaps.data.messages import counted, quoted, some
from torchcaps.data.numbers import as_number, decimal_mark, is_number
from torchcaps.data.regression import are_measurements, wanted_task
from torchcaps.data.signals.recordings import as_inputs
from torchcaps.data.tables.cells import SEPARATORS
from torchcaps.data.tables.columns import Columns, split_in_cell
from torchcaps.data.tables.folder import TableFile, labels_beside, table_files
from torchcaps.data.tables.image_paths import image_folders, locate
from torchcaps.data.tables.label_cells import RowLabels, read_labels
from torchcaps.data.tables.parallel import read_parallel
from torchcaps.data.tables.parts import Part, first_part, later_part, other_columns
from torchcaps.data.tables.pixels import as_images
from torchcaps.data.tables.series import as_series
from torchcaps.data.tables.table import Table, read_table
from torchcaps.data.tables.withheld import withheld_rows
from torchcaps.data.tables.words import CATEGORY, LABEL, RATING, name_key, says
from torchcaps.errors import TorchcapsError, logger, option, warn


def read_tables(path: Path, options: DataOptions, hint: Mapping[str, Any]) -> Dataset:
    """Read one table, or a folder with some for each split."""
    return read_table_files(table_files(path), options, hint, source=str(path.resolve()))


def read_table_files(
    files: Sequence[TableFile], options: DataOptions, hint: Mapping[str, Any], *, source: str
) -> Dataset:
    def read(file: TableFile, hint: Mapping[str, Any]) -> tuple[str, Table]:
        if file.labels:
            return file.split, read_parallel(file.path, file.labels, options, hint)
        return file.split, read_table(file.path, options, hint)

    split, first = read(files[0], hint)
    if not files[0].labels and _lacks_labels(first, options, hint):
        files = [file._replace(labels=labels_beside(file.path)) for file in files]
        split, first = read(files[0], hint)
    alike = {**hint, "sheet": first.sheet}
    if first.header:  # Its names help to find the header of the others.
        alike |= {"header": True, "columns": first.names}
    tables = [(split, first), *(read(file, alike) for file in files[1:])]
    return table_examples(tables, options, hint, source)


def _lacks_labels(table: Table, options: DataOptions, hint: Mapping[str, Any]) -> bool:
    """Whether a file beside it has a label for each row, and no column of its own claims to."""
    chosen = options.label_column or hint.get("label_columns")
    if chosen:
        own = not Columns(table).lacks(chosen)
    else:
        own = any(says(name, LABEL | CATEGORY | RATING) for name in table.names)
    if own or not table.header or not (beside := labels_beside(table.path)):
        return False
    labels = read_table(beside, options, hint)
    return len(labels.at_hand) == len(table.at_hand) and labels.names[-1] not in table.names


def table_examples(
    given: Sequence[tuple[str, Table]], options: DataOptions, hint: Mapping[str, Any], source: str
) -> Dataset:
    """The examples in tables, each of a split. The first decides the columns of all."""
    (split, table), *later = given
    first, reading = first_part(split, table, options, hint)
    rest = (later_part(split, other, reading, table.path.name) for split, other in later)
    parts = [first, *filter(None, rest)]
    tables = [part.columns.table for part in parts]
    # The tables of splits may be namesakes in folders of their own.
    apart = len({table.path.parent for table in tables}) > 1
    homes = [f"{table.path.parent.name}/" if apart else "" for table in tables]
    files = [home + table.path.name for home, table in zip(homes, tables, strict=True)]
    places = [f"{file} row {n}" for file, t in zip(files, tables, strict=True) for n, _ in t.rows]
    inputs = [p.columns.joined(row, p.inputs) for p in parts for _, row in p.columns.table.rows]
    others = other_columns(parts)
    part_of = np.repeat(np.arange(len(parts)), [len(table.at_hand) for table in tables])
    splits = [parts[number].split for number in part_of.tolist()]
    marks = _split_column(parts, others, reading)
    if marks:
        logger.info("Splits are from the column %r.", marks)
        split_by_cell = {cell: split_in_cell(cell) or "" for cell in {*others[marks]}}
        splits = [split_by_cell[cell] for cell in others[marks]]

    label_cells = {
        name: [cell for part in parts for cell in part.columns.cells(part.labels[place])]
        for place, name in enumerate(reading["label_columns"])
    }
    numbers = _numbers(label_cells, places, wanted_task(options, hint), source)
    found = numbers or read_labels(label_cells, places, options.label_separator, hint)
    missing = options.missing_label or hint.get("missing_label") or ("none" if numbers else None)
    withheld, missing = withheld_rows(
        found.rows, splits, missing, ask=not hint.get("label_columns")
    )
    blank = [row for row, labels in enumerate(found.rows) if labels is None]
    for row in withheld:
        found.rows[row] = None
    # A reading without this key is of a run that merged all cases and left out blank cells. Its
    # data must read as it did then.
    legacy = "label_columns" in hint and "cased_labels" not in hint
    cased = hint.get("cased_labels", [] if legacy else None)
    if cased is None:
        cased = cased_letters(_spellings(found, part_of))
    noun = "path" if reading["paths"] else "picture" if reading["pixels"] else "text"
    noun = "signal" if reading.get("series") else noun
    kept = _usable(found, inputs, places, source, noun)
    several = bool(hint.get("multi_label")) or any(
        len({class_key(label, cased) for label in labels}) != 1
        for labels in {tuple(found.rows[row] or ()) for row in kept}
    )
    if several and blank and not legacy:
        negatives = _negatives(blank, found, splits, inputs, places)
        kept, blank = sorted([*kept, *negatives]), sorted({*blank} - {*negatives})
    if left_out := [places[row] for row in blank]:
        warn(f"Leaving out {counted(len(left_out), 'row')} without a label: {some(left_out)}.")
    if marks and (unmarked := [row for row in kept if not splits[row]]):
        raise TorchcapsError(
            f"{places[unmarked[0]]} has {quoted(others[marks][unmarked[0]])} in the column "
            f"{marks!r}. Write train, val or test there, or rename the column."
        )
    examples = [found.rows[row] or () for row in kept]
    labels, targets = encode_labels(
        examples, several=several, source=Path(source).name, also=found.declared, cased=cased
    )
    held = f"{counted(len(labels), 'label')}, {'any number' if several else 'one'} per {noun}"
    logger.info(f"Read {counted(len(kept), noun)} with {'a number each' if numbers else held}.")

    raw: Any = [inputs[row] for row in kept]
    names = [places[row] for row in kept]
    if reading.get("series"):
        cells = [p.columns.picked(row, p.inputs) for p in parts for _, row in p.columns.table.rows]
        mark = decimal_mark(chain.from_iterable(cells), source)
        raw = as_inputs([as_series(cells[row], mark, places[row]) for row in kept], names)
    if reading["pixels"]:
        raw, reading["channels_last"] = as_images(raw, names, hint.get("channels_last"))
    for number, table in enumerate(tables if reading["paths"] else ()):
        rows = [row for row in np.flatnonzero(part_of[kept] == number).tolist() if raw[row]]
        folders = image_folders(table.path, [raw[row] for row in rows])
        for row in rows:
            names[row] = homes[number] + raw[row].replace("\\", "/")
            raw[row] = table.images.get(raw[row]) or locate(folders, raw[row])
    if reading["paths"]:
        _warn_of_rival_rows(raw, targets, names)
    return Dataset(
        kind=noun if noun in ("text", "signal") else "image",
        source=source,
        inputs=raw,
        targets=targets,
        labels=labels,
        splits=members_of_splits([splits[row] for row in kept]),
        names=names,
        columns={name: [cells[row] for row in kept] for name, cells in others.items()},
        reading={
            **reading,
            "encodings": {table.checksum: table.encoding for table in tables if table.encoding},
            "dialects": {table.checksum: vars(table.dialect) for table in tables if table.dialect},
            "multi_label": several,
            "cased_labels": cased,
            "column_per_label": bool(found.declared) and not found.indicators,
            "indicators": found.indicators,
            "missing_label": missing,
            "label_separators": found.separators,
            "whole_labels": [one for one in labels if any(mark in one for mark in SEPARATORS)],
        },
    )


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
        if (parts and {*parts} <= distinct) or not are_measurements(rough, len(cells)):
            return None
    mark = decimal_mark(cells, source)
    values = [as_number(cell, mark) for cell in cells]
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


def _warn_of_rival_rows(images: Sequence[Any], targets: np.ndarray, names: Sequence[str]) -> None:
    """A table may have a row for each box or tag of an image, which are no examples each."""
    first: dict[Any, bytes] = {}
    rivals = {
        name
        for image, target, name in zip(images, targets, names, strict=True)
        if image and first.setdefault(image, target.tobytes()) != target.tobytes()
    }
    if rivals:
        warn(
            f"Rows with different labels name the same image: {some(sorted(rivals))}. Each row is "
            "an example. If an image has several labels, put them in one cell, such as a|b."
        )


def _split_column(
    parts: Sequence[Part], others: Mapping[str, list[str]], reading: Mapping[str, Any]
) -> str | None:
    """The column that gives each row's split, where the files do not."""
    if any(part.split != "train" for part in parts):
        return None
    columns = parts[0].columns
    free = [name for name in others if name not in reading["label_columns"]]
    for name in sorted(free, key=lambda name: name_key(name) != "split"):
        cells = {*others[name]}
        if len(cells) > 50:
            continue
        splits = [split_in_cell(cell) for cell in cells]
        # A table of texts that says test throughout is one split of a set, and all there is.
        named = name_key(name) == "split" and len({*splits} - {None}) > (not reading["paths"])
        if named or (all(splits) and columns.holds_splits(columns.names.index(name))):
            return name
    return None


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
