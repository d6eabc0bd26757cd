"""Tables with a row for each moment: which columns tell the series, and which the time."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import groupby, pairwise
from statistics import median

import numpy as np

from torchcaps.data.columns.marks import ID_WORDS, is_id, names_subjects
from torchcaps.data.columns.table import Columns
from torchcaps.data.formats import words
from torchcaps.data.formats.numbers import as_numbers
from torchcaps.data.options import DataOptions

LEAST_MOMENTS = 8
SERIES = frozenset(("series", "sequence", "seq", "recording", "trial", "segment", "window", "run"))
STEP = words.TIME | frozenset(("step", "timestep", "frame", "cycle", "date", "datetime"))
_LEAST_RUN, _WINDOW = 50, 32


def series_rows(columns: Columns, ids: Sequence[int]) -> dict[tuple[str, ...], list[int]]:
    """The places of the rows that share their cells in these columns."""
    rows = defaultdict(list)
    for row, (_, cells) in enumerate(columns.table.at_hand):
        rows[*map(str.strip, columns.picked(cells, ids))].append(row)
    return rows


def find_series(
    columns: Columns, options: DataOptions, labels: list[int]
) -> tuple[list[int], int | None]:
    """If a row is one moment: the columns that say of which series, and the one of the steps."""
    if options.id_column == ("none",):
        return [], None
    if options.id_column or columns.earlier:
        given = options.id_column
        ids = columns.find(given, "id_column") if given else columns.recalled("series")
        if (
            not given
            and columns.earlier
            and len(ids) < len({*columns.earlier.series} - {*columns.earlier.labels})
        ):
            raise columns.ask("lacks the column that tells its series apart", "id_column")
        return ids, _order(columns, ids, labels) if ids else None
    named = SERIES | {"id", "ids", "code", "user", "unit"}
    found = [
        column
        for column, name in enumerate(columns.names)
        if column not in labels
        and (columns.says(column, named | ID_WORDS) or names_subjects(name))
        and columns.profile(column).repeats
    ]
    for ids in [*([one] for one in found), found] if found and labels else ():
        series = series_rows(columns, ids)
        if len(series) < 2 or median(map(len, series.values())) < LEAST_MOMENTS:
            continue
        constant = len(series_rows(columns, [*ids, *labels])) == len(series)
        cells = columns.cells(labels[0])
        if not constant and LEAST_MOMENTS * sum(a != b for a, b in pairwise(cells)) < len(cells):
            ids = [*ids, *labels]  # One person does several things in turn.
        elif not constant:
            continue
        order, names = _order(columns, ids, labels), [columns.names[one] for one in ids]
        unsure = all(names_subjects(columns.names[c]) or not columns.says(c, named) for c in ids)
        if constant and (
            any(columns.says(one, SERIES) for one in ids) or (order is not None and not unsure)
        ):
            return ids, order
        if order is not None or (constant and [*map(columns.key, ids)] == ["id"]):
            raise columns.ask(
                f"can hold an example in each row, or a series for each value of "
                f"{columns.describe(ids)}",
                "id_column",
                ", or none for the first",
                [{"id_column": names}, {"id_column": "none"}],
            )
    if labels and _is_one_recording(columns, labels[0]):
        raise columns.ask(
            "can hold an example in each row, or the moments of one recording, whose neighbours "
            "are too alike to test on",
            "id_column",
            ", or none for the first",
            [{"id_column": columns.names[labels[0]], "window": _WINDOW}, {"id_column": "none"}],
        )
    return [], None


def _is_one_recording(columns: Columns, label: int) -> bool:
    """Whether a clock runs through all rows, and each label lasts for many."""
    clocks = [one for one in columns.numeric if columns.says(one, words.TIME)]
    if not clocks or len(columns.worded) > (label in columns.worded):
        return False
    runs = [len(list(run)) for _, run in groupby(columns.cells(label))]
    steps = np.diff(np.array(as_numbers(columns.cells(clocks[0])), float))
    return bool(np.quantile(runs, 0.25) >= _LEAST_RUN and (steps > 0).mean() > 0.9)


def _order(columns: Columns, ids: list[int], labels: list[int]) -> int | None:
    """The column that is named for the time and varies in each series, or that counts its rows."""
    series = list(series_rows(columns, ids).values())[:20]
    for column in range(len(columns.names)):
        if column not in ids and column not in labels:
            cells = columns.cells(column)
            steps = [[cells[row].strip() for row in rows] for rows in series]
            if columns.says(column, STEP):
                if all(2 * len({*one}) > len(one) for one in steps):
                    return column
            elif (
                all(cell.isdecimal() for one in steps for cell in one)
                and all(int(b) - int(a) == 1 for one in steps for a, b in pairwise(one))
                and not is_id(columns, column)
            ):
                return column
    return None
