"""The signals that a path given to `predict` stands for."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from torchcaps.data.dataset import DataOptions, Item
from torchcaps.data.file_kinds import RECORDINGS
from torchcaps.data.file_names import walk
from torchcaps.data.images.array_files import is_array_file, list_arrays
from torchcaps.data.images.arrays import input_arrays
from torchcaps.data.images.files import is_npy
from torchcaps.data.paths import as_path
from torchcaps.data.signals.archives import archive_rows, is_archive_file
from torchcaps.data.signals.files import OTHER_AUDIO
from torchcaps.data.signals.recordings import is_recording
from torchcaps.data.tables.inputs import listed_files, listed_series
from torchcaps.data.tables.table import is_table
from torchcaps.errors import TorchcapsError


def gather_signals(
    argument: str,
    options: DataOptions,
    reading: Mapping[str, Any],
    separate: Callable[[Any], Iterable[Any]],
) -> Iterator[Item]:
    """A table of numbers is one recording to a run that trained on such, and else one per row."""
    path = as_path(argument, "INPUT")
    if path.is_dir():
        files = [file for file in walk(path) if is_recording(file) or is_npy(file)]
        if not files:
            raise TorchcapsError(f"{path} holds no recordings: WAV, CSV, .npy or .mat.")
        yield from (Item(file, Path(file)) for file in files)
    elif is_archive_file(path):
        for row, (_, values, *_) in enumerate(archive_rows(path, options), 1):
            yield Item(argument, values, row=row)
    elif is_array_file(path):
        arrays = list_arrays(path)
        if len(arrays := arrays if len(arrays) == 1 else input_arrays(arrays)) != 1:
            raise TorchcapsError(
                f"{path} is no file of one array. Save the signals as .npy, one in each row."
            )
        signals = list(separate(arrays[0].read()))
        numbered = len(signals) > 1 or "recordings" not in reading
        for row, signal in enumerate(signals, 1):
            yield Item(argument, signal, row=row if numbered else None)
    elif path.name.lower().endswith((*RECORDINGS, *OTHER_AUDIO)) or not is_table(path):
        yield Item(argument, path)
    elif "recordings" not in reading:
        for place, series in listed_series(path, options, reading):
            yield Item(argument, series, place.problem, place)
    elif reading.get("paths") and not is_recording(str(path)):
        yield from listed_files(argument, path, options, reading)
    else:
        yield Item(argument, path)
