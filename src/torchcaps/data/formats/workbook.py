"""The rows of one sheet of a workbook: xlsx and ods by calamine, and xls by xlrd."""

import datetime
import io
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from torchcaps.data.formats import limits
from torchcaps.data.formats.cells import Row
from torchcaps.data.formats.words import name_key
from torchcaps.data.formats.workbook_guard import check_extent, check_size, repack
from torchcaps.data.messages import quoted, some
from torchcaps.errors import TorchcapsError, logger, option, reporting, warn

OLD_OFFICE = b"\xd0\xcf\x11\xe0"


class _Sheet(NamedTuple):
    """`merged` holds the first and the last cell of each range, as (row, column) from 0."""

    name: str
    height: int
    width: int
    values: Callable[[], list[list[Any]]]
    merged: list[Any]


_Book = tuple[dict[str, bool], Callable[[str], _Sheet]]
"""Whether each sheet is a visible one with cells, by name; and what loads one."""


def read_sheet(path: Path, sheet: str | int | None, prefer: str | None) -> tuple[str, list[Row]]:
    """The name and rows of `sheet`; by default of `prefer`, or else of the longest sheet."""
    with path.open("rb") as file:
        old = file.read(4) == OLD_OFFICE
    problem = f"{path} cannot be read as an xlsx or ods workbook"
    if old:
        problem = (
            f"{path} is an old Office file that is damaged or no workbook, or it has a password"
        )
    # Damage raises all types. A panic in calamine's Rust is not even an Exception.
    with reporting(problem, "Save it again as plain xlsx, or as CSV.", of=BaseException):
        chosen = _choose(_open_xls(path) if old else _open_zipped(path), path, sheet, prefer)
        values = chosen.values() if chosen.height else []
        check_size(path, _fill_merged(values, chosen.merged))
    return chosen.name, [(number, list(map(_cell, row))) for number, row in enumerate(values, 1)]


def _open_zipped(path: Path) -> _Book:
    from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    parts, is_xlsx = repack(path)
    book = CalamineWorkbook.from_filelike(parts)

    def load(name: str) -> _Sheet:
        one = book.get_sheet_by_name(name, load_merged_cells=is_xlsx)
        merged = one.merged_cell_ranges if is_xlsx else []
        return _Sheet(name, one.height, one.width, lambda: one.to_python(False), merged)

    shown = (SheetTypeEnum.WorkSheet, SheetVisibleEnum.Visible)
    return {one.name: (one.typ, one.visible) == shown for one in book.sheets_metadata}, load


def _open_xls(path: Path) -> _Book:
    """Not by calamine, which would reserve whatever room such a file declares."""
    import xlrd

    if path.stat().st_size > limits.MAX_XLS_BYTES:
        raise TorchcapsError(
            f"{path} is beyond the limit of {limits.MAX_XLS_BYTES // 2**20} MiB for xls. "
            "Save the sheet as CSV."
        )
    book = xlrd.open_workbook(
        file_contents=path.read_bytes(),
        logfile=io.StringIO(),
        formatting_info=True,
        ragged_rows=True,
    )

    def value(cell: Any) -> Any:
        if cell.ctype == xlrd.XL_CELL_DATE and 0 <= cell.value < 10**6:
            return xlrd.xldate_as_datetime(cell.value, book.datemode)
        if cell.ctype == xlrd.XL_CELL_BOOLEAN:
            return bool(cell.value)
        return "" if cell.ctype == xlrd.XL_CELL_ERROR else cell.value

    def load(name: str) -> _Sheet:
        one = book.sheet_by_name(name)
        rows = [[*map(value, row)] for row in one.get_rows()]
        check_extent(path, one.ncols, one.nrows, sum(map(len, rows)))
        check_size(path, sum(len(cell) for row in rows for cell in row if isinstance(cell, str)))
        merged = [((top, left), (end - 1, right - 1)) for top, end, left, right in one.merged_cells]
        padded = [row + [""] * (one.ncols - len(row)) for row in rows]
        return _Sheet(name, one.nrows, one.ncols, lambda: padded, merged)

    return {one.name: not one.visibility for one in book.sheets()}, load


def _choose(book: _Book, path: Path, sheet: str | int | None, prefer: str | None) -> _Sheet:
    visible, load = book
    names = list(visible)
    if sheet is not None:
        alike = [name for name in names if name_key(name) == name_key(str(sheet))]
        if isinstance(sheet, str) and alike:
            return load(sheet if sheet in alike else alike[0])
        if str(sheet) in map(str, range(1, len(names) + 1)):
            return load(names[int(sheet) - 1])
        raise TorchcapsError(
            f"{path} has no sheet {sheet!r}. Give {option('sheet')} one of: "
            f"{some([quoted(name) for name in names], 30)}."
        )
    widths = {}
    best, cells = None, 0
    for one in (load(name) for name in names if visible[name]):
        cells += one.height * one.width
        if cells > limits.MAX_CELLS:
            raise TorchcapsError(
                f"The sheets of {path} pass the limit of {limits.MAX_CELLS:,} cells. "
                f"Choose one with {option('sheet')}."
            )
        if one.height:
            widths[one.name] = one.width
            best = max(best or one, one, key=lambda it: (it.name == prefer, it.height))
    if best is None:
        raise TorchcapsError(
            f"{path} is empty: no visible sheet has a cell. Check {option('sheet')}."
        )
    if others := [name for name in widths if name != best.name]:
        message = (
            f"Reading the sheet {best.name!r} of {path.name}, and not "
            f"{some([quoted(name) for name in others])}; {option('sheet')} overrides that."
        )
        # A sheet as wide as the chosen one may well hold more of the data.
        if any(widths[name] == best.width for name in others):
            warn(message)
        else:
            logger.info("%s", message)
    return best


def _fill_merged(values: list[list[Any]], ranges: list[Any]) -> int:
    """A cell that is merged down several rows, such as their common label, belongs to each.

    Returns how many characters that adds.
    """
    copied = 0
    filled_to: dict[int, int] = {}
    for (top, column), (bottom, right) in sorted(ranges):
        if column == right and filled_to.get(column, -1) < top < len(values):
            filled_to[column] = bottom
            if column < len(values[top]):
                for row in values[top + 1 : bottom + 1]:
                    row[column] = values[top][column]
                    copied += len(str(row[column]))
    return copied


def _cell(value: object) -> str:
    if isinstance(value, str):
        return value.replace("\r\n", "\n")
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return value.isoformat() if isinstance(value, datetime.date) else str(value)
