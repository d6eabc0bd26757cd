"""The rows of one sheet of an xlsx workbook."""

import datetime
import zipfile
import zlib
from pathlib import Path
from typing import Any

from torchcaps.data.messages import logger, quoted, some, warn
from torchcaps.data.tables import limits
from torchcaps.data.tables.cells import Row
from torchcaps.data.tables.words import name_key
from torchcaps.data.tables.workbook_guard import check_size, repack
from torchcaps.errors import TorchcapsError, option


def read_sheet(path: Path, sheet: str | int | None, prefer: str | None) -> tuple[str, list[Row]]:
    """The name and rows of `sheet`; by default of `prefer`, or else of the longest sheet."""
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        with repack(path) as file, CalamineWorkbook.from_filelike(file) as book:
            chosen = _choose(book, path, sheet, prefer)
            values = chosen.to_python(skip_empty_area=False) if chosen.height else []
            check_size(path, _fill_merged(values, chosen.merged_cell_ranges or []))
    except TorchcapsError:
        raise
    except BaseException as error:
        damage = (CalamineError, zipfile.BadZipFile, zlib.error, EOFError, OSError, ValueError)
        # A panic in calamine's Rust arrives as a BaseException whose class cannot be imported.
        panic = type(error).__name__ == "PanicException"
        if not (panic or isinstance(error, (*damage, RuntimeError, OverflowError))):
            raise
        raise TorchcapsError(
            f"{path} cannot be read as an xlsx workbook ({error}). Save it again as xlsx or CSV."
        ) from error
    return chosen.name, [(number, list(map(_cell, row))) for number, row in enumerate(values, 1)]


def _choose(book: Any, path: Path, sheet: str | int | None, prefer: str | None) -> Any:
    from python_calamine import SheetTypeEnum, SheetVisibleEnum

    names = book.sheet_names
    if sheet is not None:
        alike = [name for name in names if name_key(name) == name_key(str(sheet))]
        if isinstance(sheet, str) and alike:
            return book.get_sheet_by_name(sheet if sheet in alike else alike[0])
        if str(sheet) in map(str, range(1, len(names) + 1)):
            return book.get_sheet_by_index(int(sheet) - 1)
        raise TorchcapsError(
            f"{path} has no sheet {sheet!r}. Give {option('sheet')} one of: "
            f"{some([quoted(name) for name in names], 30)}."
        )
    shapes = {}
    best, cells = None, 0
    for about in book.sheets_metadata:
        if about.typ == SheetTypeEnum.WorkSheet and about.visible == SheetVisibleEnum.Visible:
            one = book.get_sheet_by_name(about.name)
            cells += one.height * one.width
            if cells > limits.MAX_CELLS:
                raise TorchcapsError(
                    f"The sheets of {path} pass the limit of {limits.MAX_CELLS:,} cells. "
                    f"Choose one with {option('sheet')}."
                )
            if one.height:
                shapes[one.name] = (one.name == prefer, one.height, one.width)
                if best is None or shapes[one.name][:2] > shapes[best.name][:2]:
                    best = one
    if best is None:
        raise TorchcapsError(
            f"{path} is empty: no visible sheet has a cell. Check {option('sheet')}."
        )
    if others := [name for name in shapes if name != best.name]:
        message = (
            f"Reading the sheet {best.name!r} of {path.name}, and not "
            f"{some([quoted(name) for name in others])}; {option('sheet')} overrides that."
        )
        # A sheet as wide as the chosen one may well hold more of the data.
        if any(shapes[name][2] == best.width for name in others):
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
