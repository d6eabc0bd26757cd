"""A file of any format as named columns and a stream of rows. Nothing here knows of labels."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

from torchcaps.data.file_names import SPLIT_WORDS
from torchcaps.data.formats import limits
from torchcaps.data.formats.cells import Row, Unreadable
from torchcaps.data.formats.delimited import Dialect, delimited_rows, find_dialect, is_spaced
from torchcaps.data.formats.header import find_start
from torchcaps.data.formats.packing import open_unpacked
from torchcaps.data.formats.parquet import parquet_rows
from torchcaps.data.formats.records import (
    FASTTEXT_COLUMNS,
    fasttext_rows,
    is_fasttext,
    json_document,
    json_lines,
    json_rows,
    list_columns,
    list_form,
    list_rows,
)
from torchcaps.data.formats.text import TextFile, report_encoding
from torchcaps.data.formats.widths import even_rows, lacks_index_name, spilling_column, usual_width
from torchcaps.data.formats.workbook import OLD_OFFICE, read_sheet
from torchcaps.data.messages import quoted, some
from torchcaps.data.options import DataOptions
from torchcaps.errors import TorchcapsError, logger, warn

_JSON_SUFFIXES = {".jsonl", ".ndjson", ".json"}
_SUFFIXES = {".csv", ".tsv", ".tab", ".xlsx", ".xlsm", ".xls", ".ods", ".parquet", *_JSON_SUFFIXES}
_OTHER_TEXT_SUFFIXES = {"", ".txt", ".ft", ".lst", ".train", ".valid", ".dev", ".test"}
_HEAD_ROWS = 1000
_CELL_MARK = re.compile(r"(?<!\d)[;,|](?=\S)|[;,|](?=[^\s\d])")  # Not as in prose or 1,000.


@dataclass(frozen=True, kw_only=True)
class Table:
    """Named columns and their rows.

    Attributes:
        names: Of the columns, all different. A column without a name goes by its number from 1.
            In JSON Lines the list grows when `rows` meets a new key.
        header: Whether the file names its columns.
        rows: Those with data, as wide as `names` is by then. A stream can be gone through once.
        at_hand: All of `rows`, or the first of a stream.
        typed: Gives every row again, as it stands in the file. Of JSON Lines, a row is one cell
            that holds the line.
        heading: The header among those rows, if there is one.
        images: The images and sounds within the file, by the cell that stands for each.
        checksum, encoding, dialect, sheet: How the file was read, where they apply.
    """

    path: Path
    names: list[str]
    header: bool
    rows: Iterable[Row]
    at_hand: list[Row]
    typed: Callable[[], Iterator[Row]]
    heading: Row | None = None
    is_json: bool = False
    checksum: str = ""
    encoding: str | None = None
    dialect: Dialect | None = None
    sheet: str | None = None
    images: dict[str, bytes] = field(default_factory=dict)


@dataclass(frozen=True)
class KnownTable:
    """What a run, or another file of the same data set, says of how to read a table.

    Attributes:
        columns: The names to expect in a header.
        encodings, dialects: Of the files that were read before, by checksum.
    """

    columns: Sequence[str] = ()
    sheet: str | None = None
    encodings: Mapping[str, str] = field(default_factory=dict)
    dialects: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)


_UNKNOWN = KnownTable()


def has_table_suffix(path: Path) -> bool:
    return suffix_of(path) in _SUFFIXES and path.is_file()


def is_table(path: Path, *, marks: bool = True) -> bool:
    """Whether a file is a table, rather than one document or an image.

    The name decides, except that a .txt file is a table if its lines have fastText's labels,
    equally many tabs, or a label beside each input. In train.txt and the like, other delimiters
    count as tabs do, unless `marks` is false.
    """
    if suffix_of(path) not in _OTHER_TEXT_SUFFIXES or not path.is_file():
        return has_table_suffix(path)
    about = path.stat()
    marks = marks and path.name.lower().partition(".")[0] in SPLIT_WORDS
    return _has_table_lines(path.absolute(), marks, about.st_mtime_ns, about.st_size)


@lru_cache(64)  # Several readers ask, and the answer takes a pass over the file.
def _has_table_lines(path: Path, marks: bool, *version: int) -> bool:
    try:
        lines = _first_lines(TextFile(path, stream=True))
    except TorchcapsError:
        return False
    widths = Counter(("tabs", line.lstrip().count("\t")) for line in lines)
    if marks:
        widths.update(("marks", len(_CELL_MARK.findall(line))) for line in lines)
    even = max((count for (_, width), count in widths.items() if width), default=0)
    return is_fasttext(lines) or bool(list_form(lines)) or even >= max(2, 0.8 * len(lines))


def read_table(path: Path, options: DataOptions, known: KnownTable = _UNKNOWN) -> Table:
    """A whole table in memory."""
    table, rows = _open(path, options, known, stream=False), []
    for row in table.rows:
        rows.append(row)
        if len(rows) * len(table.names) > limits.MAX_CELLS:
            raise TorchcapsError(
                f"{path} passes the limit of {limits.MAX_CELLS:,} cells in row {row[0]}. "
                "Remove the columns that hold neither text nor labels."
            )
    if not rows:
        raise TorchcapsError(f"{path} has a header, but no rows. Add one for each example.")
    return replace(table, rows=rows, at_hand=rows, typed=rows.__iter__)


def stream_table(path: Path, options: DataOptions, known: KnownTable = _UNKNOWN) -> Table:
    """A table whose rows are read as they are taken. A faulty row is `Unreadable`."""
    return _open(path, options, known, stream=True)


def _open(path: Path, options: DataOptions, known: KnownTable, *, stream: bool) -> Table:
    """The content rather than the name tells the format."""
    given = [str(name) for name in (*(options.text_column or ()), *(options.label_column or ()))]
    expected = [*given, *",".join(given).split(","), *known.columns]
    with open_unpacked(path) as raw:
        magic = raw.read(64)
    if magic.startswith((OLD_OFFICE, b"PK\x03\x04")):
        sheet, rows = read_sheet(path, options.sheet, known.sheet)
        return replace(_from_grid(path, rows.__iter__, expected, stream), sheet=sheet)

    names: list[str] = []
    if magic.startswith(b"PAR1"):
        images: dict[str, bytes] = {}
        table = _from_records(path, names, partial(parquet_rows, path, names, images))
        return replace(table, typed=partial(parquet_rows, path, []), images=images)

    long_lines = suffix_of(path) in _JSON_SUFFIXES or magic.startswith(b'[{"')
    file = TextFile(path, options.encoding, known.encodings, stream=stream, long_lines=long_lines)
    if not options.encoding:
        report_encoding(path.name, file.encoding)
    lines = _first_lines(file)
    starts = ["".join(line[:200].split()) for line in lines]
    named_json = suffix_of(path) in _JSON_SUFFIXES and any(start[:1] in "{[" for start in starts)
    if named_json or "".join(starts[:3]).startswith(('{"', '[{"')):
        records = json_document(file, lines)
        table = _from_records(path, names, partial(json_rows, file, records, names, lenient=stream))
        table = replace(table, typed=partial(json_lines, file, records), is_json=True)
    elif (
        suffix_of(path) in _OTHER_TEXT_SUFFIXES
        and not is_spaced(lines)
        and (form := list_form(lines))
    ):
        table = _from_records(path, list_columns(form), partial(list_rows, file, form))
    elif is_fasttext(lines):
        table = _from_records(path, list(FASTTEXT_COLUMNS), partial(fasttext_rows, file))
    else:
        dialect = find_dialect(file, known.dialects.get(file.checksum))
        grid = partial(delimited_rows, file, dialect)
        table = _from_grid(path, grid, expected, stream, dialect.delimiter)
        table = replace(table, dialect=dialect)
    return replace(table, checksum=file.checksum, encoding=file.encoding)


def _from_records(path: Path, names: list[str], typed: Callable[[], Iterator[Row]]) -> Table:
    """A table whose columns have names beyond doubt."""
    if not (head := _head(records := typed())):
        raise _empty(path)
    rows = chain(head, records)
    return Table(path=path, names=names, header=True, rows=rows, at_hand=head, typed=typed)


def suffix_of(path: Path) -> str:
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
    delimiter: str = "",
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
        at_hand=head,
        rows=chain(head, even),
        typed=typed,
        heading=heading,
    )


def _names(header: list[str]) -> list[str]:
    names: dict[str, None] = {}
    for number, cell in enumerate(header, 1):
        name = " ".join(cell.split()) or str(number)
        while name in names:
            name += f" ({number})"
        names[name] = None
    return list(names)
