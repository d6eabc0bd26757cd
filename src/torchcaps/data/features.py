"""Tables of features in memory: a structured array with a field for each column.

A column of numbers is float64, with NaN where it is blank. A column of words holds str, with "".
"""

import re
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from torchcaps.data.formats.profile import profile
from torchcaps.data.formats.words import says
from torchcaps.errors import TorchcapsError

# Fewer values than this are no signal to a convolution, whatever their columns are called.
_SHORTEST_SIGNAL = 16
_LONGEST_UNRELATED = 30  # More numbered values of one size are a signal, even if it is noise.
_FEATURE = frozenset(("feature", "feat", "gene", "var", "attr", "attribute"))
_SAMPLE_ROWS = 500
_BLANKS = ("None", "nan", "<NA>", "NaT")
_NUMBER = re.compile(r"[-+]?\d+(?:[.,]\d+)?")


def are_features(values: np.ndarray, wanted: str | None, names: Sequence[str] = ("",)) -> bool:
    """Whether the columns of (examples, values) are quantities of their own, and not a signal.

    A signal's columns have one name but for a number, and neighbours are alike in size and course.

    Example:
        >>> noise = np.random.default_rng(0).normal(size=(50, 24))
        >>> are_features(noise, None), are_features(noise.cumsum(1), None)
        (True, False)
    """
    if wanted:
        return wanted == "features"
    if values.shape[1] < _SHORTEST_SIGNAL * len({_NUMBER.sub("", name) for name in names}):
        return True
    sample = values[:: len(values) // _SAMPLE_ROWS + 1].astype(float)
    with warnings.catch_warnings(action="ignore"):  # Of blank and constant columns.
        spread = np.nanstd(sample, 0)
        standard = (sample - np.nanmean(sample, 0)) / spread
        sizes = np.abs(np.diff(np.log(spread[spread > 0])))
        related = [np.nanmean(standard[:, lag:] * standard[:, :-lag], 0) for lag in (1, 2)]
        unrelated = np.abs([*map(np.nanmedian, related)]).max() < 0.2
    few = len(spread) <= _LONGEST_UNRELATED or says(names[0], _FEATURE)
    return bool(len(sizes) and np.median(sizes) > 0.5) or bool(unrelated and few)


def feature_rows(columns: Mapping[str, np.ndarray]) -> np.ndarray:
    """From columns of numbers or of str, by name."""
    kinds = [(name, float if one.dtype.kind in "buif" else object) for name, one in columns.items()]
    rows = np.empty(len(next(iter(columns.values()))), kinds)
    for name, values in columns.items():
        rows[name] = values
        if rows[name].dtype.kind == "f" and np.isinf(rows[name]).any():
            raise TorchcapsError(
                f"The column {name!r} holds infinity. Replace it, or leave it blank."
            )
    return rows


def by_position(values: np.ndarray) -> np.ndarray:
    """From an array (examples, features), whose columns are named by their numbers from 1."""
    return feature_rows({str(place): one for place, one in enumerate(values.T, 1)})


def frame_rows(frame: Any) -> np.ndarray:
    """From a data frame of pandas or Polars, or a dict of columns."""
    names = getattr(frame, "columns", frame)
    return feature_rows({str(name): _column(np.asarray(frame[name])) for name in names})


def frame_features(frame: Any, wanted: str | None) -> np.ndarray | None:
    """`frame_rows`, unless the frame is rather one of texts or signals."""
    if not hasattr(frame, "columns") or wanted not in (None, "features") or not np.size(frame):
        return None
    if len({*map(str, frame.columns)}) < len(frame.columns):
        raise TorchcapsError("The columns of a data frame must have different names.")
    rows = frame_rows(frame)
    names = rows.dtype.names or ()
    words = {name: profile([*rows[name]]) for name in names if rows.dtype[name].hasobject}
    if wanted or not words:
        numbers = rows if wanted else np.column_stack([rows[name] for name in names])
        return rows if are_features(numbers, wanted, names) else None
    texts = [name for name, one in words.items() if one.filled > 20 and not one.repeats]
    if len(words) == len(names):
        short = all(one.repeats and one.words < 3 for one in words.values())
        return rows if short and len(names) > 2 else None
    if texts:
        raise TorchcapsError(
            f"X mixes texts with other values: the words of the column {texts[0]!r} hardly repeat, "
            "and so are no categories. Leave it out, or give it alone."
        )
    return rows


def _column(values: np.ndarray) -> np.ndarray:
    if values.dtype.kind in "buif":
        return values
    cells = ["" if is_blank(one) else one for one in values.tolist()]
    try:
        return np.array([np.nan if one == "" else one for one in cells], float)
    except (ValueError, TypeError):
        return np.array([str(one).strip() for one in cells], object)


def as_record(row: np.void) -> dict[str, Any]:
    """One row by the names of its columns, with None where it is blank."""
    cells = zip(row.dtype.names or (), row.item(), strict=True)
    return {name: None if is_blank(cell) else cell for name, cell in cells}


def is_blank(cell: Any) -> bool:
    """The word None is a category like any other."""
    return not cell.strip() if isinstance(cell, str) else str(cell) in _BLANKS
