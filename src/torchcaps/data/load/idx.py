"""A folder of idx files as a data set: images, labels and further columns, for each split."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from torchcaps.data.dataset import SPLITS, Dataset, members_of_splits
from torchcaps.data.file_names import SPLIT_WORDS
from torchcaps.data.formats.idx import read_idx
from torchcaps.data.layouts.proposal import Scan
from torchcaps.data.patterns import is_ignored
from torchcaps.data.reading import Reading
from torchcaps.errors import TorchcapsError, logger

# train-images-idx3-ubyte.gz, t10k-labels.idx1-ubyte, emnist-digits-test-images-idx3-ubyte, x.idx
_NAME = re.compile(
    r"(?P<stem>[^.].*?)[-_.](?:idx\d?(?:[-_.](?:u?byte|short|int|float|double))?|ubyte)(?:\.gz)?"
)
_SPLIT_WORDS = {**SPLIT_WORDS, "t10k": "test"}
_ROLE_WORDS = {
    **dict.fromkeys(("images", "image", "imgs", "data", "x"), "images"),
    **dict.fromkeys(("labels", "label", "targets", "y"), "labels"),
}


class _Part(NamedTuple):
    """What a file's name says: `<collection>-<split>-<role>-idx…`."""

    collection: str
    split: str
    role: str


def idx_files(path: Path, ignore: Sequence[str] = ()) -> list[Path]:
    """`path` if it is an idx file, or those of that folder."""
    files = [one for one in (_files(path) if path.is_dir() else [path]) if _parse_name(one.name)]
    return [one for one in files if not is_ignored(one.relative_to(path).as_posix(), ignore)]


def read_idx_folder(scan: Scan, reading: Reading) -> Dataset:
    """Read a folder's idx files. Given one file, read the collection that it belongs to."""
    return replace(
        read_idx_files(_find(scan.path), source=str(scan.path.resolve())), reading=reading
    )


def read_idx_files(files: Mapping[str, Mapping[str, Path]], *, source: str) -> Dataset:
    """Read `files[split][role]`. A role other than `images` and `labels` is a column."""
    parts = {split: _read_split(files[split]) for split in SPLITS if split in files}
    shapes = {split: part["images"].shape[1:] for split, part in parts.items()}
    dtypes = {split: part["images"].dtype.name for split, part in parts.items()}
    for what, found in (("(channels, height, width)", shapes), ("type", dtypes)):
        if len(set(found.values())) > 1:
            raise TorchcapsError(f"The images in {source} must share one {what}; got {found}.")

    shared = set.intersection(*(set(part) for part in parts.values()))
    joined = {role: np.concatenate([part[role] for part in parts.values()]) for role in shared}
    values, targets = np.unique(joined.pop("labels"), return_inverse=True)
    counts = [len(part["labels"]) for part in parts.values()]
    return Dataset(
        kind="image",
        source=source,
        inputs=joined.pop("images"),
        targets=targets.astype(np.int64),
        labels=tuple(str(value) for value in values),
        splits=members_of_splits(np.repeat(list(parts), counts)),
        columns={role: [str(value) for value in joined[role]] for role in sorted(joined)},
    )


def _parse_name(name: str) -> _Part | None:
    match = _NAME.fullmatch(name.lower())
    if not match:
        return None
    words = re.split(r"[-_. ]+", match["stem"])
    split = next((word for word in reversed(words) if word in _SPLIT_WORDS), None)
    if split:
        words.remove(split)
    role = words.pop() if words else ""
    return _Part("-".join(words), _SPLIT_WORDS[split or "train"], _ROLE_WORDS.get(role, role))


def _files(folder: Path) -> list[Path]:
    found = []
    for entry in sorted(folder.iterdir()):
        if entry.is_file():
            found.append(entry)
        elif entry.is_dir() and (entry.name == "raw" or _parse_name(entry.name)):
            # torchvision keeps them in raw/, and some unpackers give each file a folder.
            found += sorted(file for file in entry.iterdir() if file.is_file())
    return found


def _find(path: Path) -> dict[str, dict[str, Path]]:
    folder = path if path.is_dir() else path.parent
    named = [(part, file) for file in _files(folder) if (part := _parse_name(file.name))]
    chosen = None if path.is_dir() else _parse_name(path.name)
    images = {part.collection: file for part, file in named if part.role == "images"}
    if chosen is None and len(images) > 1:
        raise TorchcapsError(
            f"{folder} holds several data sets ({', '.join(name or 'unnamed' for name in images)})."
            f" Choose one by giving one of its files, such as {next(iter(images.values()))}."
        )
    if not images or (chosen and chosen.collection not in images):
        raise TorchcapsError(
            f"{folder} has no idx file of images for {path.name}. "
            "Name the files like train-images-idx3-ubyte and train-labels-idx1-ubyte."
        )
    collection = chosen.collection if chosen else next(iter(images))
    files: dict[str, dict[str, Path]] = defaultdict(dict)
    for part, file in named:
        if part.collection != collection:
            logger.info("Leaving out %s, whose name does not fit the other idx files.", file)
        elif (first := files[part.split].setdefault(part.role, file)) != file and (
            first.name != file.name.removesuffix(".gz")
        ):
            logger.info("Reading %s, and not its namesake %s.", first, file)
    return files


def _read_split(files: Mapping[str, Path]) -> dict[str, np.ndarray]:
    for role in ("images", "labels"):
        if role not in files:
            raise TorchcapsError(
                f"{next(iter(files.values()))} has no file of {role} beside it. "
                f"Add one, named alike but with '{role}'."
            )
    images = _read_images(files["images"])
    columns = {role: _read_column(path) for role, path in files.items() if role != "images"}
    for role, values in columns.items():
        if len(values) != len(images):
            raise TorchcapsError(
                f"{files[role]} has {len(values):,} values, but {files['images'].name} has "
                f"{len(images):,} images. They must match."
            )
    return {"images": images, **columns}


def _read_images(path: Path) -> np.ndarray:
    images = read_idx(path)
    if images.ndim < 3:
        raise TorchcapsError(
            f"{path} must be (images, height, width), with or without an axis of channels; "
            f"got {images.shape}."
        )
    if images.dtype.kind == "f" and not (finite := np.isfinite(images)).all():
        first = np.unravel_index(finite.argmin(), images.shape)[0]
        raise TorchcapsError(f"{path} has NaN or infinity in image {first}. Replace such values.")
    if images.ndim == 3:
        return images[:, None]
    return np.moveaxis(images, 3, 1) if images.shape[3] < images.shape[1] else images


def _read_column(path: Path) -> np.ndarray:
    values = read_idx(path)
    if values.size != len(values):
        raise TorchcapsError(f"{path} must hold one number per image; got {values.shape}.")
    if not ((np.abs(values.astype(np.float64)) < 2**53) & (values == values.round())).all():
        raise TorchcapsError(f"{path} must hold whole numbers, one per image.")
    return values.reshape(-1).astype(np.int64)
