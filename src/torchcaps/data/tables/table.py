"""A file of any format as named columns and a stream of rows. Nothing here knows of labels."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

from torchcaps.data.dataset import DataOptions
from torchcaps.data.tables import limits
from torchcaps.data.tables.cells import Row, Unreadable
from torchcaps.data.tables.decoding import TextFile
from torchcaps.data.tables.delimited import delimited_rows, find_dialect
from torchcaps.data.tables.header import find_start
from torchcaps.data.tables.messages import logger, quoted, some, warn
from torchcaps.data.tables.records import (
    FASTTEXT_COLUMNS,
    fasttext_rows,
    is_fasttext,
    json_lines,
    json_rows,
)
from torchcaps.data.tables.widths import even_rows, lacks_index_name, spilling_column, usual_width
from torchcaps.data.tables.workbook import read_sheet
from torchcaps.errors import TorchcapsError

_JSON_SUFFIXES = {".jsonl", ".ndjson", ".json"}
_SUFFIXES = {".csv", ".tsv", ".tab", ".xlsx", ".xlsm", ".xls", ".ods", *_JSON_SUFFIXES}
_OTHER_TEXT_SUFFIXES = {"", ".txt", ".ft", ".train", ".valid", ".dev", ".test"}
_HEAD_ROWS = 1000


@dataclass(frozen=True, kw_only=True)
class Table:
    """An open table.

    Attributes:
        names: Of the columns, all different. A column without a name goes by its number from 1.
            In JSON Lines the list grows when `rows` meets a new key.
        header: Whether the file names its columns.
        head: The first of `rows`.
        rows: Those with data, as wide as `names` is by then. They can be read once.
        typed: Reads the file again, and gives every row as it stands there. Of JSON Lines, a row
            is one cell that holds the line.
        heading: The header among those rows, if there is one.
    """

    path: Path
    names: list[str]
    header: bool
    head: list[Row]
    rows: Iterator[Row]
    typed: Callable[[], Iterator[Row]]
    heading: Row | None = None
    is_json: bool = False
    sheet: str | None = None


def is_table(path: Path) -> bool:
    """Whether a file is a table, rather than one document or an image.

    The name decides, except that a .txt file is a table if its lines have fastText's labels or
    equally many tabs.
    """
    if not path.is_file():
        return False
    if (suffix := _suffix(path)) not in _OTHER_TEXT_SUFFIXES:
        return suffix in _SUFFIXES
    try:
        lines = _first_lines(TextFile(path))
    except TorchcapsError:
        return False
    tabs = Counter(line.lstrip().count("\t") for line in lines)
    del tabs[0]
    even = max(tabs.values(), default=0)
    return is_fasttext(lines) or even >= max(2, 0.8 * len(lines))


def open_table(
    path: Path,
    options: DataOptions,
    expected: Collection[str] = (),
    sheet: str | None = None,
    *,
    lenient: bool = False,
) -> Table:
    """Open a table, whose content rather than its name tells the format.

    Args:
        expected: Names that its header may have.
        sheet: The sheet to prefer, if `options` names none.
        lenient: A faulty row is `Unreadable`, and the rest go on.
    """
    try:
        with path.open("rb") as raw:
            magic = raw.read(4)
    except OSError as error:
        raise TorchcapsError(f"Cannot read {path}: {error.strerror or error}.") from error
    if magic == b"\xd0\xcf\x11\xe0":
        raise TorchcapsError(
            f"{path} is an old Office file, or has a password. Save it as plain xlsx or CSV."
        )
    if magic == b"PK\x03\x04":
        sheet, rows = read_sheet(path, options.sheet, sheet)
        return _from_grid(path, rows.__iter__, expected, lenient, sheet=sheet)

    file = TextFile(path, options.encoding)
    file.report_guess()
    lines = _first_lines(file)
    starts = ["".join(line[:200].split()) for line in lines]
    as_json = _suffix(path) in _JSON_SUFFIXES and any(start[:1] in "{[" for start in starts)
    names: list[str] = []
    as_json = as_json or (bool(starts) and starts[0].startswith('{"'))
    if as_json:
        records = json_rows(file, names, lenient=lenient)
    elif is_fasttext(lines):
        names, records = list(FASTTEXT_COLUMNS), fasttext_rows(file)
    else:
        dialect = find_dialect(file)
        grid = partial(delimited_rows, file, dialect)
        return _from_grid(path, grid, expected, lenient, delimiter=dialect.delimiter)
    if not (head := _head(records)):
        raise _empty(path)
    typed = partial(json_lines if as_json else fasttext_rows, file)
    return Table(
        path=path,
        names=names,
        header=True,
        head=head,
        rows=chain(head, records),
        typed=typed,
        is_json=as_json,
    )


def open_hinted(
    path: Path, options: DataOptions, hint: Mapping[str, Any], *, lenient: bool = False
) -> Table:
    """Open a table, with what the options and an earlier reading say of its header and sheet."""
    given = [str(name) for name in (*(options.text_column or ()), *(options.label_column or ()))]
    expected = [*given, *",".join(given).split(",")]
    if hint.get("header"):
        expected += hint.get("columns", ())
    return open_table(path, options, expected, hint.get("sheet"), lenient=lenient)


def _suffix(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def _first_lines(file: TextFile) -> list[str]:
    return list(islice(filter(str.strip, file.lines()), 20))


def _head(rows: Iterator[Row]) -> list[Row]:
    head, size = [], 0
    for row in islice(rows, _HEAD_ROWS):
        head.append(row)
        size += len(row[1]) + sum(map(len, row[1]))
        if size > 4 * limits.MAX_ROW_CHARACTERS:
            break
    problems = [cells.problem for _, cells in head if isinstance(cells, Unreadable)]
    if 2 * len(problems) > len(head):  # It is rather the whole file that has another form.
        raise TorchcapsError(problems[0])
    return head


def _empty(path: Path) -> TorchcapsError:
    return TorchcapsError(f"{path} is empty. A table needs a row for each example.")


def _from_grid(
    path: Path,
    typed: Callable[[], Iterator[Row]],
    expected: Collection[str],
    lenient: bool,
    *,
    delimiter: str = "",
    sheet: str | None = None,
) -> Table:
    rows = (row for row in typed() if any(map(str.strip, row[1])))
    if not (head := _head(rows)):
        raise _empty(path)
    for number, cells in head:
        if len(cells) > limits.MAX_COLUMNS:
            raise TorchcapsError(
                f"{path} row {number} is beyond the limit of {limits.MAX_COLUMNS:,} columns. "
                "Remove those that hold neither text nor labels."
            )
    start, has_header = find_start(head, expected)
    if start:
        numbers = some([number for number, _ in head[:start]])
        title = quoted(" ".join(head[0][1]).strip())
        message = f"Skipping the title of {path.name}, {title}, in row {numbers}."
        if has_header:
            logger.info("%s", message)
        else:
            warn(message)
    heading = head[start] if has_header else None
    header = heading[1] if heading else None
    head = head[start + has_header :]
    if header is None:
        logger.info("%s has no header, so its columns go by number.", path.name)
        names = _names([""] * usual_width(head))
    elif lacks_index_name(header, head):
        heading = heading and (heading[0], ["", *header])
        names = _names(["", *header])
    else:
        names = _names(header)

    even = even_rows(
        path, chain(head, rows), names, header, delimiter, spilling_column(names, head), lenient
    )
    head = _head(even)
    return Table(
        path=path,
        names=names,
        header=has_header,
        head=head,
        rows=chain(head, even),
        typed=typed,
        heading=heading,
        sheet=sheet,
    )


def _names(header: list[str]) -> list[str]:
    names: dict[str, None] = {}
    for number, cell in enumerate(header, 1):
        name = " ".join(cell.split()) or str(number)
        while name in names:
            name += f" ({number})"
        names[name] = None
    return list(names)
