"""From what the user typed as DATA to the reader that understands it."""

from dataclasses import replace
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torchcaps.data.dataset import DataOptions, Dataset
from torchcaps.data.documents import holds_documents, read_documents
from torchcaps.data.idx_folder import holds_idx, read_idx_folder
from torchcaps.data.images.arrays import holds_arrays, read_arrays
from torchcaps.data.images.folders import holds_image_classes, holds_images, read_image_folders
from torchcaps.data.images.loading import load_images
from torchcaps.data.messages import logger
from torchcaps.data.named import NAMED, data_home, read_named
from torchcaps.data.paths import as_path
from torchcaps.data.tables.examples import read_tables
from torchcaps.data.tables.folder import holds_split_tables, holds_tables, visible
from torchcaps.data.tables.table import has_table_suffix
from torchcaps.errors import TorchcapsError

IN_MEMORY = "the data in memory"
"""The `Dataset.source` of what no file holds."""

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
    "image paths (CSV, TSV, xlsx, JSON Lines, fastText); a folder of train, dev and test tables; "
    "images and labels in .npz or .npy files; a folder of idx files, such as "
    "train-images-idx3-ubyte"
)


def read_dataset(
    data: str | os.PathLike[str],
    options: DataOptions | None = None,
    *,
    hint: Mapping[str, Any] | None = None,
) -> Dataset:
    """Read a path, or a data set by name. Readable data at a path wins over a name.

    Args:
        hint: An earlier `Dataset.reading`. It decides what `options` leaves open, as far as the
            data has the same columns.
    """
    dataset = list_dataset(data, options or DataOptions(), hint or {})
    dataset = replace(dataset, reading={**dataset.reading, "version": _READING_VERSION})
    return load_images(dataset) if dataset.lists_files else dataset


def list_dataset(
    data: str | os.PathLike[str], options: DataOptions, hint: Mapping[str, Any]
) -> Dataset:
    """`read_dataset`, but the inputs of image files are still their paths."""
    path = as_path(data, "DATA")
    name = data.lower() if isinstance(data, str) else None
    try:
        exists = path.exists()
        read = next((read for accepts, read in _READERS if exists and accepts(path)), None)
        # Within the folder of named sets, a name must not lose its classes' names to its files.
        if read and not (name in NAMED and path.resolve() == (data_home() / name).resolve()):
            if name in NAMED:
                logger.info("Reading %s, and not the data set of that name.", path.resolve())
            return read(path, options, hint)
    except OSError as error:
        raise TorchcapsError(f"Cannot read {path}: {error.strerror or error}.") from error
    if name is not None and name in NAMED:
        return read_named(name, options, hint)
    problem = f"{path} holds no data that torchcaps reads" if exists else f"{path} does not exist"
    if path.is_dir() and not visible(path):
        problem = f"{path} is empty, and so holds no data"
    raise TorchcapsError(f"{problem}. DATA is one of {', '.join(NAMED)}; or {_FORMS}.")


def source_name(data: str | os.PathLike[str]) -> str:
    """A short name for the data, fit to name a folder."""
    path = as_path(data, "DATA").resolve()
    return (path.name if path.is_dir() else path.name.partition(".")[0]) or "data"
