"""A folder of images for each class, with or without train, val and test above them."""

import os
import re
from collections.abc import Mapping
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from torchcaps.data.dataset import DataOptions, Dataset, members_of_splits
from torchcaps.data.images.files import find_images, is_image, is_stray, refuse_medical, walk
from torchcaps.data.labels import encode_names, label_key
from torchcaps.data.messages import counted, logger, some, warn
from torchcaps.data.tables.examples import read_tables
from torchcaps.data.tables.folder import SPLIT_WORDS, split_of, visible
from torchcaps.data.tables.table import is_table
from torchcaps.errors import TorchcapsError

_GLANCE = 200  # Files by which a folder is judged.


def holds_image_classes(path: Path) -> bool:
    """Whether there are folders of images for several classes."""
    if not path.is_dir():
        return False
    folders = [folder for _, folder in _class_folders(path) if _mostly_images(folder)]
    # The labels of train_images/ and test_images/ are in a table.
    return len({folder.name for folder in folders}) > 1 and not all(map(split_of, folders))


def holds_images(path: Path) -> bool:
    """Whether it is an image, or a folder with some."""
    return _mostly_images(path) if path.is_dir() else is_image(path)


def read_image_folders(path: Path, options: DataOptions, hint: Mapping[str, Any]) -> Dataset:
    """Each image's label is the name of its class's folder, at whatever depth it lies in it."""
    if not path.is_dir():
        refuse_medical(path)
        raise TorchcapsError(f"{path} is one image. Give a folder with a folder for each class.")
    if tables := [file.name for file in visible(path) if is_table(file)]:
        if options.label_column or options.text_column or options.group_column:
            return read_tables(path, options, hint)
        logger.info(
            "Labels are the names of the folders. To take them from %s, give that as DATA.",
            " or ".join(tables[:3]),
        )
    path = path.resolve()
    classes = {folder: split for split, folder in _class_folders(path) if label_key(folder.name)}
    found: dict[str, list[str]] = {str(folder): [] for folder in classes}
    loose = []
    for file in find_images(path):
        folder = file
        while folder not in found and len(folder) > len(str(path)):
            folder = folder.rpartition(os.sep)[0]
        if folder in found:
            found[folder].append(file)
        else:
            refuse_medical(file)
            loose.append(os.path.relpath(file, path))
    filled = [folder for folder in classes if found[str(folder)]]
    # Flat folders test_1 and test_2 may well be classes.
    if not filled or (_are_splits(filled) and len(set(map(split_of, filled))) > 1):
        raise TorchcapsError(
            f"The images in {path} have no labels. Put them in a folder for each class, or give "
            "a table of their paths and labels as DATA."
        )
    if loose:
        warn(f"Ignoring {counted(len(loose), 'image')} in no class's folder: {some(loose)}.")
    _warn_if_ambiguous(path, filled)
    if empty := [folder.relative_to(path) for folder in classes if not found[str(folder)]]:
        warn(f"Ignoring {counted(len(empty), 'folder')} without images: {some(empty)}.")
    if len(filled) == 1 and not hint and _folders(filled[0]):
        logger.info("If the folders in %s are the classes, give it as DATA.", filled[0])

    files = [file for folder in filled for file in found[str(folder)]]
    counts = [len(found[str(folder)]) for folder in filled]
    siblings = [
        [f.name for f in filled if f.parent == above] for above in {f.parent for f in filled}
    ]
    names = [[folder.name] for folder in filled]
    labels, numbers = encode_names(names, siblings, several=False, source=path.name)
    splits = np.repeat([classes[folder] for folder in filled], counts)
    return Dataset(
        kind="image",
        source=str(path),
        inputs=files,
        targets=np.repeat(numbers, counts),
        labels=labels,
        splits=members_of_splits(splits),
        names=[os.path.relpath(file, path).replace(os.sep, "/") for file in files],
    )


def _are_splits(folders: list[Path]) -> bool:
    """Whether their names differ in the split alone, as train_images and test_images1 do."""
    words = (re.findall(r"[^\W\d_]+", folder.name.lower()) for folder in folders)
    rests = {frozenset(one).difference(SPLIT_WORDS) for one in words}
    return len(folders) > 1 and all(map(split_of, folders)) and len(rests - {frozenset()}) <= 1


def _warn_if_ambiguous(path: Path, classes: list[Path]) -> None:
    """Say which it was taken for, where a folder named train may be a class or a split."""
    named = sorted({folder.name for folder in classes if folder.name.lower() in SPLIT_WORDS})
    if len(named) > 1:
        warn(
            f"Taking {' and '.join(named)} as classes of {path.name}. If they are splits, give "
            "each a folder for each class, or give a table of paths and labels as DATA."
        )
    above = {folder.parent for folder in classes}
    if len(above) == 1 and (split := above.pop()) != path and split.name.lower() in SPLIT_WORDS:
        beside = [one for one in _folders(split.parent) if not split_of(one)]
        if others := [one.name for one in beside if _mostly_images(one)]:
            warn(
                f"Taking {split.name} as a split, and the folders in it as the classes. If it is a "
                f"class like {some(others, 2)}, rename it or move its images out of its folders."
            )


def _class_folders(path: Path) -> list[tuple[str, Path]]:
    """With their splits. A folder named train is a class if it has no folders, as bus may."""
    path = _unwrapped(path.resolve())
    folders = _folders(path)
    # seg_train is a split beside seg_test, but train_station is a class beside airport.
    loosely = _are_splits(folders) or (
        all(map(split_of, folders)) and len(set(map(split_of, folders))) > 1
    )
    by_split: list[tuple[str, Path]] = [
        (split, folder)
        for split in ("train", "validation", "test")
        for above in folders
        if (split_of(above) if loosely else SPLIT_WORDS.get(above.name.lower())) == split
        for folder in _folders(_unwrapped(above))
    ]
    return by_split or [("train", folder) for folder in folders]


def _unwrapped(path: Path) -> Path:
    """Unpacking an archive often gives photos/photos/, or one folder above train and test."""
    folders = _folders(path)
    if len(folders) != 1:
        return path
    inner = _folders(folders[0])
    splits = len(inner) > 1 and all(map(split_of, inner))
    return folders[0] if splits or (inner and folders[0].name == path.name) else path


def _folders(path: Path) -> list[Path]:
    with os.scandir(path) as entries:
        return sorted(Path(one) for one in entries if one.is_dir() and not is_stray(one.name))


def _mostly_images(folder: Path) -> bool:
    """Rather than texts. Each image may have a .txt file of notes beside it."""
    files = list(islice(walk(folder), _GLANCE))
    texts = sum(file.lower().endswith((".txt", ".txt.gz")) for file in files)
    return sum(map(is_image, files)) >= max(1, texts / 2)
