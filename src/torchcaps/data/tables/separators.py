"""Whether the cells of a label column are lists of labels, and what divides them."""

import re
from collections import Counter
from collections.abc import Collection, Sequence

from torchcaps.data.tables.cells import SEPARATORS, label_key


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
