"""What a single cell holds. Every format's cells are strings."""

import ast
import json
import re
import warnings
from contextlib import suppress

import numpy as np

from torchcaps.data.formats.suffixes import has_input_suffix

Row = tuple[int, list[str]]
"""The number that a spreadsheet or an editor shows for a row, and its cells."""


class Unreadable(list[str]):
    """The empty cells that stand in for a row that could not be read."""

    def __init__(self, width: int, problem: Exception) -> None:
        super().__init__([""] * width)
        self.problem = str(problem)


SEPARATORS = "|;；、,，/"
"""What may stand between labels, those first that are rarest within names."""

_NUMBER = re.compile(r"[-+(]?[$€£¥]? ?\d[\d.,' \xa0]*(?:e[-+]?\d+)? ?[%)$€]?", re.IGNORECASE)
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE = re.compile(
    rf"(?:[a-z]{{3,9}},? )?(?:\d{{1,4}}[-/.年] ?\d{{1,2}}[-/.月] ?\d{{1,4}}日?|\d{{4}}-\d\d"
    rf"|\d\d?[- ]{_MONTH}[-, ]+\d{{2,4}}|{_MONTH} \d\d?(?:,? \d{{4}})?|\d\d?:\d\d)"
    r"(?:[-+\d:.,tz ]|[ap]m|utc|gmt|[pmce][sd]t)*",
    re.IGNORECASE,
)
_NUMPY_ITEM = re.compile(r"'[^']*'|-?\d+\.?\d*|True|False")
_NUMPY_LIST = re.compile(rf"\[\s*(?:{_NUMPY_ITEM.pattern})(?:\s+(?:{_NUMPY_ITEM.pattern}))+\s*\]")
_NUMBERS = re.compile(r"\s*\[(?:[-+\d.eE,\s\[\]]|null|NaN)*+")
_ADDRESS = re.compile(r"(?:https?://|www\.|@)\S+|[^\s@]+@[^\s@]+")
_CODE = re.compile(r"(?=\D*\d)[-\w#.:/]+", re.ASCII)


def as_list(cell: str) -> list[str] | None:
    """The items of a list as JSON, Python or NumPy writes it. None for any other cell.

    >>> as_list("['a' 'b c']"), as_list("[0. 1.]"), as_list("{'a'}"), as_list("(none)")
    (['a', 'b c'], ['0.', '1.'], ['a'], None)
    """
    cell = cell.strip()
    if cell[:1] + cell[-1:] not in ("[]", "()", "{}"):
        return None
    if _NUMPY_LIST.fullmatch(cell):
        return [item.strip("'") for item in _NUMPY_ITEM.findall(cell[1:-1])]
    for parse in (json.loads, ast.literal_eval):
        try:
            with warnings.catch_warnings(action="ignore"):  # Of odd escapes in strings.
                items = parse(cell)
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            continue
        items = sorted(items, key=str) if isinstance(items, set) else items
        if isinstance(items, tuple) and not all(
            isinstance(one, str) or one in (0, 1) for one in items
        ):
            return None  # A range, such as (18, 25).
        if isinstance(items, list | tuple) and all(
            isinstance(one, str | int | float) for one in items
        ):
            # Escapes can spell half an emoji, which could not be printed or saved.
            return [str(item).encode(errors="replace").decode() for item in items]
    return None


def as_signal(cell: str) -> np.ndarray | None:
    """(channels, length) from a list of numbers, or of such lists. None for any other cell.

    >>> as_signal("[1, null, 2.5]").tolist(), as_signal("[[1, 2], [3, 4], [5, 6]]").shape
    ([[1.0, nan, 2.5]], (2, 3))
    >>> as_signal('["1", "2"]'), as_signal("[true]"), as_signal("3"), as_signal("[[1], [2, 3]]")
    (None, None, None, None)
    """
    with suppress(ValueError, OverflowError, RecursionError):
        if _NUMBERS.fullmatch(cell):
            values = np.atleast_2d(np.array(json.loads(cell), np.float64))
            if values.ndim == 2 and values.size:
                return values.T if len(values) > values.shape[1] else values
    return None


def kind_of(cell: str) -> str:
    """One of number, date, address, file (an image's), code (such as an id), list and words."""
    cell = cell.strip()
    if as_list(cell) is not None:
        return "list"
    if len(cell) <= 40:
        if _DATE.fullmatch(cell):
            return "date"
        if _NUMBER.fullmatch(cell):
            return "number"
    if _ADDRESS.fullmatch(cell):
        return "address"
    if has_input_suffix(cell):
        return "file"
    return "code" if _CODE.fullmatch(cell) else "words"
