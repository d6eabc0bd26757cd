"""One recording, from a WAV, .mat, .npy or delimited file."""

import logging
import re
import warnings
from collections.abc import Sequence
from fractions import Fraction
from itertools import dropwhile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from torchcaps.data.dataset import DataOptions
from torchcaps.data.images.array_files import list_arrays
from torchcaps.data.messages import quoted, some
from torchcaps.data.numbers import as_number, decimal_mark, is_number
from torchcaps.data.tables.table import read_table, suffix_of
from torchcaps.data.tables.words import LABEL, name_key, says
from torchcaps.errors import TorchcapsError, logger, reporting, warn

TABLES = (".csv", ".tsv", ".txt", ".xlsx")
OTHER_AUDIO = (".flac", ".mp3", ".ogg", ".m4a", ".opus", ".aiff")
MAX_CHANNELS = 1024
_TIME = frozenset(("time", "t", "timestamp", "seconds", "sec", "ms", "zeit", "temps", "时间"))
_COUNTERS = frozenset(("index", "sample", "samples", "id", "unnamed", "frame", "step"))
_RATES = ("fs", "sr", "rate", "samplerate", "samplingrate", "sfreq")
_LEAST_SAMPLES = 8  # of a variable in a .mat file


class Recording(NamedTuple):
    """Values (channels, length).

    Attributes:
        rate: Samples a second, if the file says.
        names: Of the channels, if the file has any.
    """

    values: np.ndarray
    rate: float | None = None
    names: tuple[str, ...] = ()

    def matched(self, names: Sequence[str], rate: float | None, source: object) -> np.ndarray:
        """The values of these channels, at this rate. What either side lacks is left as it is."""
        values = self.values
        if names and {*names} <= {*self.names}:
            values = values[[self.names.index(name) for name in names]]
        elif names and len(values) != len(names):
            raise TorchcapsError(
                f"{source} needs the channels {some(names, 12)}, but has "
                f"{some(self.names, 12) or len(values)}."
            )
        if rate and self.rate and abs(rate / self.rate - 1) > 0.01:
            from scipy.signal import resample_poly

            if not 1 / 50 <= rate / self.rate <= 50:
                raise TorchcapsError(
                    f"{source} has {self.rate:g} samples a second, and the others {rate:g}. Are "
                    "its times in another unit?"
                )
            ratio = Fraction(rate / self.rate).limit_denominator(1000)
            values = resample_poly(values, *ratio.as_integer_ratio(), axis=1, padtype="line")
        return values


def read_recording(path: Path, options: DataOptions | None = None) -> Recording:
    suffix = suffix_of(path)
    if not path.is_file():
        raise TorchcapsError(f"{path} {'is no file' if path.exists() else 'does not exist'}.")
    if suffix in OTHER_AUDIO:
        raise TorchcapsError(
            f"{path} is not WAV. Convert it, as with `ffmpeg -i in{suffix} out.wav`."
        )
    if suffix == ".npy" and len(arrays := list_arrays(path)) == 1:
        found = Recording(by_channel(arrays[0].read(), path))
    elif suffix in TABLES:
        found = _from_table(path, options or DataOptions())
    elif suffix in (".wav", ".mat"):
        found = _from_wav(path) if suffix == ".wav" else _from_mat(path)
    else:
        raise TorchcapsError(f"{path} is no recording. Give WAV, CSV, .npy or .mat.")
    return found._replace(values=without_gaps(found.values, path))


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


def _from_wav(path: Path) -> Recording:
    from scipy.io import wavfile

    fix = "Save it as PCM or as floats."
    with reporting(f"Cannot read {path} as WAV", fix, of=Exception):
        with warnings.catch_warnings(action="ignore"):  # Of tags that it passes over.
            rate, samples = wavfile.read(path)
        values = samples.reshape(len(samples), -1).T.astype(np.float32)
    if samples.dtype.kind in "ui":
        values = values / 2 ** (8 * samples.itemsize - 1) - (samples.dtype.kind == "u")
    return Recording(values.mean(0, keepdims=True), float(rate))


def _from_mat(path: Path) -> Recording:
    """Variables go by their names without digits, since X097_DE_time holds a record's number."""
    from scipy.io import loadmat

    with reporting(f"Cannot read {path}", "Save it with MATLAB's option -v7.", of=Exception):
        content = loadmat(path)
    numeric = {
        key: one
        for key, one in sorted(content.items())
        if isinstance(one, np.ndarray) and one.dtype.kind in "buif"
    }
    rates = (
        float(x.item()) for key, x in numeric.items() if name_key(key) in _RATES and x.size == 1
    )
    long = {key: by_channel(x, path) for key, x in numeric.items() if x.size >= _LEAST_SAMPLES}
    long = {key: x for key, x in long.items() if name_key(key) not in _TIME | LABEL}
    if not long:
        raise TorchcapsError(f"{path} has no variable that is a vector or a matrix of numbers.")
    longest = max(one.shape[1] for one in long.values())
    long = {key: one for key, one in long.items() if 2 * one.shape[1] > longest}
    length, bare = min(x.shape[1] for x in long.values()), [re.sub(r"\d", "", key) for key in long]
    keys = bare if len({*bare}) == len(bare) else list(long)
    names = [
        f"{key}[{n}]" for key, x in zip(keys, long.values(), strict=True) for n in range(len(x))
    ]
    values = np.concatenate([one[:, :length] for one in long.values()])
    return Recording(values, next(rates, None), tuple(names))


def _from_table(path: Path, options: DataOptions) -> Recording:
    """A row for each sample. Columns of words are passed over, and one of times gives the rate."""
    level = logger.level
    logger.setLevel(logging.WARNING)  # It would say of every file that it has no header.
    try:
        table = read_table(path, DataOptions(encoding=options.encoding, sheet=options.sheet), {})
    finally:
        logger.setLevel(level)
    # A row of units may stand below the header.
    rows = list(dropwhile(lambda row: not any(map(is_number, row[1])), table.at_hand))
    mark = decimal_mark((cell for _, cells in rows for cell in cells), path)
    columns: dict[str, Any] = {}
    for place, name in enumerate(table.names):
        cells = [row[place] for _, row in rows]
        head = [cell for cell in cells[:20] if cell.strip()]
        if 5 * sum(map(is_number, head)) > len(head) and name_key(name) not in LABEL:
            columns[name] = [as_number(cell, mark) for cell in cells]
            if None in columns[name]:
                row = columns[name].index(None)
                raise TorchcapsError(
                    f"{path} row {rows[row][0]} has {quoted(cells[row])} among the "
                    f"numbers of the column {name!r}. Mend it, or leave it blank."
                )
    if not columns:
        raise TorchcapsError(f"{path} has no column of numbers, and so is no recording.")
    if len(rows) < len(columns) and not table.header:  # A row for each channel.
        return Recording(np.array(list(columns.values())).T)
    rate = None
    for place, (name, values) in enumerate(list(columns.items())):
        known = np.flatnonzero(np.isfinite(values))
        steps = np.diff(np.array(values)[known]) / np.diff(known)
        rises = len(steps) > 1 and len(columns) > 1 and (steps >= 0).all() and np.median(steps) > 0
        if rises and (
            says(name, _TIME | _COUNTERS) or (not place and np.ptp(steps) < steps[0] / 9)
        ):
            del columns[name]
            unit = 1000 if says(name, frozenset({"ms"})) else 1
            counts = says(name, _COUNTERS) or (not says(name, _TIME) and (steps == 1).all())
            rate = rate if counts else unit / float(steps.mean())
    names = tuple(map(name_key, columns)) if table.header else ()
    return Recording(np.array(list(columns.values())), rate, names)
