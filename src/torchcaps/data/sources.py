"""From what the user typed as DATA to the reader that understands it."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from torchcaps.data.dataset import IN_MEMORY, DataOptions, Dataset
from torchcaps.data.documents import holds_documents, read_documents
from torchcaps.data.file_kinds import kind_of_file, wanted_kind
from torchcaps.data.file_names import entries
from torchcaps.data.idx_folder import holds_idx, read_idx_folder
from torchcaps.data.images.arrays import holds_arrays, read_arrays
from torchcaps.data.images.folders import holds_image_classes, holds_images, read_image_folders
from torchcaps.data.images.loading import load_images
from torchcaps.data.in_memory import read_in_memory
from torchcaps.data.named import NAMED, data_home, read_named
from torchcaps.data.paths import as_path
from torchcaps.data.regression import wanted_task, with_task
from torchcaps.data.scans.folders import holds_masks, read_mask_folders
from torchcaps.data.scans.volumes import stored_volumes
from torchcaps.data.signals.archives import archive_files, read_archive
from torchcaps.data.signals.recordings import (
    holds_recordings,
    in_windows,
    load_recordings,
    read_recording_folders,
)
from torchcaps.data.tables.examples import read_tables
from torchcaps.data.tables.folder import holds_split_tables, holds_tables
from torchcaps.data.tables.table import has_table_suffix
from torchcaps.errors import TorchcapsError, logger, option, reporting

_READING_VERSION = 2  # A reading without one is of the first release.
# The first whose test accepts a path reads it.
_READERS = (
    (has_table_suffix, read_tables),
    (holds_idx, read_idx_folder),
    (holds_image_classes, read_image_folders),
    (holds_arrays, read_arrays),
    (holds_split_tables, read_tables),
    (holds_documents, read_documents),
    (lambda path: (path.is_file() and not holds_images(path)) or holds_tables(path), read_tables),
    # One class will do to evaluate on, and other layouts get a message about images.
    (holds_images, read_image_folders),
)
_FORMS = (
    "a folder with a folder of images or .txt files per class; a table of labels with texts or "
    "image paths (CSV, TSV, Excel, JSON, Parquet, fastText); a folder of train, dev and test "
    "tables; images and labels in .npz or .npy files; a folder of idx files, such as "
    "train-images-idx3-ubyte; a folder per class of recordings or volumes; .ts files; images/ "
    "beside masks/"
)


def read_dataset(
    data: Any, options: DataOptions | None = None, *, hint: Mapping[str, Any] | None = None
) -> Dataset:
    """Read labelled examples.

    Args:
        data: A path, or the name of a data set; readable data at a path wins over a name. Or data
            in memory: `(X, y)` as arrays, tensors or lists, a data frame, a torch Dataset of
            pairs, or a dict of such splits. A `Dataset` is returned as it is.
        hint: An earlier `Dataset.reading`. It decides what `options` leaves open, as far as the
            data has the same columns.
    """
    if isinstance(data, Dataset):
        return data
    # A run of the first release may have stored nothing, but it is a run.
    hint = {} if hint is None else {"version": 1, **hint}
    dataset = list_dataset(data, options or DataOptions(), hint)
    return load_images(dataset) if dataset.lists_files else dataset


def list_dataset(data: Any, options: DataOptions, hint: Mapping[str, Any]) -> Dataset:
    """`read_dataset`, but the inputs of image files are still their paths."""
    read = _read_files if isinstance(data, str | os.PathLike) else read_in_memory
    return settled(read(data, options, hint), options, hint)


def settled(dataset: Dataset, options: DataOptions, hint: Mapping[str, Any]) -> Dataset:
    """What a reader gave, as the kind and for the task that are wanted."""
    if dataset.lists_files and isinstance(first := dataset.inputs[0], str):
        kind = kind_of_file(Path(first), wanted_kind(options, hint))
        if kind == "signal":
            dataset = load_recordings(dataset, options, hint)
        elif kind == "volume":
            dataset = replace(dataset, kind=kind, inputs=stored_volumes(dataset.inputs))
    if options.kind not in (None, dataset.kind):
        raise TorchcapsError(
            f"{dataset.source} holds {dataset.kind}s, and cannot be read as {options.kind}s. Leave "
            f"out {option('kind')}."
        )
    task = wanted_task(options, hint)
    if task and (task == "segment") != (dataset.task == "segment"):
        raise TorchcapsError(
            f"The task is to {task}, but {dataset.source} has {'no ' * (task == 'segment')}masks. "
            "To segment, give a folder images/ beside masks/, or an array of masks as y."
        )
    dataset = with_task(dataset, task)
    if dataset.kind == "signal":
        dataset = in_windows(dataset, options, hint)
    elif options.window and dataset.task != "segment":
        raise TorchcapsError(
            f"{option('window')} is for signals and for segmentation. Leave it out."
        )
    reading = {**dataset.reading, "kind": dataset.kind, "version": _READING_VERSION}
    reading |= {"window": options.window} if options.window else {}
    reading |= {"task": dataset.task} if dataset.task != "classify" else {}
    return replace(dataset, reading=reading)


def _readers(options: DataOptions, hint: Mapping[str, Any]) -> Iterator[tuple[Any, Any]]:
    """Each with its test of a path, but for those that the options or an earlier run rule out."""
    by_classes = options.label_column or options.text_column or options.folders == "classes"
    if (wanted_task(options, hint) or ("classify" if by_classes else "segment")) == "segment":
        yield holds_masks, read_mask_folders
    if wanted_kind(options, hint) in (None, "signal"):
        yield archive_files, read_archive
        yield holds_recordings, read_recording_folders
    yield from _READERS


def _read_files(data: Any, options: DataOptions, hint: Mapping[str, Any]) -> Dataset:
    path = as_path(data, "DATA")
    name = data.lower() if isinstance(data, str) else None
    with reporting(f"Cannot read {path}"):
        exists = path.exists()
        readers = _readers(options, hint)
        read = next((read for accepts, read in readers if exists and accepts(path)), None)
        # Within the folder of named sets, a name must not lose its classes' names to its files.
        if read and not (name in NAMED and path.resolve() == (data_home() / name).resolve()):
            if name in NAMED:
                logger.info("Reading %s, and not the data set of that name.", path.resolve())
            return read(path, options, hint)
    if name is not None and name in NAMED:
        return read_named(name, options, hint)
    problem = f"{path} holds no data that torchcaps reads" if exists else f"{path} does not exist"
    if path.is_dir() and not any(entries(path)):
        problem = f"{path} is empty, and so holds no data"
    raise TorchcapsError(f"{problem}. DATA is one of {', '.join(NAMED)}; or {_FORMS}.")


def source_name(data: Any) -> str:
    """A short name for the data, fit to name a folder."""
    data = data.source if isinstance(data, Dataset) else data
    if not isinstance(data, str | os.PathLike) or data == IN_MEMORY:
        return "data"
    path = as_path(data, "DATA").resolve()
    return (path.name if path.is_dir() else path.name.partition(".")[0]) or "data"
