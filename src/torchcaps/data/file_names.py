"""What the names of files and folders say: a split, a numbered part, or nothing of the data."""

import os
import re
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from torchcaps.data.formats.itk import is_series
from torchcaps.errors import reporting

SPLIT_WORDS = {
    **dict.fromkeys(("train", "training", "训练", "训练集"), "train"),
    **dict.fromkeys(("dev", "val", "valid", "validation", "验证", "验证集"), "validation"),
    **dict.fromkeys(("test", "testing", "测试", "测试集"), "test"),
}
IMAGE_WORDS = {"images", "image", "imgs", "img", "jpegimages", "pictures", "photos", "jpg", "png"}
CONTAINER_WORDS = {*IMAGE_WORDS, "data", "dataset", "set", "files", "all", "raw"}
"""Of a folder whose name tells nothing about what is in it."""
LIST_FOLDERS = ("meta", "metadata", "lists", "splits", "annotations", "labels")
"""Where lists of the images beside them are kept."""

MASK_WORDS = {"mask", "masks", "label", "labels", "annotation", "annotations", "gt", "groundtruth"}
MASK_WORDS |= {"truth", "seg", "segmentation", "segmentations", "trimaps"}

_CASE = re.compile(
    r"(?:patient|pat|case|study|subject|subj|sub|participant|volunteer|speaker|actor|session|fold)"
    r"[-_ .]*(?:id[-_ ]*)?\d[\w-]*",
    re.IGNORECASE,
)
_STRAYS = {"thumbs.db", "desktop.ini", "__macosx", "@eadir"}
_BORDER = re.compile(
    r"(?<=[a-z])(?=[A-Z])|(?i:(?:(?<=train)|(?<=training)|(?<=test))(?=set|data|images|list))"
    r"|(?<=[a-z])(?=annot$)"
)
_NUMBERED = re.compile(
    r"(?P<stem>.*?)[-_. ]*(?P<mark>(?<![a-z])(?:part|shard|batch|chunk|vol)[-_. ]*|\((?=\d\)))?"
    r"(?P<number>\d{1,9})\)?(?P<of>[-_ ]*of[-_ ]*\d+(?:-[0-9a-f]{8,})?)?",
    re.IGNORECASE,
)


class Numbered(NamedTuple):
    """A name such as cats_part2 or train-00001-of-00004.

    Attributes:
        stem: What stands before the number.
        is_part: Whether the name says that it is a part, as cats_2 does not.
    """

    stem: str
    number: int | None
    is_part: bool


def numbered(name: str) -> Numbered:
    if match := _NUMBERED.fullmatch(name):
        return Numbered(match["stem"], int(match["number"]), bool(match["mark"] or match["of"]))
    return Numbered(name, None, False)


def are_parts(names: Sequence[str]) -> bool:
    """Whether they count up under one stem. Versions, folds and sizes are alternatives instead.

    >>> are_parts(["train_0", "train_1"]), are_parts(["train_v1", "train_v2"])
    (True, False)
    """
    found = [numbered(name) for name in names]
    numbers = sorted(one.number for one in found if one.number is not None)
    if len({one.stem.lower() for one in found}) != 1 or len(numbers) < max(len(names) - 1, 1):
        return False
    if {"v", "version", "fold", "seed", "split"} & {*words_of(found[0].stem)[-1:]}:
        return False
    counting = numbers == list(range(numbers[0], numbers[0] + len(numbers)))
    return any(one.is_part for one in found) or (counting and len(numbers) == len(names))


def words_of(name: str) -> list[str]:
    """In lower case, of seg_train, TrainImages and trainset alike."""
    return re.findall(r"[^\W\d_]+", _BORDER.sub(" ", name).lower())


def split_of(path: Path | str) -> str | None:
    """The split that a word in the name of a file or folder stands for."""
    words = words_of(path.name if isinstance(path, Path) else path)
    splits = {SPLIT_WORDS[word] for word in words if word in SPLIT_WORDS}
    return splits.pop() if len(splits) == 1 else None


@lru_cache(4096)
def split_in_path(text: str) -> str | None:
    """Of the first folder or file of a path that names one, also as imagesTr and imagesTs do."""
    for name in text.split("/"):
        last = "".join(words_of(name)[-1:])
        if split := split_of(name) or {"tr": "train", "ts": "test"}.get(last):
            return split
    return None


def names_case(name: str) -> bool:
    """Whether it is that of a patient, a speaker or a fold, as patient_07 is."""
    return bool(_CASE.fullmatch(name))


def is_container(name: str) -> bool:
    words = words_of(name)
    return bool(words) and CONTAINER_WORDS.issuperset(words)


def is_stray(name: str) -> bool:
    """Whether a system or Office left it there."""
    return name.startswith((".", "~$")) or name.lower() in _STRAYS


def entries(folder: str | Path) -> tuple[list[str], list[str]]:
    """The names of a folder's files and of its folders, in order and without strays.

    A folder of DICOM slices is one scan, and counts as a file.
    """
    files: list[str] = []
    folders: list[str] = []
    with reporting(f"Cannot list {folder}"), os.scandir(folder) as found:
        for one in found:
            if not is_stray(one.name):
                (folders if one.is_dir() and not is_series(one.path) else files).append(one.name)
    return sorted(files), sorted(folders)
