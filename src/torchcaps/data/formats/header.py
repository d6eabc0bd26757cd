"""Where a table starts, and whether its first row names the columns."""

from collections.abc import Collection, Sequence
from statistics import median

from torchcaps.data.formats.cells import Row, kind_of
from torchcaps.data.formats.profile import Profile, count_words, parts_of, profile
from torchcaps.data.formats.words import KNOWN, LABEL, TEXT, name_key, says

_MAX_TITLE_ROWS = 20
_BODY_ROWS = 300
_JUDGED_COLUMNS = 40


def find_start(rows: Sequence[Row], expected: Collection[str]) -> tuple[int, bool]:
    """How many rows are a title, and whether the next is a header.

    Args:
        rows: The first rows that are not empty.
        expected: Names of columns that the user or an earlier table gave.
    """
    wanted = {name_key(name) for name in expected if not name.isdigit()}
    table = [cells for _, cells in rows]
    usual = median(len(_filled(cells)) for cells in table[len(table) // 2 :])
    least = 1 if usual < 2 else max(2, usual / 2)

    candidates: list[tuple[float, int]] = []
    title = None
    for place, cells in enumerate(table[:_MAX_TITLE_ROWS]):
        body = [other for other in table[place + 1 :][:_BODY_ROWS] if other != cells]
        names = _known_names(cells, body, wanted)
        if len(_filled(cells)) < least and not _recurs(cells, body):
            if names and place == 0 and len(cells) > 1 and not cells[0].strip():
                return 0, True  # A name for the text beside an index without one.
            continue
        title = place if title is None else title
        evidence = 3 * names + _contrast(cells, body)
        # A second candidate needs names, or a gap above it, lest data pass for the header.
        apart = place > 0 and rows[place][0] > rows[place - 1][0] + 1
        if evidence >= 1 and (place == title or names >= min(2, least) or apart):
            candidates.append((evidence, place))
        elif _recurs(cells, body) or usual < 2:
            break
    if candidates:
        return max(candidates)[1], True
    return title or 0, False


def _filled(cells: list[str]) -> list[int]:
    """The first few columns with content, which are enough to judge a row by."""
    return [column for column, cell in enumerate(cells) if cell.strip()][:_JUDGED_COLUMNS]


def _below(body: list[list[str]], column: int) -> list[str]:
    return [cells[column] for cells in body if column < len(cells)]


def _recurs(cells: list[str], body: list[list[str]]) -> bool:
    return any(cells[column] in _below(body, column) for column in _filled(cells))


def _known_names(cells: list[str], body: list[list[str]], wanted: set[str]) -> float:
    """How many cells are usual or expected names, and no values of their own column."""
    count = 0.0
    for column in _filled(cells):
        cell, key = cells[column], name_key(cells[column])
        if cell in _below(body, column):
            continue
        if key in wanted or key in KNOWN - {"y", "no"}:
            count += 1
        elif count_words(cell) <= 2 and says(cell, TEXT | LABEL):
            count += 0.25
    return count


def _contrast(cells: list[str], body: list[list[str]]) -> float:
    """How unlike the rows below a row is. From 1 up, it passes for a header."""
    if len(cells) > 1 and cells == [str(column) for column in range(len(cells))]:
        return 3  # What pandas calls columns without names.
    numbers = [int(cell) for cell in cells if cell.isdecimal() and len(cell) < 9]
    if len(numbers) > _JUDGED_COLUMNS and numbers == [*range(numbers[0], numbers[-1] + 1)[:9999]]:
        return 3  # Likewise, beside a column with a name.
    return sum(_vote(cells[column], profile(_below(body, column))) for column in _filled(cells))


def _vote(cell: str, below: Profile) -> float:
    if below.kind == "empty":
        return 0
    if below.kind == "file":
        return -10 if kind_of(cell) == "file" else 1
    words = count_words(cell)
    if below.words >= 3 and below.kind == "words" and not below.repeats:
        if cell.strip().endswith(("?", "？", ":")):  # A survey's question.
            return 0
        if words > 3:
            return -1
        return 0.5 if words < 0.6 * below.words else 0
    if any(part in below.parts for part in parts_of(cell)):
        return -1 if below.words >= 3 else -2
    if below.kind != "words":
        if kind_of(cell) != below.kind:
            return 1
        return -0.5 if below.kind == "code" else -1
    if below.repeats:
        return 1
    return 0.5 if below.filled < 10 and words <= 2 and below.distinct < below.filled else 0
