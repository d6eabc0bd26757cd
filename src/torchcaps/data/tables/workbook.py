"""The rows of one sheet of an xlsx workbook."""

import datetime
import re
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from torchcaps.data.tables import limits
from torchcaps.data.tables.cells import Row
from torchcaps.data.tables.messages import logger, quoted, some, warn
from torchcaps.data.tables.words import name_key
from torchcaps.errors import TorchcapsError

_FILLED_CELL = re.compile(rb"""[<:]c\s(?:[^<>:]*?\s)?r=["']([A-Za-z]+)(\d+)["'][^<>]*(?<!/)>""")
_SHARED_CELL = re.compile(rb"""\st=["']s["'][^<>]{0,200}>\s*<(?:\w+:)?v>(\d{1,9})<""")
_SHARED_END = re.compile(rb"</(?:\w+:)?si>|<(?:\w+:)?si/>")


def read_sheet(path: Path, sheet: str | int | None, prefer: str | None) -> tuple[str, list[Row]]:
    """The name and rows of `sheet`; by default of `prefer`, or else of the longest sheet."""
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        _check_size(path)
        with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as book:
            chosen = _choose(book, path, sheet, prefer)
            values = chosen.to_python(skip_empty_area=False) if chosen.height else []
            _fill_merged(values, chosen.merged_cell_ranges or [])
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


def _check_size(path: Path) -> None:
    """Calamine fills the rectangle around a sheet's cells and copies each shared string."""
    too_large = TorchcapsError(
        f"{path} unpacks to more than the limit of {limits.MAX_WORKBOOK_BYTES // 2**20} MiB for "
        "a workbook. Save the sheet as CSV."
    )
    with zipfile.ZipFile(path) as archive:
        names = archive.namelist()
        if "xl/workbook.xml" not in (name.lower().replace("\\", "/") for name in names):
            raise TorchcapsError(
                f"{path} is an archive, but no xlsx workbook. Unpack it, or save it as xlsx or CSV."
            )
        if sum(member.file_size for member in archive.infolist()) > limits.MAX_WORKBOOK_BYTES:
            raise too_large
        strings = [name for name in names if name.lower().endswith("sharedstrings.xml")]
        sizes = [len(one) for name in strings for one in _SHARED_END.split(archive.read(name))]
        copied = 0
        for name in set(names) - set(strings):
            content = archive.read(name)
            _check_extent(path, content)
            copied += sum(sizes[index] for index in _shared(content) if index < len(sizes))
        if copied > limits.MAX_WORKBOOK_BYTES:
            raise too_large


def _shared(content: bytes) -> Iterator[int]:
    return (int(match[1]) for match in _SHARED_CELL.finditer(content))


def _check_extent(path: Path, content: bytes) -> None:
    height, columns = 0, set()
    for match in _FILLED_CELL.finditer(content):
        columns.add(match[1])
        height = max(height, int(match[2]))
    last = max(columns, key=lambda letters: (len(letters), letters.upper()), default=b"")[:8]
    width = sum((letter - 64) * 26**place for place, letter in enumerate(last.upper()[::-1]))
    if width > limits.MAX_COLUMNS or height > limits.MAX_LINES or width * height > limits.MAX_CELLS:
        raise TorchcapsError(
            f"{path} has a sheet that reaches to column {last.decode()} and row {height}, beyond "
            f"the limit of {limits.MAX_COLUMNS:,} columns or {limits.MAX_CELLS:,} cells. Delete "
            "stray cells far from the table."
        )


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
            f"{path} has no sheet {sheet!r}. Give --sheet one of: "
            f"{some([quoted(name) for name in names], 30)}."
        )
    shapes = {}
    best = None
    for about in book.sheets_metadata:
        if about.typ == SheetTypeEnum.WorkSheet and about.visible == SheetVisibleEnum.Visible:
            one = book.get_sheet_by_name(about.name)
            if one.height:
                shapes[one.name] = (one.name == prefer, one.height, one.width)
                if best is None or shapes[one.name][:2] > shapes[best.name][:2]:
                    best = one
    if best is None:
        raise TorchcapsError(f"{path} is empty: no visible sheet has a cell. Check --sheet.")
    if others := [name for name in shapes if name != best.name]:
        message = (
            f"Reading the sheet {best.name!r} of {path.name}, and not "
            f"{some([quoted(name) for name in others])}; --sheet overrides that."
        )
        # A sheet as wide as the chosen one may well hold more of the data.
        if any(shapes[name][2] == best.width for name in others):
            warn(message)
        else:
            logger.info("%s", message)
    return best


def _fill_merged(values: list[list[Any]], ranges: list[Any]) -> None:
    """A cell that is merged down several rows, such as their common label, belongs to each."""
    filled_to: dict[int, int] = {}
    for (top, column), (bottom, right) in sorted(ranges):
        if column == right and filled_to.get(column, -1) < top < len(values):
            filled_to[column] = bottom
            if column < len(values[top]):
                for row in values[top + 1 : bottom + 1]:
                    row[column] = values[top][column]


def _cell(value: object) -> str:
    if isinstance(value, str):
        return value.replace("\r\n", "\n")
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return value.isoformat() if isinstance(value, datetime.date) else str(value)
