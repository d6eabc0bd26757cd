"""A folder of images for each class, with or without train, val and test above them."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from torchcaps.data.class_folders import MASK_WORDS, FolderLayout, find_classes
from torchcaps.data.dataset import SPLITS, DataOptions, Dataset, members_of_splits
from torchcaps.data.file_names import (
    IMAGE_WORDS,
    LIST_FOLDERS,
    entries,
    files_in,
    folders_in,
    split_of,
    words_of,
)
from torchcaps.data.images.files import find_images, is_image, is_npy, mostly_images, refuse_medical
from torchcaps.data.labels import encode_names
from torchcaps.data.messages import counted, some
from torchcaps.data.tables.columns import Columns
from torchcaps.data.tables.examples import read_tables
from torchcaps.data.tables.image_paths import image_folders, locate, path_column
from torchcaps.data.tables.table import is_table, read_table
from torchcaps.errors import TorchcapsError, logger, option, warn

_MASK_ENDING = re.compile(r"[-_ .](?:mask|seg|segmentation|gt)(?:[-_ ]?\d+)?$", re.IGNORECASE)


def holds_image_classes(path: Path) -> bool:
    """Whether there are folders of images for several classes."""
    if not path.is_dir():
        return False
    filled: dict[str, Path] = {}
    for one in find_classes(path, mostly_images).classes:
        if one.label not in filled and mostly_images(one.path):
            filled[one.label] = one.path
            # The labels of train_images/ and test_images/ are in a table.
            if len(filled) > 1 and not all(map(split_of, filled)):
                return True
    return False


def holds_images(path: Path) -> bool:
    """Whether it is an image, or a folder with some."""
    return mostly_images(path) if path.is_dir() else is_image(path)


def read_image_folders(path: Path, options: DataOptions, hint: Mapping[str, Any]) -> Dataset:
    """Each image's label is the name of its class's folder, at whatever depth it lies in it."""
    if not path.is_dir():
        refuse_medical(path)
        raise TorchcapsError(f"{path} is one image. Give a folder with a folder for each class.")
    layout = find_classes(path, mostly_images, options, hint)
    found: dict[str, list[str]] = {str(one.path): [] for one in layout.classes}
    passed_over, root, loose = {*map(str, layout.unlabelled)}, str(layout.root), []
    for file in find_images(layout.root):
        folder = file
        while folder not in found and folder not in passed_over and len(folder) > len(root):
            folder = folder.rpartition(os.sep)[0]
        if folder in found:
            found[folder].append(file)
        elif folder not in passed_over:
            refuse_medical(file)
            loose.append(file)
    if tables := [file.name for file in files_in(path) if is_table(file)]:
        arrays = all(is_npy(files[0]) for files in found.values() if files)
        chosen = options.label_column or options.text_column or options.group_column
        if chosen or layout.doubt or (arrays and not layout.mode):
            return read_tables(path, options, hint)
        logger.info(
            "Labels are the names of the folders. To take them from %s, give that as DATA.",
            " or ".join(tables[:3]),
        )
    filled = [one for one in layout.classes if found[str(one.path)]]
    examples = [
        (layout.split_for(one, file), one.label, file)
        for one in filled
        for file in found[str(one.path)]
    ]
    if listed := list(_listed_splits(layout, {one.label for one in filled}, options)):
        examples = sorted(examples + listed, key=lambda example: SPLITS.index(example[0]))
        taken = {file for _, _, file in listed}
        loose = [file for file in loose if file not in taken]
    layout.confirm(filled, "image")
    if {split for split, _, _ in examples} == {"train"} and (lists := _split_lists(layout.root)):
        warn(
            f"Ignoring the splits in {some(lists)}. To keep them, give a table of paths, labels "
            "and splits as DATA."
        )
    if loose:
        shown = some([os.path.relpath(file, root) for file in loose])
        warn(f"Ignoring {counted(len(loose), 'image')} in no class's folder: {shown}.")
    if empty := [one.path.relative_to(root) for one in layout.classes if not found[str(one.path)]]:
        warn(f"Ignoring {counted(len(empty), 'folder')} without images: {some(empty)}.")
    if layout.mode != "classes" and (masks := _masks_among([one[2] for one in examples])):
        warn(
            f"Ignoring {counted(len(masks), 'mask')} of other images, such as {min(masks)}. "
            f"To train on them too, give {option('folders', 'classes')}."
        )
        examples = [one for one in examples if one[2] not in masks]

    siblings = defaultdict(list)
    for one in filled:
        siblings[one.path.parent].append(one.label)
    names = [[one.label] for one in filled]
    labels, numbers = encode_names(names, siblings.values(), several=False, source=layout.root.name)
    number_of = {one.label: number for one, number in zip(filled, numbers, strict=True)}
    return Dataset(
        kind="image",
        source=root,
        inputs=[file for _, _, file in examples],
        targets=np.array([number_of[label] for _, label, _ in examples], dtype=np.int64),
        labels=labels,
        splits=members_of_splits([split for split, _, _ in examples]),
        names=[file.removeprefix(root + os.sep).replace(os.sep, "/") for _, _, file in examples],
        reading=layout.reading,
    )


def _split_lists(root: Path) -> list[Path]:
    """Such as meta/test.txt and train_test_split.txt, which say what is held out."""
    homes = [root, *(one for one in folders_in(root) if one.name.lower() in LIST_FOLDERS)]
    return [
        Path(home, name).relative_to(root)
        for home in homes
        for name in entries(home)[0]
        if name.endswith(".txt") and {"test", "val"} & {*words_of(name)}
    ]


def _listed_splits(
    layout: FolderLayout, labels: set[str], options: DataOptions
) -> Iterator[tuple[str, str, str]]:
    """The split, label and file of the images of splits that have a table in place of classes."""
    for split, folder in layout.bare_splits.items():
        beside = [file for file in files_in(folder.parent) if split_of(file) == split]
        for file in filter(is_table, [*files_in(folder), *beside]):
            try:
                columns = Columns(read_table(file, DataOptions(encoding=options.encoding), {}))
                paths = path_column(columns, DataOptions(), {})
            except TorchcapsError:  # Notes, perhaps. A warning names the images that are left.
                continue
            cells = ([cell.strip() for cell in columns.cells(one)] for one in columns.profiles)
            fitting = [one for one in cells if labels.issuperset(one) and len({*one}) > 1]
            if paths is not None and len(fitting) == 1:
                logger.info("The labels of the %s split are from %s.", split, file)
                homes = image_folders(file, columns.cells(paths))
                for name, label in zip(columns.cells(paths), fitting[0], strict=True):
                    yield split, label, locate(homes, name.strip())
                layout.unlabelled = [one for one in layout.unlabelled if folder not in one.parents]
                break


def _masks_among(files: list[str]) -> set[str]:
    """Such as a_mask.png beside a.png, and all in masks/ beside images/."""
    stems = {file: file.rpartition(".")[0] for file in files}
    known = {*stems.values()}
    masks = {
        file
        for file, stem in stems.items()
        if (ending := _MASK_ENDING.search(stem[-24:])) and stem.removesuffix(ending[0]) in known
    }
    folders = {Path(folder) for folder in {file.rpartition(os.sep)[0] for file in files}}
    with_images = {one.parent for one in folders if one.name.lower() in IMAGE_WORDS}
    of_masks = {
        str(one)
        for one in folders
        if one.parent in with_images and MASK_WORDS & {*words_of(one.name)}
    }
    return masks | {file for file in files if file.rpartition(os.sep)[0] in of_masks}
