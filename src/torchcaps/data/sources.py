"""From what the user typed as DATA to the reader that understands it."""

import logging
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from torchcaps.data.dataset import DataOptions, Dataset
from torchcaps.data.documents import holds_documents, read_documents
from torchcaps.data.idx_folder import holds_idx, read_idx_folder
from torchcaps.data.images.arrays import holds_arrays, read_arrays
from torchcaps.data.images.folders import holds_image_classes, holds_images, read_image_folders
from torchcaps.data.images.table import read_any_tables
from torchcaps.data.named import NAMED, data_home, read_named
from torchcaps.data.paths import as_path
from torchcaps.data.tables.folder import holds_split_tables, holds_tables, visible
from torchcaps.errors import TorchcapsError

logger = logging.getLogger("torchcaps")

IN_MEMORY = "the data given to fit"
"""The `Dataset.source` of what no file holds."""


class _Reader(NamedTuple):
    description: str
    accepts: Callable[[Path], bool]
    read: Callable[[Path, DataOptions, Mapping[str, Any] | None], Dataset]


_IMAGE_FOLDERS = "a folder with a folder of images per class"
# The first that accepts a path reads it.
_READERS = (
    _Reader(
        "a folder of idx files, such as train-images-idx3-ubyte",
        holds_idx,
        lambda path, options, hint: read_idx_folder(path, options),
    ),
    _Reader(_IMAGE_FOLDERS, holds_image_classes, read_image_folders),
    _Reader("images and labels in .npz or .npy files", holds_arrays, read_arrays),
    _Reader("a folder of train, dev and test tables", holds_split_tables, read_any_tables),
    _Reader("a folder with a folder of .txt files per class", holds_documents, read_documents),
    _Reader(
        "a table of labels with texts or image paths (CSV, TSV, xlsx, JSON Lines, fastText)",
        lambda path: (path.is_file() and not holds_images(path)) or holds_tables(path),
        read_any_tables,
    ),
    # One class will do to evaluate on, and other layouts get a message about images.
    _Reader(_IMAGE_FOLDERS, holds_images, read_image_folders),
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
    path = as_path(data, "DATA")
    name = data.lower() if isinstance(data, str) else None
    try:
        exists = path.exists()
        reader = next((reader for reader in _READERS if exists and reader.accepts(path)), None)
        # Within the folder of named sets, a name must not lose its classes' names to its files.
        if reader and not (name in NAMED and path.resolve() == (data_home() / name).resolve()):
            if name in NAMED:
                logger.info("Reading %s, and not the data set of that name.", path.resolve())
            return reader.read(path, options or DataOptions(), hint)
    except OSError as error:
        raise TorchcapsError(f"Cannot read {path}: {error.strerror or error}.") from error
    if name is not None and name in NAMED:
        return read_named(name, options or DataOptions(), hint)
    problem = f"{path} holds no data that torchcaps reads" if exists else f"{path} does not exist"
    if path.is_dir() and not visible(path):
        problem = f"{path} is empty, and so holds no data"
    forms = "; ".join(dict.fromkeys(reader.description for reader in _READERS))
    raise TorchcapsError(f"{problem}. DATA is one of {', '.join(NAMED)}; or {forms}.")


def read_recorded(
    source: str, options: DataOptions, *, hint: Mapping[str, Any] | None = None
) -> Dataset:
    """Read a `Dataset.source` again, whatever the current folder holds."""
    if source == IN_MEMORY:
        raise TorchcapsError("The run was fitted to data in memory, which it does not keep.")
    if source in NAMED:
        return read_named(source, options, hint)
    return read_dataset(Path(source), options, hint=hint)


def source_name(data: str | os.PathLike[str]) -> str:
    """A short name for the data, fit to name a folder."""
    path = as_path(data, "DATA").resolve()
    return (path.name if path.is_dir() else path.name.partition(".")[0]) or "data"
