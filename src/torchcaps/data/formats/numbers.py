"""Numbers as people type them into cells."""

import math
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import pairwise
from typing import Any

from torchcaps.data.messages import quoted
from torchcaps.errors import TorchcapsError

_MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "none", "?", "-"}
_FULL_WIDTH = str.maketrans("０１２３４５６７８９．，－＋", "0123456789.,-+")
_ORNAMENTS = re.compile(r"[\s'’$€£¥%]")
_PLAIN = re.compile(r"[-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?")
_NOT_PLAIN = re.compile(r"[^-+.0-9e]")
_GROUPED = {
    mark: re.compile(rf"[-+]?[1-9]\d{{0,2}}(?:\{mark}\d{{3}})+(?:\{other}\d*)?")
    for mark, other in (",.", ".,")
}


def _bare(cell: str) -> str:
    bare = _ORNAMENTS.sub("", cell.translate(_FULL_WIDTH)).lower().replace("−", "-")
    if bare[1:].endswith("-"):  # As ledgers write it.
        return f"-{bare[:-1]}"
    return f"-{bare[1:-1]}" if bare[:1] + bare[-1:] == "()" else bare


def as_number(cell: str, decimal: str = ".") -> float | None:
    """NaN if the cell says that the value is missing, and None if it is no number.

    >>> as_number("$1,200.5"), as_number("1.200,5", ","), as_number("n/a"), as_number("1_0")
    (1200.5, 1200.5, nan, None)
    """
    if decimal == "." and _PLAIN.fullmatch(cell):
        return float(cell)
    bare, grouping = _bare(cell), "," if decimal == "." else "."
    if bare in _MISSING:
        return math.nan
    if _GROUPED[grouping].fullmatch(bare):
        bare = bare.replace(grouping, "")
    plain = bare.replace(decimal, ".")
    return float(plain) if grouping not in bare and _PLAIN.fullmatch(plain) else None


def as_numbers(cells: Sequence[str], decimal: str = ".") -> list[Any]:
    """`as_number` of each, and quickly if all are plain."""
    if decimal == "." and not _NOT_PLAIN.search("".join(cells)):
        with suppress(ValueError):
            return list(map(float, cells))
    known = {cell: as_number(cell, decimal) for cell in {*cells}}
    return [known[cell] for cell in cells]


def is_number(cell: str) -> bool:
    """With either decimal mark. A missing value is none."""
    found = (as_number(cell, mark) for mark in ".,")
    return any(value is not None and math.isfinite(value) for value in found)


def numbers_rows(cells: Sequence[str]) -> bool:
    """Whether they are rising whole numbers, as an index is."""
    whole = all(cell.strip().isdecimal() for cell in cells)
    return whole and all(int(one) < int(later) for one, later in pairwise(cells))


def decimal_mark(cells: Iterable[str], source: object) -> str:
    """The one that these cells use. Raises where a comma could also group thousands.

    >>> decimal_mark(["1,250", "3,5"], ""), decimal_mark(["1,250", "3.5"], "")
    (',', '.')
    """
    doubtful = None
    for cell in cells:
        if "," in cell or "." in cell:
            fitting = [mark for mark in ".," if as_number(cell, mark) is not None]
            if len(fitting) == 1:
                return fitting[0]
            doubtful = doubtful or (cell if fitting and "," in cell else None)
    if doubtful:
        raise TorchcapsError(
            f"In {source}, the comma of {quoted(doubtful)} may mark decimals or thousands. Write "
            "the numbers with a decimal point, and without marks for thousands."
        )
    return "."
