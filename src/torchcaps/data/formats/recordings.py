"""The columns of numbers in one recording: sound, .mat, .npy or a table."""

import logging
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import dropwhile, islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from torchcaps.data.formats.arrays import list_arrays
from torchcaps.data.formats.numbers import as_numbers, decimal_mark, is_number
from torchcaps.data.formats.sound import OTHER_SOUNDS, SOUNDS, read_sound
from torchcaps.data.formats.table import read_table, suffix_of
from torchcaps.data.formats.words import LABEL, TIME, name_key
from torchcaps.data.messages import quoted
from torchcaps.data.options import DataOptions
from torchcaps.errors import TorchcapsError, logger, reporting, warn

TABLES = (".csv", ".tsv", ".txt", ".xlsx")
MAX_CHANNELS = 1024
_RATES = ("fs", "sr", "rate", "samplerate", "samplingrate", "samplingfrequency", "sfreq", "srate")
_LEAST_SAMPLES = 8  # of a variable in a .mat file


class Recording(NamedTuple):
    """All the numbers in a file. A column may be a channel, but also a clock or a label.

    Attributes:
        columns: Each is (length,), with NaN for what is missing.
        rate: Samples a second, if the file states them.
        names: Of the columns, if the file has any. All differ.
        is_table: Whether it has a row for each sample, so that the first column may be a clock.
    """

    columns: Sequence[np.ndarray]
    rate: float | None = None
    names: tuple[str, ...] = ()
    is_table: bool = False


def read_recording(
    path: Path, options: DataOptions | None = None, content: bytes | None = None
) -> Recording:
    """`content` is that of a sound within another file, which `path` then only names."""
    suffix = suffix_of(path)
    if content is None and not path.is_file():
        raise TorchcapsError(f"{path} {'is no file' if path.exists() else 'does not exist'}.")
    if suffix in (*SOUNDS, *OTHER_SOUNDS):
        samples, rate = read_sound(path, content)
        found = Recording([samples], rate)
    elif suffix == ".npy" and len(arrays := list_arrays(path)) == 1:
        found = Recording([*by_channel(arrays[0].read(), path)])
    elif suffix in TABLES:
        found = _from_table(path, options or DataOptions())
    elif suffix == ".mat":
        found = _from_mat(path)
    else:
        raise TorchcapsError(f"{path} is no recording. Give sound, CSV, .npy or .mat.")
    if not found.columns or not found.columns[0].size:
        raise TorchcapsError(f"{path} holds no samples.")
    return found


def check_channels(count: int, source: object) -> None:
    if count > MAX_CHANNELS:
        raise TorchcapsError(f"{source} has {count:,} channels, and the limit is {MAX_CHANNELS:,}.")


def by_channel(values: np.ndarray, source: object) -> np.ndarray:
    """(channels, length), where time is the longer axis."""
    values = np.atleast_2d(values.squeeze())
    if values.ndim != 2 or values.dtype.kind not in "buif" or min(values.shape) > MAX_CHANNELS:
        raise TorchcapsError(
            f"{source} must hold numbers of shape (length,) or (channels, length), with at most "
            f"{MAX_CHANNELS:,} channels; got {values.dtype} {values.shape}."
        )
    return values.T if len(values) > values.shape[1] else values


def without_gaps(values: np.ndarray, source: object) -> np.ndarray:
    """NaN at the end is padding, and is cut off. Elsewhere a line is drawn through it."""
    if values.size and (known := np.isfinite(values)).all():
        return values
    if not values.size or not known.any(1).all() or np.isinf(values).any():
        raise TorchcapsError(f"{source} holds infinity, or has a channel without any value.")
    end = np.flatnonzero(known.any(0))[-1] + 1
    values, known, times = values[:, :end].copy(), known[:, :end], np.arange(end)
    if not known.all():
        warn("Some signals have missing values, which are interpolated from their neighbours.")
    for channel, given in zip(values, known, strict=True):
        channel[~given] = np.interp(times[~given], times[given], channel[given])
    return values


def _from_mat(path: Path) -> Recording:
    """Variables go by their names without digits, since X097_DE_time holds a record's number."""
    from scipy.io import loadmat

    with reporting(f"Cannot read {path}", "Save it with MATLAB's option -v7.", of=Exception):
        found = dict(_variables(loadmat(path)))
    rates = [float(x.item()) for key, x in found.items() if _own(key) in _RATES and x.size == 1]
    long = {key: by_channel(x, path) for key, x in found.items() if x.size >= _LEAST_SAMPLES}
    if not long:
        raise TorchcapsError(f"{path} has no variable that is a vector or a matrix of numbers.")
    # Times and labels do not decide which variables are long enough, nor what they are called.
    plain = {key: x for key, x in long.items() if _own(key) not in TIME | LABEL} or long
    longest = max(x.shape[1] for x in plain.values())
    long = {key: x for key, x in long.items() if 2 * x.shape[1] > longest}
    length = min(long[key].shape[1] for key in long if key in plain)
    bare = [re.sub(r"\d", "", key) for key in long]
    keys = bare if len({*bare}) == len(bare) else list(long)
    columns = {
        f"{key}[{n}]": row[:length]
        for key, rows in zip(keys, long.values(), strict=True)
        for n, row in enumerate(rows)
    }
    return Recording([*columns.values()], next(iter(rates), None), tuple(columns))


def _variables(fields: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, np.ndarray]]:
    """The arrays of numbers, in order of name. One in a struct is called `outer.inner`."""
    for key, one in sorted(fields.items()):
        if not isinstance(one, np.ndarray) or key.startswith("__"):
            continue
        if one.dtype.kind in "buif":
            yield prefix + key, one
        elif one.dtype.names or one.dtype.hasobject:
            for number, item in enumerate(one.flat, 1):
                name = f"{prefix}{key}({number})" if one.size > 1 else prefix + key
                if one.dtype.names:
                    yield from _variables({n: item[n] for n in one.dtype.names}, f"{name}.")
                else:  # A cell.
                    yield from _variables({name: item})


def _own(key: str) -> str:
    return name_key(key.rpartition(".")[2])


def _from_table(path: Path, options: DataOptions) -> Recording:
    """A row for each sample. Columns of words are passed over."""
    level = logger.level
    logger.setLevel(logging.WARNING)  # It would say of every file that it has no header.
    try:
        table = read_table(path, DataOptions(encoding=options.encoding, sheet=options.sheet))
    finally:
        logger.setLevel(level)
    # A row of units may stand below the header.
    rows = list(dropwhile(lambda row: not any(map(is_number, row[1])), table.at_hand))
    mark = decimal_mark((cell for _, cells in rows for cell in cells), path)
    columns = {}
    for place, name in enumerate(table.names):
        cells = [row[place] for _, row in rows]
        head = list(islice(filter(str.strip, cells), 20))
        if 5 * sum(map(is_number, head)) <= len(head):
            continue
        values = as_numbers(cells, mark)
        if None not in values:
            columns[name.removeprefix("# ")] = np.array(values)  # As np.savetxt writes a header.
        elif name_key(name) not in LABEL - {"y"}:
            row = values.index(None)
            raise TorchcapsError(
                f"{path} row {rows[row][0]} has {quoted(cells[row])} among the "
                f"numbers of the column {name!r}. Mend it, or leave it blank."
            )
    if not columns:
        raise TorchcapsError(f"{path} has no column of numbers, and so is no recording.")
    if len(rows) < len(columns) and not table.header:  # A row for each channel.
        return Recording([*np.array([*columns.values()]).T])
    return Recording([*columns.values()], None, tuple(columns) if table.header else (), True)
