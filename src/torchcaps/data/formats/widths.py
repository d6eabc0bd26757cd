"""How many columns a grid has, and what becomes of rows with more or fewer cells."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from torchcaps.data.formats.cells import Row, Unreadable, kind_of
from torchcaps.data.formats.words import TEXT, name_key, says
from torchcaps.data.messages import counted
from torchcaps.errors import TorchcapsError, warn


def usual_width(rows: list[Row]) -> int:
    """Delimiters within texts only ever add cells, so the least width that is common."""
    widths = Counter(len(cells) for _, cells in rows)
    commonest, count = widths.most_common(1)[0]
    if count >= 0.8 * len(rows):
        return commonest
    common = (width for width in widths if width > 1 and widths[width] >= 0.05 * len(rows))
    return min(common, default=commonest)


def lacks_index_name(header: list[str], rows: list[Row]) -> bool:
    """R numbers the rows in a first column, which its header leaves out."""
    return len({cells[0] for _, cells in rows}) == len(rows) > 1 and all(
        len(cells) == len(header) + 1 and cells[-1].strip() and kind_of(cells[0]) == "number"
        for _, cells in rows
    )


def spilling_column(names: list[str], rows: list[Row]) -> int | None:
    """The column whose unquoted delimiters would explain rows with too many cells."""
    whole = [cells for _, cells in rows if len(cells) == len(names)]
    if whole:
        column = max(range(len(names)), key=lambda place: sum(len(row[place]) for row in whole))
    else:
        named = [place for place, name in enumerate(names) if says(name, TEXT)]
        if len(named) != 1:
            return None
        column = named[0]
    if column + 1 < len(names):
        # If the next cell holds what that column usually does, the surplus arose further right.
        usual = {cells[column + 1].strip() for cells in whole}
        wide = [cells for _, cells in rows if any(map(str.strip, cells[len(names) :]))]
        if 2 * sum(cells[column + 1].strip() in usual for cells in wide) > len(wide):
            return None
    return column


def even_rows(
    path: Path,
    rows: Iterator[Row],
    names: list[str],
    header: list[str] | None,
    delimiter: str,
    spilling: int | None,
    lenient: bool,
) -> Iterator[Row]:
    width = len(names)
    heading = [name_key(cell) for cell in header or ()]
    wide = first_wide = repeats = first_repeat = 0
    for number, cells in rows:
        while len(cells) > width and not cells[-1].strip():
            cells.pop()
        if len(cells) > width:
            if spilling is None:
                problem = TorchcapsError(
                    f"{path} row {number} has {len(cells)} cells, but the table has {width} "
                    f"columns. Put cells that contain {delimiter!r} in double quotes."
                )
                if not lenient:
                    raise problem
                yield number, Unreadable(width, problem)
                continue
            end = spilling + len(cells) - width + 1
            cells[spilling:end] = [delimiter.join(cells[spilling:end])]
            wide, first_wide = wide + 1, first_wide or number
        if width > 1 and header and cells[0] == header[0] and [*map(name_key, cells)] == heading:
            repeats, first_repeat = repeats + 1, first_repeat or number
            continue
        yield number, cells if len(cells) == width else cells + [""] * (width - len(cells))
    if wide and spilling is not None:
        warn(
            f"{path.name} has {counted(wide, 'row')} with too many cells, first row "
            f"{first_wide}. The surplus is read as part of the column {names[spilling]!r}; "
            f"if that is wrong, put cells that contain {delimiter!r} in double quotes."
        )
    if repeats:
        warn(
            f"Skipping {counted(repeats, 'row')} of {path.name} with the header again, "
            f"first row {first_repeat}."
        )
