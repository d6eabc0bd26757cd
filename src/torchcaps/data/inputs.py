"""The inputs that a path given to `predict` stands for, whatever their kind."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from torchcaps.data.dataset import Item
from torchcaps.data.file_kinds import example_test, is_bare_text, is_recording
from torchcaps.data.formats.arrays import is_array_file, list_arrays
from torchcaps.data.formats.images import is_one_image
from torchcaps.data.formats.itk import is_series
from torchcaps.data.formats.suffixes import is_image
from torchcaps.data.formats.table import is_table
from torchcaps.data.formats.text import read_text_file
from torchcaps.data.load.archives import archive_rows, is_archive_file
from torchcaps.data.load.arrays import input_arrays
from torchcaps.data.load.cases import stacked
from torchcaps.data.messages import NOUNS
from torchcaps.data.options import DataOptions
from torchcaps.data.paths import as_path
from torchcaps.data.patterns import Case, Folder, as_cases, fields_of
from torchcaps.data.reading import Reading
from torchcaps.data.rows import listed_images, listed_moments, listed_series, read_texts
from torchcaps.errors import TorchcapsError, logger, on_command_line, option

_Separate = Callable[[Any], Iterable[Any]]


def gather(
    argument: str,
    options: DataOptions,
    reading: Reading,
    kind: str,
    channels: int = 0,
    separate: _Separate = iter,
) -> Iterator[Item]:
    """A file is one input, a folder all under it, and a table or an array one for each row.

    Args:
        channels: How many the run takes, which settles the axes of images and volumes.
        separate: Gives the signals in an array.
    """
    path = as_path(argument, "INPUT")
    if kind == "text" and not path.exists():
        fix = f'give {option("text")} "..."' if on_command_line() else "give it to predict"
        raise TorchcapsError(f"{argument} does not exist. To classify a text, {fix}.")
    if reading.channels and (cases := _cases(path, reading)):
        yield from (_case_item(case, reading.channels, kind) for case in cases)
    elif path.is_dir() and not is_series(path):
        yield from (
            _file_item(file, Path(file), options, kind) for file in _files(path, reading, kind)
        )
    elif kind == "signal" and is_archive_file(path):
        for row, (_, values, *_) in enumerate(archive_rows(path, options), 1):
            yield Item(argument, values, row=row)
    elif kind != "text" and is_array_file(path):
        yield from _array_items(argument, path, reading, kind, channels, separate)
    elif _has_rows(path, options, reading, kind):
        yield from _row_items(argument, path, options, reading, kind)
    elif kind == "text" and not _is_text_file(path):
        raise TorchcapsError(f"{path} is neither a table nor a .txt file, and this run reads text.")
    else:
        yield _file_item(argument, path, options, kind)


def _file_item(name: str, path: Path, options: DataOptions, kind: str) -> Item:
    try:
        return Item(name, read_text_file(path, options.encoding) if kind == "text" else path)
    except TorchcapsError as error:
        return Item(name, error=str(error))


def _files(folder: Path, reading: Reading, kind: str) -> list[str]:
    """Those of the kind, but for the masks that lie beside their inputs as they did in training."""
    files = [os.path.join(folder, name) for name in Folder(folder).walk()]  # noqa: PTH118
    homes = {one.rpartition("/")[0] for one in reading.inputs}
    masks = [one.rpartition("/")[2] for one in reading.masks if one.rpartition("/")[0] in homes]
    found = list(filter(example_test(files, kind), files))
    found = [
        one for one in found if all(fields_of(mask, Path(one).name) is None for mask in masks)
    ] or found
    if not found:
        fix = " Give tables one by one." * (kind == "text")
        noun = {"text": ".txt file", "signal": "recording"}.get(kind, "image file")
        raise TorchcapsError(f"{folder} holds no {noun}s.{fix}")
    if others := sorted({*files} - {*found}):
        logger.info(
            f"Leaving out {len(others):,} files that are no {NOUNS[kind]}s, such as {others[0]}."
        )
    return found


def _cases(path: Path, reading: Reading) -> list[Case]:
    """By as much of the run's patterns as tells a case's files apart. A file brings its fellows."""
    patterns = []
    for pattern in reading.inputs:
        parts = re.sub(r"\{(?:split|label|group)\}", "*", pattern).split("/")
        start = next((n for n, part in enumerate(parts) if "{channel}" in part), len(parts) - 1)
        patterns.append("/".join(parts[start:]))
    depth = 0 if path.is_dir() else patterns[0].count("/") + 1
    home = (
        Path(*path.parts[: len(path.parts) - depth])
        if len(path.parts) >= depth
        else path.absolute().parents[depth - 1]
    )
    if not home.is_dir():
        return []
    found = {
        str(home / name): ("**/" + pattern.removeprefix("**/"), fields)
        for name, (pattern, fields) in Folder(home)
        .find(f"{'**/' * (not depth)}{one}" for one in patterns)
        .items()
        if fields.get("channel") in reading.channels
    }
    absolute = {Path(name).absolute().as_posix(): name for name in found}
    cases = as_cases({name: found[absolute[name]] for name in absolute})
    return [one for one in cases if not depth or path.absolute().as_posix() in one.files.values()]


def _case_item(case: Case, channels: Sequence[str], kind: str) -> Item:
    try:
        files = case.in_order(channels)
        raw: Any = stacked(files, kind) if files[1:] else Path(files[0])
    except TorchcapsError as error:
        return Item(case.name, error=str(error))
    raw = np.moveaxis(raw, 0, 2) if kind == "image" and files[1:] else raw
    return Item(case.name, raw, file=Path(files[0]))


def _is_text_file(path: Path) -> bool:
    return path.suffix.lower() == ".txt" or is_bare_text(str(path))


def _has_rows(path: Path, options: DataOptions, reading: Reading, kind: str) -> bool:
    """A table of numbers is one recording to a run that trained on such."""
    if kind == "text":
        return is_table(path) or bool(
            (options.text_column or options.input_column) and _is_text_file(path)
        )
    if kind == "signal" and reading.recordings and is_recording(str(path)):
        return bool(options.input_column or options.text_column)
    listed = (
        kind != "signal" or not reading.recordings or bool(reading.roles or options.input_column)
    )
    return listed and not is_image(path) and is_table(path)


def _row_items(
    argument: str, path: Path, options: DataOptions, reading: Reading, kind: str
) -> Iterator[Item]:
    roles = reading.roles
    if roles and roles.series:
        yield from (
            Item(f"{argument}[{name}]", values)
            for name, values in listed_moments(path, options, reading)
        )
    elif kind == "text" and not (roles and roles.holds == "paths"):
        yield from (
            Item(argument, text, row.problem, row)
            for row, text in read_texts(path, options, reading)
        )
    elif kind == "signal" and not (reading.recordings or (roles and roles.holds == "paths")):
        yield from (
            Item(argument, one, row.problem, row)
            for row, one in listed_series(path, options, reading)
        )
    else:
        for row, file in listed_images(path, options, reading):
            item = Item(argument, file, row.problem, row)
            if isinstance(file, tuple):
                case = Case(argument, {}, {one: one for one in file})
                item = _case_item(case, file, kind)._replace(row=row)
            elif kind == "text" and file:
                item = _file_item(argument, file, options, kind)._replace(row=row)
            missing = file is None and not item.error
            yield item._replace(error=f"There is no path in {item.place()}.") if missing else item


def is_one_volume(shape: tuple[int, ...], channels: int) -> bool:
    """Whether an array is one volume rather than several, to a run that takes `channels`."""
    return len(shape) < 4 or (len(shape) == 4 and channels in (shape[0], shape[3]))


def _array_items(
    argument: str, path: Path, reading: Reading, kind: str, channels: int, separate: _Separate
) -> Iterator[Item]:
    arrays = list_arrays(path)
    chosen = (
        arrays
        if len(arrays) == 1
        else [one for one in input_arrays(arrays) if kind != "image" or len(one.shape) > 2]
    )
    if kind == "signal" and len(chosen) != 1:
        raise TorchcapsError(
            f"{path} is no file of one array. Save the signals as .npy, one in each row."
        )
    if not chosen:
        wanted = "shape (images, height, width)" if kind == "image" else "volumes"
        raise TorchcapsError(f"{path} has no array of {wanted}.")
    for one in chosen:
        name = argument if len(chosen) == 1 else f"{argument}[{one.key}]"
        if kind == "signal":
            rows: Any = list(separate(one.read()))
            alone = len(rows) == 1 and bool(reading.recordings)
        elif kind == "image":
            alone = len(arrays) == 1 and is_one_image(one.shape, channels)
            rows = [one.read()] if alone else (np.moveaxis(image, 0, 2) for image in one.images())
        else:
            alone = is_one_volume(one.shape, channels)
            rows = [one.read()] if alone else one.rows()
        yield from (Item(name, raw, row=None if alone else row) for row, raw in enumerate(rows, 1))
