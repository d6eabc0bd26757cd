"""The rows of a table that `predict` answers, and the way back from each to the file."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from torchcaps.data.dataset import DataOptions, Item
from torchcaps.data.messages import counted
from torchcaps.data.numbers import decimal_mark
from torchcaps.data.tables.cells import Unreadable
from torchcaps.data.tables.columns import Columns
from torchcaps.data.tables.image_paths import image_folders, locate, path_column
from torchcaps.data.tables.pixels import as_images, pixel_columns
from torchcaps.data.tables.series import as_series, series_columns
from torchcaps.data.tables.table import Table, stream_table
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


def read_texts(
    path: Path, options: DataOptions | None = None, hint: Mapping[str, Any] | None = None
) -> Iterator[tuple[Place, str]]:
    """The texts of a table with or without labels, each with its place among the rows, from 1.

    Only a workbook is held in memory. `hint` is an earlier `Dataset.reading`.
    """
    options, hint = options or DataOptions(), hint or {}
    table = stream_table(path, options, hint)
    if not table.at_hand:
        return
    columns = Columns(table)
    text = columns.choose_text(options, hint)
    logger.info(
        f"{path.name}: text from {columns.describe(text)}; {option('text_column')} overrides that."
    )
    yield from ((place, columns.joined(cells, text)) for place, cells in _answered_rows(table))


def listed_images(
    path: Path, options: DataOptions, hint: Mapping[str, Any]
) -> Iterator[tuple[Place, Any]]:
    """The image in each row of a table, with the row's place from 1. None for a blank cell.

    It is a path, the bytes of a file, or an array (height, width, channels).
    """
    table = stream_table(path, options, hint)
    if not table.at_hand:
        return
    columns = Columns(table)
    if not options.text_column and (pixels := pixel_columns(columns, hint)):
        for place, cells in _answered_rows(table):
            try:
                row, name = columns.joined(cells, pixels), f"{path.name} row {place.number}"
                images, _ = as_images([row], [name], hint.get("channels_last"))
                yield place, np.moveaxis(images[0], 0, 2)
            except TorchcapsError as error:
                place.problem = place.problem or str(error)
                yield place, None
        return
    column = path_column(columns, options, hint, expected=True)
    if column is None:
        raise columns.ask("has no column of image files", "text_column")
    logger.info("%s: images from %s.", path.name, columns.describe([column]))
    folders = image_folders(path, columns.cells(column))
    for place, cells in _answered_rows(table):
        cell = columns.joined(cells, [column])
        yield place, (table.images.pop(cell, None) or Path(locate(folders, cell))) if cell else None


def listed_files(
    argument: str, path: Path, options: DataOptions, hint: Mapping[str, Any]
) -> Iterator[Item]:
    """`listed_images` as items."""
    for row, file in listed_images(path, options, hint):
        item = Item(argument, file, row.problem, row)
        missing = file is None and not item.error
        yield item._replace(error=f"There is no path in {item.place()}.") if missing else item


def listed_series(
    path: Path, options: DataOptions, hint: Mapping[str, Any]
) -> Iterator[tuple[Place, np.ndarray | None]]:
    """The numbers in each row of a table, with the row's place from 1."""
    table = stream_table(path, options, hint)
    if not table.at_hand:
        return
    columns = Columns(table)
    found = series_columns(columns, replace(options, kind="signal"), hint, labelled=False)
    if not found:
        raise columns.ask("has no columns of numbers", "text_column")
    mark = decimal_mark((cell for one in found for cell in columns.cells(one)), path)
    for place, cells in _answered_rows(table):
        values = None
        try:
            if not place.problem:
                row = columns.picked(cells, found)
                values = as_series(row, mark, f"{path.name} row {place.number}")
        except TorchcapsError as error:
            place.problem = str(error)
        yield place, values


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
