"""Inputs in one file and labels in another, row by row or by an id, as one table."""

from dataclasses import replace
from pathlib import Path

from torchcaps.data.formats.cells import Row
from torchcaps.data.formats.suffixes import has_image_suffix
from torchcaps.data.formats.table import KnownTable, Table, has_table_suffix, read_table
from torchcaps.data.formats.text import TextFile, report_encoding
from torchcaps.data.options import DataOptions
from torchcaps.errors import TorchcapsError, logger


def read_parallel(inputs: Path, labels: Path, options: DataOptions, known: KnownTable) -> Table:
    read = read_table if has_table_suffix(inputs) else _read_lines
    left, right = (read(one, options, known) for one in (inputs, labels))
    if left.header and not right.header and len(right.at_hand) == len(left.at_hand) + 1:
        right = replace(right, at_hand=right.at_hand[1:])  # A header such as pandas' 0.
    shared = [name for name in right.names if left.header and right.header and name in left.names]
    joined = _joined_rows(left, right, shared[0]) if len(shared) == 1 < len(right.names) else None
    if not joined and len(left.at_hand) != len(right.at_hand):
        raise TorchcapsError(
            f"{inputs} has {len(left.at_hand):,} rows, but {labels.name} has "
            f"{len(right.at_hand):,} labels. Each row of one must belong to that of the other."
        )
    way = f"by the column {shared[0]!r}" if joined else "row by row"
    logger.info("The labels of %s are from %s, %s.", inputs.name, labels.name, way)
    pairs = list(zip(left.at_hand, joined or right.at_hand, strict=True))
    own = [place for place, name in enumerate(right.names) if name not in shared]
    for name in shared if own else ():
        one, other = left.names.index(name), right.names.index(name)
        if row := next((a[0] for a, b in pairs if a[1][one] != b[1][other]), None):
            raise TorchcapsError(
                f"{inputs} and {labels.name} differ in their column {name!r}, first in row {row}. "
                "Sort both alike, or join them into one table."
            )
    own = own or list(range(len(right.names)))
    added = ["label"] if len(own) == 1 else [right.names[place] for place in own]
    names = [f"{name} (input)" if name in added else name for name in left.names] + added
    classes = _class_names(labels.with_name("mapping.txt"), options)
    rows = [
        (number, [*cells, *(classes.get(more[place].strip(), more[place]) for place in own)])
        for (number, cells), (_, more) in pairs
    ]
    return replace(left, names=names, header=True, rows=rows, at_hand=rows, typed=rows.__iter__)


def _joined_rows(left: Table, right: Table, name: str) -> list[Row] | None:
    """The row of `right` for each of `left`, if this column has just one for each."""
    one, other = left.names.index(name), right.names.index(name)
    rows = {row[1][other]: row for row in right.at_hand}
    if len(rows) == len(right.at_hand) and all(cells[one] in rows for _, cells in left.at_hand):
        return [rows[cells[one]] for _, cells in left.at_hand]
    return None


def _read_lines(path: Path, options: DataOptions, known: KnownTable) -> Table:
    """An empty line within the file is a row too, or the rest would shift."""
    file = TextFile(path, options.encoding, known.encodings)
    if not options.encoding:
        report_encoding(path.name, file.encoding)
    rows = [(number, [line.strip()]) for number, line in enumerate(file.lines(), 1)]
    while rows and not rows[-1][1][0]:
        rows.pop()
    if not rows:
        raise TorchcapsError(f"{path} is empty. It needs a line for each example.")
    return Table(
        path=path,
        names=["path" if has_image_suffix(rows[0][1][0]) else "text"],
        header=False,
        rows=rows,
        at_hand=rows,
        typed=rows.__iter__,
        checksum=file.checksum,
        encoding=file.encoding,
    )


def _class_names(path: Path, options: DataOptions) -> dict[str, str]:
    """From lines of a number and a name."""
    lines = TextFile(path, options.encoding).lines() if path.is_file() else ()
    pairs = (line.strip().split(None, 1) for line in lines)
    return {pair[0]: pair[1] for pair in pairs if len(pair) == 2 and pair[0].isdigit()}
