"""Brings the recordings of a data set, and later inputs, to the same channels and rate."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from torchcaps.data.formats.recordings import (
    Recording,
    check_channels,
    read_recording,
    without_gaps,
)
from torchcaps.data.formats.sound import SOUNDS
from torchcaps.data.formats.table import suffix_of
from torchcaps.data.formats.words import LABEL, name_key
from torchcaps.data.messages import counted, some
from torchcaps.data.options import DataOptions
from torchcaps.data.signals.clocks import find_clocks
from torchcaps.data.stored import StoredArrays
from torchcaps.data.unicode import normal_form
from torchcaps.errors import TorchcapsError, logger, warn

_MOST_LABELS = 32
_SPELLING = re.compile(r"\[0\]$|[\s_.#/()\[\]]|(?<=\w)-(?=\w)")


@dataclass(frozen=True)
class RecordingForm:
    """What a run stores of its recordings.

    Attributes:
        rate: Samples a second, if the files say.
        names: Of the channels. Without any, they go by position.
        audio: Whether all are sound files.
        uneven_clock: See `find_clocks`.
    """

    rate: float | None
    names: list[str]
    audio: bool
    uneven_clock: bool = False

    def apply(self, recording: Recording, source: object) -> np.ndarray:
        """(channels, length), in this form."""
        values, renamed = self._aligned(recording, source)
        if renamed:
            warn(f"In {source}, taking {renamed}.")
        return values

    def _aligned(self, recording: Recording, source: object) -> tuple[np.ndarray, str]:
        """Also says which columns were taken under another name."""
        names = recording.names
        places = _by_name(self.names, names)
        channels, rate = _channels(recording, places, uneven_clock=self.uneven_clock)
        chosen = _by_position(places, channels) if self.names else channels
        if chosen is None:
            raise TorchcapsError(
                f"{source} needs the channels {some(self.names, 12)}, but has "
                f"{some([names[one] for one in channels], 12) if names else len(channels)}."
            )
        renamed = [
            f"{names[column]!r} for the channel {wanted!r}"
            for wanted, column, place in zip(self.names, chosen, places, strict=False)
            if names and place is None
        ]
        length = min(len(recording.columns[one]) for one in chosen)
        values = without_gaps(np.stack([recording.columns[one][:length] for one in chosen]), source)
        return _resampled(values, rate, self.rate, source), some(renamed)


class _Outline(NamedTuple):
    """What one file has to say on the form of all."""

    file: str
    names: tuple[str, ...]
    channels: list[int]
    rate: float | None


def read_aligned(
    files: Sequence[str],
    options: DataOptions,
    form: RecordingForm | None = None,
    contents: Mapping[str, bytes] | None = None,
) -> tuple[StoredArrays, RecordingForm]:
    """Each file as (channels, length), in a run's form or else in the one that suits most.

    Args:
        contents: The bytes of those sounds among `files` that lie within another file.
    """
    read = (read_recording(Path(one), options, (contents or {}).get(one)) for one in files)
    recordings: Iterator[Recording] = read
    if form is None:
        columns, heads, outlines = StoredArrays(), [], []
        for file, recording in zip(files, read, strict=True):
            channels, rate = _channels(recording, [], uneven_clock=True)
            check_channels(len(channels), file)
            for column in recording.columns:
                columns.append(column[None])
            heads.append((len(recording.columns), recording[1:]))
            outlines.append(_Outline(file, recording.names, channels, rate))
        audio = all(suffix_of(Path(file)) in SOUNDS for file in files)
        form = RecordingForm(_usual_rate(outlines), _usual_names(outlines), audio, True)
        kept = (column[0] for column in columns)
        recordings = (Recording([*islice(kept, count)], *head) for count, head in heads)

    notes = []

    def aligned(recording: Recording, file: str) -> np.ndarray:
        values, renamed = form._aligned(recording, file)
        notes.extend([f"In {file}, taking {renamed}."] if renamed else [])
        return values

    signals = stored_signals(map(aligned, recordings, files), files)
    if notes:
        warn(f"Channels go by position in {counted(len(notes), 'recording')}. {notes[0]}")
    return signals, form


def stored_signals(signals: Iterable[np.ndarray], names: Iterable[object]) -> StoredArrays:
    """Each is (channels, length), with a length of its own."""
    stored, first = StoredArrays(), None
    for values, name in zip(signals, names, strict=True):
        first = first or (name, len(values))
        if len(values) != first[1]:
            raise TorchcapsError(
                f"{name} has {counted(len(values), 'channel')}, but {first[0]} has {first[1]}. "
                "All signals must have the same."
            )
        stored.append(values)
    return stored


def _own_name(name: str) -> str:
    """Of a column, or of the variable in a .mat file that `outer.inner[0]` is a row of."""
    return name.rpartition(".")[2].rpartition("[")[0] if re.search(r"\[\d+\]$", name) else name


def _channels(
    recording: Recording, wanted: Sequence[int | None], *, uneven_clock: bool
) -> tuple[list[int], float | None]:
    """The columns that are `wanted` or are neither clocks nor labels, and the rate."""
    names = [*map(_own_name, recording.names)] or [""] * len(recording.columns)
    every, keys, kept = range(len(names)), [*map(name_key, names)], {*wanted}
    labels = {one for one in every if keys[one] in LABEL and one not in kept}
    # Unlike the other names of labels, y is more often that of an axis or an output.
    labels -= {
        one
        for one in labels
        if keys[one] == "y" and ("z" in keys or not _holds_labels(recording.columns[one]))
    }
    clocks, rate = find_clocks(recording, names, kept | labels, uneven_clock=uneven_clock)
    channels = [one for one in every if one not in clocks]
    return [one for one in channels if one not in labels] or channels or [*every], rate


def _holds_labels(column: np.ndarray) -> bool:
    values = np.unique(column[np.isfinite(column)])
    return len(values) == 1 or (len(values) <= _MOST_LABELS and not (values % 1).any())


def _spelled_alike(name: str) -> str:
    """The same for `Acc X` and `acc_x`, but not for `V+` and `V-`."""
    return _SPELLING.sub("", normal_form("NFKC", name).casefold())


def _by_name(wanted: Sequence[str], names: Sequence[str]) -> list[int | None]:
    """The column of each: that of its very name, or else of another spelling."""
    places: list[int | None] = [None] * len(wanted)
    # A stored name may be a `name_key`, which stands for the first column that has it.
    for ours, theirs in ((str, str), (_spelled_alike, _spelled_alike), (str, name_key)):
        if None in places:
            taken = {*places}
            free = {theirs(name): n for n, name in [*enumerate(names)][::-1] if n not in taken}
            places = [
                free.get(ours(name)) if place is None else place
                for name, place in zip(wanted, places, strict=True)
            ]
    return places


def _by_position(places: list[int | None], channels: list[int]) -> list[int] | None:
    """Names that were not found take the other channels in order, if those are as many."""
    taken = {*places}
    others = [one for one in channels if one not in taken]
    if None in places and places.count(None) != len(others):
        return None
    return [others.pop(0) if place is None else place for place in places]


def _usual_names(outlines: list[_Outline]) -> list[str]:
    """The channels of the commonest header, but for those that many recordings lack."""
    if not (named := [one for one in outlines if one.names]):
        return []
    headers = Counter(tuple(one.names[n] for n in one.channels) for one in named)
    usual = headers.most_common(1)[0][0]
    found = [_by_name(usual, one.names) for one in named]
    paired = [_by_position(row, one.channels) or row for row, one in zip(found, named, strict=True)]
    counts = [len(named) - places.count(None) for places in zip(*found, strict=True)]
    names = []
    for n, name in enumerate(usual):
        # Where a name is far from usual, what stands in its place may be another quantity.
        rows = paired if 2 * counts[n] > len(named) or len(named) not in counts else found
        lacking, having = list[Path](), set[Path]()
        for one, row in zip(named, rows, strict=True):
            (lacking.append if row[n] is None else having.add)(Path(one.file).parent)
        # A few files that differ from the others in their folders are a mistake, and are refused.
        if 10 * len(lacking) < len(named) and having.issuperset(lacking):
            names.append(name)
    names = names or list(usual)
    logger.info(f"The channels are {some(names, 12)}.")
    _name_unused(named, names)
    return names


def _name_unused(outlines: list[_Outline], names: list[str]) -> None:
    lacked, labels, clocks = set[str](), set[str](), set[str]()
    for one in outlines:
        places = _by_name(names, one.names)
        for column in {*range(len(one.names))} - {*(_by_position(places, one.channels) or places)}:
            is_label = name_key(_own_name(name := one.names[column])) in LABEL
            (lacked if column in one.channels else labels if is_label else clocks).add(name)
    if clocks:
        logger.info(f"Leaving out what tells the time or counts rows: {some(sorted(clocks))}.")
    if labels:
        warn(
            f"Leaving out {some(sorted(labels))}, named like labels. Rename it if it is a channel."
        )
    if lacked:
        warn(f"Leaving out channels that some recordings lack: {some(sorted(lacked), 12)}.")


def _usual_rate(outlines: list[_Outline]) -> float | None:
    """The lower quartile. The lowest would let one odd file decide for all."""
    if not (rates := sorted((one.rate, one.file) for one in outlines if one.rate)):
        return None
    quartile = rates[(len(rates) + 1) // 4][0]
    usual = min(rate for rate, _ in rates if rate * 1.01 >= quartile)
    if slower := [f"{file} has {rate:g}" for rate, file in rates if rate < usual]:
        warn(f"Resampling all to {usual:g} samples a second, though {some(slower, 3)}.")
    elif rates[-1][0] > 1.01 * usual:
        logger.info(f"Rates run from {usual:g} to {rates[-1][0]:g}; taking {usual:g} for all.")
    return usual


def _resampled(
    values: np.ndarray, rate: float | None, wanted: float | None, source: object
) -> np.ndarray:
    if not rate or not wanted or abs(wanted / rate - 1) <= 0.01:
        return values
    from scipy.signal import resample_poly

    if not 1 / 50 <= wanted / rate <= 50:
        raise TorchcapsError(
            f"{source} has {rate:g} samples a second, and the others {wanted:g}. Are its times "
            "in another unit?"
        )
    ratio = Fraction(wanted / rate).limit_denominator(1000)
    return resample_poly(values, *ratio.as_integer_ratio(), axis=1, padtype="line")
