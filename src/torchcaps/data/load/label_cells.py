"""From the cells of the label columns to the labels of each row."""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain

from torchcaps.data.formats.cells import SEPARATORS, as_list
from torchcaps.data.formats.profile import profile
from torchcaps.data.formats.words import says
from torchcaps.data.labels import as_flag, label_key
from torchcaps.data.messages import quoted, some
from torchcaps.data.questions import Question
from torchcaps.data.reading import LabelCoding
from torchcaps.errors import TorchcapsError, logger, option

_ZERO_OR_ONE = re.compile(r"[01](?:\.0*)?|[Tt]rue|[Ff]alse")
_SCORE = re.compile(r"[01](?:\.\d*)?|\d(?:\.\d*)?e-\d+")
_BRACKETED = re.compile(r"\s*\[(.*)\]\s*")
_PLURALS = frozenset(("tags", "genres", "topics", "keywords", "categories", "attributes"))


@dataclass(frozen=True)
class RowLabels:
    """What the label columns say.

    Attributes:
        rows: The labels of each row. None where they are missing, rather than known to be none.
        declared: The classes that have a column of their own.
        separators: At which cells were split.
        indicators: Whether each cell is a 0 or 1 for every class.
    """

    rows: list[Sequence[str] | None]
    declared: Sequence[str] = ()
    separators: list[str] = field(default_factory=list)
    indicators: bool = False


def read_labels(
    columns: Mapping[str, Sequence[str]],
    places: Sequence[str],
    separator: str | None,
    known: LabelCoding | None,
) -> RowLabels:
    """Read the cells of each label column, by its name. `places` names the rows."""
    expected = bool(known and known.per_column)
    if expected or len(columns) > 1:
        keys = {cell: label_key(cell) for cells in columns.values() for cell in set(cells)}
        if "-1" in (used := {*keys.values()}) and used <= {"1", "-1", "0", ""}:
            expected = True
            if used == {"1", "-1"}:  # Beside 0 or blanks, -1 is rather "unsure" or "withheld".
                columns = {
                    name: ["0" if keys[cell] == "-1" else cell for cell in cells]
                    for name, cells in columns.items()
                }
    if expected or (len(columns) > 1 and any(map(_holds_flags, columns.values()))):
        return _read_flags(columns, places)

    lists = {cell: as_list(cell) for cells in columns.values() for cell in set(cells)}
    if (
        len(columns) == 1
        and (separator or "").lower() != "none"
        and (not known or known.indicators)
    ):
        (cells,) = columns.values()
        if vectors := _indicators(lists):
            width = len(next(iter(vectors.values())))
            logger.info("Taking each label cell as a 0 or 1 for each of %d classes.", width)
            ones = {
                cell: [str(n) for n, on in enumerate(row) if on] for cell, row in vectors.items()
            }
            declared = [str(number) for number in range(width)]
            return RowLabels([ones.get(cell) for cell in cells], declared, indicators=True)
    if separator is None and not known:
        _refuse_scores(lists)
    bracketed = {cell: _BRACKETED.fullmatch(cell) for cell in lists if cell.strip()}
    if separator is None and all(bracketed.values()) and any("," in cell for cell in bracketed):
        for cell, match in bracketed.items():  # Lists without quotes, such as [a, b].
            if match and lists[cell] is None:
                lists[cell] = split_cell(match[1], [","])
    plain = [cell for cell, items in lists.items() if items is None]
    whole: set[str] = set()
    if separator is None:
        whole = {label_key(label) for label in (known or LabelCoding()).whole}
        separators = find_separators(plain, known.separators if known else (), whole)
        if not separators and not known and _spaces_divide(plain, columns):
            separators = [" "]
        _report(plain, separators)
    else:
        named = {"none": [], "space": [" "]}
        separators = named.get(separator.lower(), [separator.replace("\\t", "\t")])

    labels: dict[str, Sequence[str] | None] = {}
    for cell, items in lists.items():
        if items is None:
            labels[cell] = split_cell(cell, separators, whole) or None
        else:
            labels[cell] = [item for item in items if label_key(item)]
    if len(columns) == 1:
        return RowLabels([labels[cell] for cell in next(iter(columns.values()))], (), separators)
    rows = zip(*columns.values(), strict=True)
    joined = [[label for cell in row for label in labels[cell] or ()] or None for row in rows]
    return RowLabels(list(joined), (), separators)


def _indicators(lists: Mapping[str, list[str] | None]) -> dict[str, list[bool]] | None:
    """By cell, if all that are filled hold equally many zeros and ones, such as [0, 1, 0]."""
    vectors = {}
    for cell, items in lists.items():
        if cell.strip():
            items = re.split(r"[\s,;|]+", cell.strip()) if items is None else items
            if not all(map(_ZERO_OR_ONE.fullmatch, items)):
                return None
            vectors[cell] = [item[0] in "1Tt" for item in items]
    widths = {len(row) for row in vectors.values()}
    # 0,0 and 1,0 alone are numbers with a decimal comma.
    decimal = all(re.fullmatch(r"\s*[01],0\s*", cell) for cell in vectors)
    return vectors if len(widths) == 1 and widths.pop() > 1 and not decimal else None


def _refuse_scores(lists: Mapping[str, list[str] | None]) -> None:
    """Raise if the cells are a probability for each class, such as [0.9, 0.1]."""
    rows = {cell: items or [] for cell, items in lists.items() if cell.strip()}
    widths = {*map(len, rows.values())}
    values = {*chain(*rows.values())}
    if len(widths) != 1 or widths.pop() < 2 or not all(map(_SCORE.fullmatch, values)):
        return
    if max(map(float, values)) <= 1 and any(float(value) % 1 for value in values):
        raise TorchcapsError(
            f"A label cell such as {quoted(min(rows))} seems to hold a score for each class. Write "
            f"the class there, or a 0 or 1 for each. If the numbers are names of classes, give "
            f"{option('label_separator', ',')}."
        )


def _spaces_divide(cells: Collection[str], names: Collection[str]) -> bool:
    """Whether cells are tags between spaces. Most that hold a space are names, as "very good"."""
    lists = {tuple(words) for cell in cells if (words := cell.casefold().split())}
    compound = [words for words in lists if len(words) > 1]
    if len(compound) < 2:
        return False
    tags, alone = {*chain(*lists)}, {words[0] for words in lists if len(words) == 1}
    first, later = {words[0] for words in compound}, {w for words in compound for w in words[1:]}
    # Tags combine freely: there are more sets than tags, and a tag has no fixed place.
    free = len({*map(frozenset, lists)}) > len(tags) and len({*map(len, lists)}) > 1
    if (free and first & later) or (alone and all(tag.isdigit() for tag in tags)):
        return True
    plural = any(says(name, _PLURALS) for name in names)
    uses = Counter(chain(*compound))
    shared = sum(uses[tag] > 1 or tag in alone for tag in uses) >= len(uses) / 2
    if alone >= first | later or (
        plural and shared and (first & later or len(alone & {*uses}) > 1)
    ):
        raise Question(
            f"A label cell such as {quoted(' '.join(min(compound)))} can be one name, or several "
            f"tags. Give {option('label_separator', 'none')} for the first, or "
            f"{option('label_separator', 'space')} for the second.",
            [{"label_separator": "none"}, {"label_separator": "space"}],
        )
    return False


def _holds_flags(cells: Sequence[str]) -> bool:
    return profile(cells).flags or all(as_flag(cell) for cell in set(cells))


def _read_flags(columns: Mapping[str, Sequence[str]], places: Sequence[str]) -> RowLabels:
    rows: list[list[str]] = [[] for _ in places]
    for name, cells in columns.items():
        flags = {cell: as_flag(cell) for cell in set(cells)}
        for row, cell in enumerate(cells):
            if flags[cell]:
                rows[row].append(name)
            elif flags[cell] is None:
                raise TorchcapsError(
                    f"{places[row]} has {quoted(cell)} in the column {name!r}. With one column "
                    "per label, a cell is 1 or 0, yes or no, or blank. Mend it, or name the "
                    f"label columns with {option('label_column')}."
                )
    return RowLabels(list(rows), declared=list(columns))


def _report(cells: Sequence[str], separators: Sequence[str]) -> None:
    if separators:
        logger.info(
            f"Splitting label cells at %s; {option('label_separator', 'none')} keeps them whole.",
            " and ".join(map(repr, separators)),
        )
    elif marked := sorted(cell for cell in cells if any(mark in cell for mark in SEPARATORS)):
        logger.info(
            f"Taking %s as one label each; if they are lists, give {option('label_separator')}.",
            some([quoted(cell) for cell in marked], 3),
        )


def split_cell(cell: str, separators: Sequence[str], whole: Collection[str] = ()) -> list[str]:
    """The labels in a cell. Those whose keys are in `whole` are not divided further."""
    parts = [cell]
    for separator in separators:
        pattern = r"\s+" if separator == " " else re.escape(separator)
        parts = [
            piece.strip()
            for part in parts
            for piece in ([part] if label_key(part) in whole else re.split(pattern, part))
        ]
    return [part for part in parts if label_key(part)]


def find_separators(
    cells: Collection[str], known: Sequence[str] = (), whole: Collection[str] = ()
) -> list[str]:
    """The `known` separators, and those for which the cells give evidence.

    >>> find_separators(["a, b", "a", "b"]), find_separators(["Home, Garden", "Home, Tools"])
    ([','], [])
    """
    found = list(known)
    values = {label_key(part) for cell in cells for part in split_cell(cell, found, whole)}
    for separator in SEPARATORS:
        # Keys spell the full-width comma and semicolon as the plain ones.
        mark = label_key(separator)
        if separator in found or mark != separator:
            continue
        lists = {value: split_cell(value, [mark], whole) for value in values}
        if _divides(mark, list(lists.values())):
            found.extend(one for one in SEPARATORS if label_key(one) == mark)
            values = {part for parts in lists.values() for part in parts}
    text = "".join(cells)
    return [separator for separator in found if separator in known or separator in text]


def _divides(separator: str, lists: list[list[str]]) -> bool:
    """Labels combine freely: they turn up alone and in other company. Parts of names do not."""
    compound = [parts for parts in lists if len(parts) > 1]
    if not compound or separator == "|":
        return bool(compound)
    uses = Counter(part for parts in {frozenset(parts) for parts in lists} for part in parts)
    members = [part for parts in compound for part in parts]
    shared = sum(uses[part] > 1 for part in members) / len(members)
    alone = {parts[0] for parts in lists if len(parts) == 1}
    first = {parts[0] for parts in compound}
    later = {part for parts in compound for part in parts[1:]}
    # In a hierarchy, such as Sports/Golf, no lower level stands alone or comes first.
    free = bool(later & (alone | first))
    if separator in ";、":
        return shared >= 0.5 and (free or bool(first & alone))
    return shared > 0.5 and free
