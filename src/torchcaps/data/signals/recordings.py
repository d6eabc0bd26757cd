"""Recordings as a data set: found in folders, brought to one rate, and cut into windows."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from torchcaps.data.class_folders import find_classes
from torchcaps.data.dataset import DataOptions, Dataset, members_of_splits
from torchcaps.data.file_kinds import RECORDINGS
from torchcaps.data.file_names import split_of, walk
from torchcaps.data.images.files import has_image_suffix
from torchcaps.data.labels import encode_labels
from torchcaps.data.messages import counted, some
from torchcaps.data.signals.files import OTHER_AUDIO, TABLES, Recording, read_recording
from torchcaps.data.stored import StoredArrays
from torchcaps.data.tables.table import suffix_of
from torchcaps.errors import TorchcapsError, logger, option, warn

# Without a window, recordings beyond the first length are cut to the second.
_LONG, _WINDOW = 10_000, 2048
_LONG_SECONDS, _WINDOW_SECONDS = 5.5, 2
_STRETCHES = 10  # into which a class's only recording is divided among the splits
_GLANCE = 20  # files by which a folder is judged


def is_recording(file: str) -> bool:
    """By its name; a table also by its start, which is mostly numbers."""
    suffix = suffix_of(Path(file))
    if suffix not in TABLES or suffix == ".xlsx":
        return suffix in (*RECORDINGS, *OTHER_AUDIO)
    with suppress(OSError), Path(file).open("rb") as stream:
        start = stream.read(4000).replace(b"\0", b"")
        numbers, words = (len(re.findall(one, start)) for one in (rb"\d+", rb"[^\W\d]{2,}"))
        return numbers >= 12 and numbers > 2 * words
    return False


def holds_recordings(path: Path) -> bool:
    """Whether the folders of classes hold recordings, and no images."""
    if not path.is_dir():
        return False
    folders = [one.path for one in find_classes(path, _has_recordings).classes]
    files = [file for one in folders if not split_of(one) for file in islice(walk(one), _GLANCE)]
    return not any(map(has_image_suffix, files)) and 2 * sum(map(is_recording, files)) > len(files)


def _has_recordings(folder: Path) -> bool:
    return any(map(is_recording, islice(walk(folder), _GLANCE)))


def read_recording_folders(path: Path, options: DataOptions, hint: Mapping[str, Any]) -> Dataset:
    """Each file is one recording, and its folder's name the label."""
    layout = find_classes(path, _has_recordings, options, hint)
    files = {one: list(walk(one.path)) for one in layout.classes}
    suffixes = {
        suffix_of(Path(one)) for found in files.values() for one in found if is_recording(one)
    }
    # A table that fails the glance may be a damaged recording. A .txt file is rather notes.
    meant = {*suffixes, ".npy"} - {".txt"}
    examples, ignored = [], []
    for folder, found in files.items():
        for file in found:
            if suffix_of(Path(file)) in meant or is_recording(file):
                examples.append((folder, file))
            else:
                ignored.append(Path(file).relative_to(layout.root).as_posix())
    layout.confirm(list(dict.fromkeys(folder for folder, _ in examples)), "recording")
    if ignored:
        warn(f"Ignoring {counted(len(ignored), 'file')} other than recordings: {some(ignored)}.")
    classes = [[folder.label] for folder, _ in examples]
    labels, targets = encode_labels(classes, several=False, source=layout.root.name)
    listed = Dataset(
        kind="signal",
        source=str(layout.root),
        inputs=[file for _, file in examples],
        targets=targets,
        labels=labels,
        splits=members_of_splits([layout.split_for(*example) for example in examples]),
        names=[Path(file).relative_to(layout.root).as_posix() for _, file in examples],
        reading=layout.reading,
    )
    return load_recordings(listed, options, hint)


def load_recordings(dataset: Dataset, options: DataOptions, hint: Mapping[str, Any]) -> Dataset:
    """From their paths, with the channels that all have, at the lowest of their rates."""
    files, raw, found = dataset.inputs, StoredArrays(), []
    for file in files:
        values, rate, names = read_recording(Path(file), options)
        raw.append(values)
        found.append((rate, names))
    rates = sorted({rate for rate, _ in found if rate})
    form = hint.get("recordings") or {
        "rate": rates[0] if rates else None,
        "names": [name for name in found[0][1] if all(name in names for _, names in found)],
        "audio": all(suffix_of(Path(file)) == ".wav" for file in files),
    }
    if rates and rates[-1] > 1.01 * rates[0]:
        logger.info(
            f"Rates run from {rates[0]:g} to {rates[-1]:g}; taking {form['rate']:g} for all."
        )
    unshared = {name for _, names in found for name in names} - {*form["names"]}
    if form["names"] and unshared and not hint:
        warn(f"Leaving out channels that some recordings lack: {some(sorted(unshared))}.")
    matched = (
        Recording(values, *about).matched(form["names"], form["rate"], file)
        for values, about, file in zip(raw, found, files, strict=True)
    )
    inputs = stored_signals(matched, files)
    return replace(
        dataset, kind="signal", inputs=inputs, reading={**dataset.reading, "recordings": form}
    )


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


def as_inputs(signals: list[np.ndarray], names: Iterable[object]) -> np.ndarray | StoredArrays:
    """One array, if they have one shape."""
    alike = len({one.shape for one in signals}) == 1
    return np.stack(signals) if alike else stored_signals(signals, names)


def in_windows(dataset: Dataset, options: DataOptions, hint: Mapping[str, Any]) -> Dataset:
    """Each window is an example with its recording's name. A shorter rest is dropped."""
    window = options.window or (hint.get("window") if hint.get("version") else _own_window(dataset))
    if window is None:
        return dataset
    windows, sources = StoredArrays(), []
    for number, values in enumerate(dataset.inputs):
        for start in range(0, max(values.shape[1] - window, 0) + 1, window):
            windows.append(values[:, start : start + window])
            sources.append(number)
    logger.info(
        f"Cut {counted(len(dataset), 'recording')} into {counted(len(sources), 'window')} of "
        f"{window:,} samples; {option('window')} overrides."
    )
    rows = np.array(sources)
    return replace(
        dataset,
        inputs=windows,
        targets=dataset.targets[rows],
        splits={name: np.flatnonzero(np.isin(rows, one)) for name, one in dataset.splits.items()},
        names=np.array([dataset.name(row) for row in range(len(dataset))], object)[rows].tolist(),
        columns={key: [cells[row] for row in sources] for key, cells in dataset.columns.items()},
        groups=_groups(dataset, rows, quiet=bool(hint.get("version"))),
        reading={**dataset.reading, "window": window},
    )


def _own_window(dataset: Dataset) -> int | None:
    if not (form := dataset.reading.get("recordings")):
        return None
    long, window = _LONG, _WINDOW
    if form["audio"]:
        long, window = (round(form["rate"] * one) for one in (_LONG_SECONDS, _WINDOW_SECONDS))
    return window if dataset.inputs.shape[2] > long else None


def _groups(dataset: Dataset, rows: np.ndarray, *, quiet: bool) -> np.ndarray:
    """Each window's recording; or its stretch of time, if its class has no other to train on."""
    by_class = defaultdict(list)
    if dataset.task == "classify" and not dataset.multi_label:
        for row in dataset.splits.get("train", ()):
            by_class[dataset.labels[dataset.targets[row]]].append(row)
    lone = {name: one[0] for name, one in by_class.items() if len(one) == 1}
    groups = rows * _STRETCHES
    for row in lone.values():
        count = int((rows == row).sum())
        groups[rows == row] += np.arange(count) * _STRETCHES // count
    if lone and not quiet:
        warn(
            f"There is only one recording of {some(list(map(repr, lone)))}, so its windows will "
            "lie in several splits, and flatter the figures. Add another recording."
        )
    return np.unique(groups, return_inverse=True)[1]
