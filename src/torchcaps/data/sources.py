"""From what the user gave as DATA to its examples: resolve a reading, list them, decode them."""

import os
from collections.abc import Callable
from dataclasses import replace
from os.path import isfile
from typing import Any

from torchcaps.data.dataset import IN_MEMORY, Dataset
from torchcaps.data.file_kinds import kind_of_example
from torchcaps.data.formats.suffixes import is_image, refuse_medical
from torchcaps.data.groups import with_default_group
from torchcaps.data.layouts.proposal import Scan
from torchcaps.data.load.archives import read_archive
from torchcaps.data.load.arrays import read_arrays
from torchcaps.data.load.decoding import decoded
from torchcaps.data.load.files import list_files
from torchcaps.data.load.idx import read_idx_folder
from torchcaps.data.load.memory import read_in_memory
from torchcaps.data.load.tables import list_tables
from torchcaps.data.load.windows import default_window, in_windows
from torchcaps.data.messages import plural
from torchcaps.data.named import NAMED, data_home, read_named
from torchcaps.data.options import DataOptions
from torchcaps.data.paths import as_path
from torchcaps.data.questions import offering_commands
from torchcaps.data.reading import Reading
from torchcaps.data.regression import with_task
from torchcaps.data.resolve import resolve
from torchcaps.data.unused import with_unused_files
from torchcaps.errors import TorchcapsError, logger, option, reporting

_LOADERS: dict[str | None, Callable[[Scan, Reading], Dataset]] = {
    "files": list_files,
    "tables": list_tables,
    "arrays": read_arrays,
    "idx": read_idx_folder,
    "archive": read_archive,
}
_FORMS = (
    "a folder with a folder of images or .txt files per class; a table of labels with texts or "
    "image paths (CSV, TSV, Excel, JSON, Parquet, fastText); a folder of train, dev and test "
    "tables; images and labels in .npz or .npy files; a folder of idx files, such as "
    "train-images-idx3-ubyte; a folder per class of recordings or volumes; .ts files; images/ "
    "beside masks/"
)


def read_dataset(
    data: Any, options: DataOptions | None = None, *, like: Reading | None = None
) -> Dataset:
    """Read labelled examples.

    Args:
        data: A path, or the name of a data set; readable data at a path wins over a name. Or data
            in memory: `(X, y)` as arrays, tensors or lists, a data frame, a torch Dataset of
            pairs, or a dict of such splits. A `Dataset` is returned as it is.
        like: An earlier `Dataset.reading`. It decides what `options` leaves open, as far as the
            data has the same columns and folders.
    """
    if isinstance(data, Dataset):
        return data
    options = options or DataOptions()
    with offering_commands(data, options):
        return finished(list_dataset(data, options, like), options, like)


def list_dataset(data: Any, options: DataOptions, like: Reading | None = None) -> Dataset:
    """`read_dataset`, but files are not yet decoded, and recordings not cut."""
    if not isinstance(data, str | os.PathLike):
        return settled(read_in_memory(data, options, like), options, like)
    path = as_path(data, "DATA")
    name = data.lower() if isinstance(data, str) and data.lower() in NAMED else None
    # Within the folder of named sets, a name must not lose its classes' names to its files.
    if path.exists() and not (name and path.resolve() == (data_home() / name).resolve()):
        with reporting(f"Cannot read {path}"):
            if proposal := resolve(scan := Scan(path, options, like)):
                if name:
                    logger.info("Reading %s, and not the data set of that name.", path.resolve())
                return with_unused_files(scan, proposal, load(scan, proposal.reading))
    if name:
        return settled(read_named(name, options, like), options, like)
    if path.is_file() and is_image(path):
        refuse_medical(path)
        raise TorchcapsError(f"{path} is one image. Give a folder with a folder for each class.")
    problem = "holds no data that torchcaps reads" if path.exists() else "does not exist"
    if path.is_dir() and not (scan.root.files or scan.root.folders):
        problem = "is empty, and so holds no data"
    raise TorchcapsError(f"{path} {problem}. DATA is one of {', '.join(NAMED)}; or {_FORMS}.")


def load(scan: Scan, reading: Reading) -> Dataset:
    """List the examples as the reading says."""
    return settled(_LOADERS[reading.form](scan, reading), scan.options, scan.like)


def settled(dataset: Dataset, options: DataOptions, like: Reading | None) -> Dataset:
    """What a loader gave, as the kind and for the task that are wanted."""
    reading, like = dataset.reading, like or Reading()
    if dataset.lists_files and reading.form != "files":
        paths = (one for one in dataset.inputs if isinstance(one, str) and isfile(one))  # noqa: PTH113
        first = next(paths, dataset.inputs[0])
        wanted = reading.kind or options.kind or like.kind
        dataset = replace(
            dataset, kind=kind_of_example(first, dataset.masks and dataset.masks[0], wanted)
        )
    if options.kind not in (None, dataset.kind):
        raise TorchcapsError(
            f"{dataset.source} holds {plural(dataset.kind)}, and cannot be read as "
            f"{plural(options.kind or '')}. Leave out {option('kind')}."
        )
    task = options.task or like.task or reading.task
    if task and (task == "segment") != (dataset.task == "segment"):
        raise TorchcapsError(
            f"The task is to {task}, but {dataset.source} has {'no ' * (task == 'segment')}masks. "
            f"To segment, give {option('inputs')} and {option('masks')}, or an array of masks as y."
        )
    if options.window and dataset.task != "segment" and dataset.kind != "signal":
        raise TorchcapsError(
            f"{option('window')} is for signals and for segmentation. Leave it out."
        )
    dataset = with_task(dataset, task)
    window = options.window or like.window or reading.window
    reading = replace(reading, kind=dataset.kind, task=dataset.task, window=window)
    return with_default_group(replace(dataset, reading=reading), options)


def finished(listed: Dataset, options: DataOptions, like: Reading | None) -> Dataset:
    """Decoded, and cut into windows. A run has settled those, even if it has none."""
    dataset = decoded(listed, options) if listed.lists_files else listed
    replayed = bool(like and (like.task or like.recordings))
    if dataset.kind == "signal":
        window = dataset.reading.window or (None if replayed else default_window(dataset))
        return in_windows(dataset, window) if window else dataset
    return dataset


def source_name(data: Any) -> str:
    """A short name for the data, fit to name a folder."""
    data = data.source if isinstance(data, Dataset) else data
    if not isinstance(data, str | os.PathLike) or data == IN_MEMORY:
        return "data"
    path = as_path(data, "DATA").resolve()
    return (path.name if path.is_dir() else path.name.partition(".")[0]) or "data"
