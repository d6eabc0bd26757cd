"""The rows of a table that `predict` answers, and the way back from each to the file."""

from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from torchcaps.data.columns.features import number_columns
from torchcaps.data.columns.paths import PathColumns
from torchcaps.data.columns.pixels import as_images, pixel_columns
from torchcaps.data.columns.table import Columns
from torchcaps.data.columns.text import text_columns
from torchcaps.data.formats.cells import Unreadable
from torchcaps.data.formats.numbers import decimal_mark
from torchcaps.data.formats.recordings import read_recording
from torchcaps.data.formats.table import Table, read_table, stream_table
from torchcaps.data.load.locate import Locator
from torchcaps.data.load.series import as_feature, as_series, moments
from torchcaps.data.messages import counted, quoted, some
from torchcaps.data.options import DataOptions
from torchcaps.data.patterns import Folder
from torchcaps.data.reading import Reading
from torchcaps.errors import TorchcapsError, logger, option, warn


class Place(int):
    """A row's place among those with data, from 1.

    Attributes:
        number: What a spreadsheet or an editor calls the row.
        problem: Why it cannot be read, if so.
    """

    table: Table
    number: int
    problem: str | None


def _columns(path: Path, options: DataOptions, like: Reading) -> Columns | None:
    """Only a workbook is held in memory."""
    table = stream_table(path, options, like.known_table())
    return Columns(table, like.roles) if table.at_hand else None


def read_texts(
    path: Path, options: DataOptions | None = None, like: Reading | None = None
) -> Iterator[tuple[Place, str]]:
    """The texts of a table with or without labels, each with its place among the rows, from 1."""
    options = options or DataOptions()
    if not (columns := _columns(path, options, like or Reading())):
        return
    text = text_columns(columns, options)
    logger.info(
        f"{path.name}: text from {columns.describe(text)}; {option('text_column')} overrides that."
    )
    yield from ((row, columns.joined(cells, text)) for row, cells in _answered_rows(columns.table))


def listed_images(path: Path, options: DataOptions, like: Reading) -> Iterator[tuple[Place, Any]]:
    """The file or image in each row of a table, with the row's place. None for a blank cell.

    It is a path, a tuple of paths, the bytes of a file, or an array (height, width, channels).
    """
    if not (columns := _columns(path, options, like)):
        return
    table = columns.table
    if not options.text_column and (pixels := pixel_columns(columns)):
        for place, cells in _answered_rows(table):
            try:
                row, name = columns.joined(cells, pixels), f"{path.name} row {place.number}"
                images, _ = as_images(
                    [row], [name], like.roles.channels_last if like.roles else None
                )
                yield place, np.moveaxis(images[0], 0, 2)
            except TorchcapsError as error:
                place.problem = place.problem or str(error)
                yield place, None
        return
    root = Folder(path.absolute().parent)
    if like.channels:  # The run's patterns put its cases together.
        options = DataOptions(**{**options.given(), "inputs": like.inputs})
    paths = PathColumns(columns, root, options)
    if not (found := paths.inputs(expected=True)):
        raise columns.ask("has no column of image files", "input_column")
    logger.info("%s: files from %s.", path.name, columns.describe(found))
    locate = Locator(root, path, [one for column in found for one in paths.patterns(column)])
    for place, cells in _answered_rows(table):
        cell = columns.joined(cells, found).replace("\n", "|")
        if like.recordings and cell in table.images:
            sound = read_recording(Path(cell), content=table.images.pop(cell))
            yield place, like.recordings.apply(sound, cell)
        elif not cell or cell in table.images:
            yield place, table.images.pop(cell, None)
        else:
            files, *others = locate.cases(cell)
            if others:
                place.problem = f"{cell} in {path.name} names several examples. Give their folder."
            yield place, tuple(files) if files[1:] else Path(files[0])


def listed_series(
    path: Path, options: DataOptions, like: Reading
) -> Iterator[tuple[Place, np.ndarray | None]]:
    """The numbers in each row of a table, with the row's place."""
    if not (columns := _columns(path, options, like)):
        return
    if not (found := number_columns(columns, options, "signal", labelled=False)):
        raise columns.ask("has no columns of numbers", "input_column")
    mark = decimal_mark((cell for one in found.inputs for cell in columns.cells(one)), path)
    for place, cells in _answered_rows(columns.table):
        values = None
        try:
            if not place.problem:
                row = columns.picked(cells, found.inputs)
                values = as_series(row, mark, f"{path.name} row {place.number}")
        except TorchcapsError as error:
            place.problem = str(error)
        yield place, values


def listed_features(
    path: Path, options: DataOptions, like: Reading, names: Sequence[str], words: Collection[str]
) -> Iterator[tuple[Place, dict[str, Any]]]:
    """The cells of a run's features in each row, by their names. `words` are no numbers."""
    if not (columns := _columns(path, options, like)):
        return
    if options.input_column:
        found = columns.find(options.input_column, "input_column")
    elif columns.table.header and not all(map(str.isdecimal, names)):
        if missing := [name for name in names if columns.named(name) is None]:
            raise TorchcapsError(f"{path} lacks the run's column {some(missing)}.")
        found = [columns.named(name) or 0 for name in names]
    else:
        found = columns.recalled("inputs") or [*range(len(columns.names))]
    if len(found) != len(names):
        problem = f"has {counted(len(found), 'column')}, but the run takes {len(names):,} features"
        raise columns.ask(problem, "input_column", " for each")
    numeric = [one for one, name in zip(found, names, strict=True) if name not in words]
    mark = decimal_mark((cell for one in numeric for cell in columns.cells(one)), path)
    for place, cells in _answered_rows(columns.table):
        row: dict[str, Any] = dict(zip(names, columns.picked(cells, found), strict=True))
        for name in row.keys() - words:
            number = as_feature(row[name], mark)
            if number is None and not place.problem:
                place.problem = (
                    f"{path.name} row {place.number} has {quoted(row[name])} in the column "
                    f"{name!r} of numbers. Mend it, or leave it blank."
                )
            row[name] = number
        yield place, row


def listed_moments(
    path: Path, options: DataOptions, like: Reading
) -> Iterator[tuple[str, np.ndarray]]:
    """Each series of a table that has a row for each moment, with its id."""
    columns = Columns(read_table(path, options, like.known_table()), like.roles)
    if not (found := number_columns(columns, options, "signal", labelled=False)):
        raise columns.ask("has no columns of numbers", "input_column")
    for name, _, values in moments(columns, found.inputs, found.series, found.order):
        yield name, values


def _answered_rows(table: Table) -> Iterator[tuple[Place, list[str]]]:
    """The cells of each row with its place, and a warning if empty rows shift the places."""
    start, skipped, first = table.at_hand[0][0], 0, 0
    for index, (number, cells) in enumerate(table.rows):
        skipped = number - start - index
        if skipped and not first:
            first = start + index
        place = Place(index + 1)
        place.table, place.number = table, number
        place.problem = cells.problem if isinstance(cells, Unreadable) else None
        yield place, cells
    if skipped:
        warn(
            f"{table.path.name} has {counted(skipped, 'row')} without data among the others, first "
            f"row {first}. Such rows get no answer and are not counted; "
            f"{option('out')} keeps them in place."
        )
