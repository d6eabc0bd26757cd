"""Tables as labelled examples, by the roles of their columns."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from os.path import relpath
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from torchcaps.data.columns.marks import split_in_cell
from torchcaps.data.columns.pixels import as_images
from torchcaps.data.columns.roles import unused_columns
from torchcaps.data.columns.table import Columns
from torchcaps.data.dataset import Dataset, Files, members_of_splits
from torchcaps.data.features import frame_rows
from torchcaps.data.file_names import split_in_path
from torchcaps.data.formats.table import KnownTable, Table, read_table
from torchcaps.data.layouts.proposal import Scan
from torchcaps.data.load.lists import read_lists
from torchcaps.data.load.locate import Locator
from torchcaps.data.load.parallel import read_parallel
from torchcaps.data.load.row_labels import Rows, labelled_rows, masked_rows
from torchcaps.data.load.series import as_inputs, row_features, row_series, series_of_moments
from torchcaps.data.messages import quoted, some
from torchcaps.data.options import DataOptions
from torchcaps.data.patterns import Case, Folder
from torchcaps.data.reading import Reading, Roles, TableFile
from torchcaps.errors import TorchcapsError, option, reporting, warn

_GUARD = re.compile(r"^'(?=\s*[-=+@－＝＋＠])")  # It keeps a spreadsheet from seeing a formula.


class Part(NamedTuple):
    """One table, and the columns of its inputs and labels."""

    split: str
    columns: Columns
    inputs: list[int]
    labels: list[int]


def read_tables(scan: Scan, files: Sequence[TableFile], known: KnownTable) -> list[Table]:
    """Each is read once. The names and the sheet of the first help to read the others."""
    tables: list[Table] = []
    for file in files:
        key, path = replace(file, split="train"), scan.path_of(file.path)
        if key not in scan.tables and file.labels:
            scan.tables[key] = read_parallel(path, scan.path_of(file.labels), scan.options, known)
        elif key not in scan.tables:
            scan.tables[key] = read_table(path, scan.options, known)
        tables.append(scan.tables[key])
        first = tables[0]
        known = replace(
            known, sheet=first.sheet, columns=first.names if first.header else known.columns
        )
    return tables


def list_tables(scan: Scan, reading: Reading) -> Dataset:
    tables = read_tables(scan, reading.tables, reading.known_table())
    given = [(str(file.split), table) for file, table in zip(reading.tables, tables, strict=True)]
    dataset = table_examples(given, reading, scan.options, scan.root, str(scan.path.resolve()))
    if not (reading.split_lists and dataset.lists_files):
        return dataset
    names = [
        str(one[0] if isinstance(one, tuple) else one).replace("\\", "/") for one in dataset.inputs
    ]
    listed = read_lists(scan, reading.split_lists, [Case(name, {}, {}) for name in names])
    rest = "" if any(one.split == "train" for one in listed.values()) else "train"
    splits = [listed[row].split or rest if row in listed else rest for row in range(len(names))]
    return replace(dataset, splits=members_of_splits(splits)).only(np.array(splits) != "")


def table_examples(
    given: Sequence[tuple[str, Table]],
    reading: Reading,
    options: DataOptions,
    root: Folder,
    source: str,
) -> Dataset:
    """The examples in tables, each of a split. Files are listed, and not decoded."""
    roles = reading.roles
    assert roles is not None
    parts = [part for split, table in given if (part := _part(split, table, roles, given[0][1]))]
    tables = [part.columns.table for part in parts]
    rows = _rows(parts, roles)
    if roles.manifest:
        cells = {name: own[0] for name, own in rows.others.items()}
        found: Any = {name: cells.get(name) for name in ("kind", "task", "window")}
        if (found["window"] or "").isdecimal():
            found["window"] = int(found["window"])
        stated = DataOptions(**found)
        reading = replace(reading, kind=reading.kind or stated.kind, window=stated.window)
        reading = replace(reading, task=reading.task or stated.task)
    if roles.series:
        series, firsts = series_of_moments(
            parts, roles, source, [*rows.labels.values(), rows.splits]
        )
        rows = rows.take(firsts)
    if reading.task == "segment":
        kept, classes, targets, coding = masked_rows(rows, source), tuple[str, ...](), None, None
    else:
        kept, classes, targets, coding = labelled_rows(rows, reading, options, source)
    if unmarked := [row for row in kept if not rows.splits[row]]:
        cell = rows.others[roles.split][unmarked[0]] if roles.split in rows.others else ""
        raise TorchcapsError(
            f"{rows.places[unmarked[0]]} has {quoted(cell)} in the column {roles.split!r}. Write "
            f"train, val or test there, or give {option('split_column', 'none')}."
        )
    places, rows = rows.places, rows.take(kept) if len(kept) < len(rows.places) else rows
    inputs: Any = rows.inputs
    kind = {"text": "text", "numbers": "signal"}.get(roles.holds, "image")
    if roles.holds == "numbers":
        signals = (
            [series[row] for row in kept]
            if roles.series
            else row_series(parts, kept, places, source)
        )
        inputs = as_inputs(signals, rows.places)
    elif roles.holds == "features":
        inputs, kind = row_features(parts, kept, places, roles, source), "features"
    elif roles.manifest and reading.kind == "features":
        inputs, kind = _records(inputs, source), "features"
    elif roles.holds == "pixels":
        inputs, last = as_images(inputs, rows.places, roles.channels_last)
        roles = replace(roles, channels_last=last)
    dataset = Dataset(
        kind=kind,
        source=source,
        inputs=inputs,
        targets=np.zeros((len(kept), 0), bool) if targets is None else targets,
        labels=classes,
        splits=members_of_splits(rows.splits),
        names=rows.places,
        columns=rows.others,
        reading=replace(
            reading,
            roles=roles,
            label_coding=coding,
            group=roles.group if roles.group in rows.others else None,
            sheet=tables[0].sheet,
            encodings={table.checksum: table.encoding for table in tables if table.encoding},
            dialects={table.checksum: vars(table.dialect) for table in tables if table.dialect},
        ),
        unused=unused_columns(parts[0].columns, roles),
    )
    return _with_files(dataset, rows, tables, root) if roles.holds == "paths" else dataset


def _records(cells: Sequence[str], source: str) -> np.ndarray:
    """In a manifest, the features of a row are one JSON object."""
    problem = f"Each input of {source} must be a JSON object of the same features"
    with reporting(problem, of=(ValueError, LookupError, TypeError)):
        records = [*map(json.loads, cells)]
        return frame_rows({n: np.array([one[n] for one in records], object) for n in records[0]})


def _homes(tables: Sequence[Table]) -> list[str]:
    """The tables of splits may be namesakes in folders of their own."""
    apart = len({table.path.parent for table in tables}) > 1
    return [f"{table.path.parent.name}/" if apart else "" for table in tables]


def _rows(parts: Sequence[Part], roles: Roles) -> Rows:
    tables = [part.columns.table for part in parts]
    files = [home + table.path.name for home, table in zip(_homes(tables), tables, strict=True)]
    rows = Rows(
        inputs=[cell for part in parts for cell in _inputs(part, roles)],
        labels={
            name: [cell for part in parts for cell in part.columns.cells(part.labels[place])]
            for place, name in enumerate(roles.labels)
        },
        others=_other_columns(parts, roles),
        places=[
            f"{file} row {n}" for file, t in zip(files, tables, strict=True) for n, _ in t.rows
        ],
        splits=[split for part in parts for split in _splits(part, roles)],
        tables=[number for number, table in enumerate(tables) for _ in table.rows],
    )
    for cells in (
        (rows.inputs, *rows.labels.values(), *rows.others.values()) if roles.manifest else ()
    ):
        cells[:] = [_GUARD.sub("", cell) for cell in cells]
    return rows


def _inputs(part: Part, roles: Roles) -> Iterator[str]:
    """Of features and signals, one cell will do to tell whether the row is empty."""
    for _, row in part.columns.table.at_hand:
        first = roles.holds in ("features", "numbers") and part.columns.joined(row, part.inputs[:1])
        yield first or part.columns.joined(row, part.inputs)


def _part(split: str, table: Table, roles: Roles, first: Table) -> Part | None:
    """None for a test table without labels."""
    columns = Columns(table, roles)
    inputs, labels = (columns.placed(roles, names) for names in (roles.inputs, roles.labels))
    if table is not first and roles.header and not table.header:
        inputs = columns.recalled("inputs")
    unlabelled = all(map(columns.is_blank, labels))
    if (
        (inputs or roles.holds == "pixels")
        and unlabelled
        and split == "test"
        and table is not first
    ):
        warn(
            f"Ignoring {table.path.name}, which has no labels in a column {_listed(roles.labels)} "
            f"as {first.path.name} has."
        )
        return None
    for found, names in ((inputs, roles.inputs), (labels, roles.labels)):
        if len(found) < len(names):
            fix = "as in training" if table is first else f"of {first.path.name}"
            raise TorchcapsError(
                f"{table.path} needs the column {_listed(names)} {fix}, but has "
                f"{_listed(table.names)}. Give all splits the same columns."
            )
    return Part(split, columns, inputs, labels)


def _listed(names: Sequence[str]) -> str:
    return some([quoted(name) for name in names], 12)


def _other_columns(parts: Sequence[Part], roles: Roles) -> dict[str, list[str]]:
    """The cells of the columns beside the inputs that every table has, unless all are empty."""
    columns, inputs = {}, {*roles.inputs}
    for name in (name for name in roles.names if name not in inputs):
        places = [(part.columns, part.columns.placed(roles, [name])) for part in parts]
        if all(found for _, found in places):
            columns[name] = [cell.strip() for own, (one,) in places for cell in own.cells(one)]
    return {name: cells for name, cells in columns.items() if any(cells)}


def _splits(part: Part, roles: Roles) -> list[str]:
    """Of each row. It is blank where the column of splits names none."""
    found = part.columns.placed(roles, [roles.split]) if roles.split else []
    if part.split != "train" or not found or roles.split in roles.inputs:
        return [part.split] * len(part.columns.table.at_hand)
    cells = part.columns.cells(found[0])
    meant = {cell: split_in_cell(cell, roles.split or "") or "" for cell in {*cells}}
    return [meant[cell] for cell in cells]


def _with_files(dataset: Dataset, rows: Rows, tables: Sequence[Table], root: Folder) -> Dataset:
    """A row whose id has several files gives an example for each, and these are a group."""
    reading, homes = dataset.reading, _homes(tables)

    def located(cells: Sequence[str], patterns: Sequence[str]) -> list[list[Any]]:
        locators, found = [Locator(root, table.path, patterns) for table in tables], []
        for cell, number in zip(cells, rows.tables, strict=True):
            embedded = tables[number].images.get(cell, None if cell else "")
            cases = [[embedded]] if embedded is not None else locators[number].cases(cell)
            found.append([tuple(files) if files[1:] else files[0] for files in cases])
        return found

    found = located([cell.replace("\n", "|") for cell in rows.inputs], reading.inputs)
    inputs = Files(one for own in found for one in own)
    cells = [
        homes[n] + one.replace("\\", "/") for n, one in zip(rows.tables, rows.inputs, strict=True)
    ]
    names = [cell or place for cell, place in zip(cells, rows.places, strict=True)]
    reading = replace(reading, channels=Locator(root, tables[0].path, reading.inputs).channels)
    dataset = replace(dataset, inputs=inputs, names=names, reading=reading)
    if (roles := reading.roles) and roles.split in roles.inputs:
        firsts = (own[0][0] if isinstance(own[0], tuple) else own[0] for own in found)
        folders = (Path(one).parent for one in firsts)
        below = (one.as_posix().removeprefix(root.path.as_posix()) for one in folders)
        rows = replace(rows, splits=[split_in_path(one) or "train" for one in below])
        dataset = replace(dataset, splits=members_of_splits(rows.splits))
    if reading.task == "segment":
        masks = located(rows.masks(), reading.masks)
        dataset = replace(dataset, task="segment", masks=Files(own[0] for own in masks))
    if len(inputs) > len(found):
        of = np.repeat(np.arange(len(found)), [*map(len, found)])
        if dataset.masks:
            raise TorchcapsError(
                f"{names[of[np.diff(of).argmin()]]} has several files for one mask."
            )
        rows = replace(rows, others={"group": names, **rows.others}).take(of.tolist())
        dataset = replace(
            dataset,
            targets=dataset.targets[of],
            splits=members_of_splits(rows.splits),
            names=[relpath(one[0] if isinstance(one, tuple) else one, root.path) for one in inputs],
            columns=rows.others,
            reading=replace(reading, group=reading.group or "group"),
        )
    _warn_of_rival_rows(inputs, dataset.targets, dataset.names or ())
    return dataset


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
