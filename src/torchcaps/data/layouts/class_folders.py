"""Which folders are splits, which are classes, and which are neither."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from torchcaps.data.dataset import SPLITS
from torchcaps.data.file_names import (
    CONTAINER_WORDS,
    IMAGE_WORDS,
    MASK_WORDS,
    SPLIT_WORDS,
    is_container,
    names_case,
    numbered,
    split_of,
    words_of,
)
from torchcaps.data.labels import label_key
from torchcaps.data.patterns import Folder

NO_LABELS = {"unsup", "unsupervised", "unlabeled", "unlabelled"}
_UNLABELLED = {*NO_LABELS, "pred", "predict", "inference", "prediction", "predictions"}
_MAX_DEPTH = 8
_MAX_NOTES = 3  # Files beside the folders of classes.


class ClassFolder(NamedTuple):
    split: str
    label: str
    path: Folder


@dataclass
class FolderLayout:
    """What the folders under `root` are.

    Attributes:
        mode: `DataOptions.folders`, as given or as a run had it.
        wrapped: Whether a lone folder is a wrapper and no class, as it must be to train on. None
            until that is known.
        unlabelled: Folders that are no class, though they stand where classes do.
        splits: The folders of the splits above the classes.
        splits_within: Whether each class holds the splits, as in cat/train/ and cat/test/.
        groups: The folders of patients or folds above the classes.
        empty: Folders that stand where classes do, and hold no example.
        copy: A folder that holds the classes beside it again.
    """

    root: Folder
    mode: str | None
    wrapped: bool | None
    classes: list[ClassFolder] = field(default_factory=list)
    unlabelled: list[Folder] = field(default_factory=list)
    splits: dict[Folder, str] = field(default_factory=dict)
    splits_within: bool = False
    groups: set[Folder] = field(default_factory=set)
    empty: list[Folder] = field(default_factory=list)
    copy: Folder | None = None


def find_classes(
    root: Folder, holds_examples: Callable[[Folder], bool], mode: str | None, wrapped: bool | None
) -> FolderLayout:
    """Judge the folders under `root` by their names. Nothing is raised or said."""
    layout = FolderLayout(root, mode, wrapped)
    found = list(_descend(root, None, layout, holds_examples, _MAX_DEPTH))
    found.sort(key=lambda one: SPLITS.index(one.split))
    if mode == "classes":
        layout.classes = found
        return layout
    trained = {one.label for one in found if one.split == "train"}
    sizes = Counter(one.split for one in found)
    stems = Counter(numbered(label).stem for label in {one.label for one in found})
    has_parts = max(stems.values(), default=0) > 1
    for one in found:
        if _is_unlabelled(one, trained, alone=sizes[one.split] == 1):
            layout.unlabelled.append(one.path)
            continue
        name = numbered(one.label)
        merges = label_key(name.stem) and ((name.is_part and has_parts) or mode == "parts")
        layout.classes.append(one._replace(label=name.stem) if merges else one)
    layout.splits_within = _hold_splits(layout)
    if copy := _copy_of_the_set(layout.classes):
        layout.classes.remove(copy)
        layout.copy = copy.path
    return layout


def _descend(
    folder: Folder,
    split: str | None,
    layout: FolderLayout,
    holds_examples: Callable[[Folder], bool],
    depth: int,
) -> Iterator[ClassFolder]:
    """The folders that stand where classes do, below any splits, wrappers and shards."""
    inner = folder.folders
    splits = {} if split else _split_folders(inner)
    splits = {one: name for one, name in splits.items() if not _is_no_part(one, splits)}
    below = splits or dict.fromkeys(_wrappers(folder, inner, layout, holds_examples), split)
    if not (depth and below):
        yield from (ClassFolder(split or "train", f.name, f) for f in inner if label_key(f.name))
        return
    layout.splits |= splits
    found = [
        one
        for path, name in below.items()
        for one in _descend(path, name, layout, holds_examples, depth - 1)
    ]
    if splits and "train" not in splits.values():  # Classes to train on, and test/ among them.
        labels = {one.label for one in found}
        found += [ClassFolder("train", one.name, one) for one in inner if one.name in labels]
    yield from found


def _split_folders(folders: list[Folder]) -> dict[Folder, Any]:
    """With their splits. A folder named train is a class if it has no folders, as bus may."""
    named = {folder: split for folder in folders if (split := split_of(folder.name))}
    if not (differ_in_split_alone(folders) or (len(named) == len(folders) and _several(named))):
        exact = {split for folder, split in named.items() if folder.name.lower() in SPLIT_WORDS}

        # seg_train is a split beside seg_test, but train_station is a class beside airport.
        def is_split(folder: Folder) -> bool:
            if numbered(folder.name).stem.lower() in SPLIT_WORDS:
                return True
            rest = rest_of(folder)
            fellows = (one for one in folders if one != folder and rest_of(one) == rest)
            return named[folder] not in exact and (not rest or any(fellows))

        named = {folder: split for folder, split in named.items() if is_split(folder)}
    return named if any(one.folders for one in named) else {}


def _is_no_part(folder: Folder, splits: Mapping[Folder, str]) -> bool:
    """Such as test_backup/ beside test/."""
    rest = rest_of(folder) - {"part", "shard", "batch", "chunk", "vol", "of"}
    named = any(SPLIT_WORDS.get(one.name.lower()) == splits[folder] for one in splits)
    return named and bool(rest)


def rest_of(folder: Folder) -> frozenset[str]:
    """What a name says beyond the split."""
    return frozenset(words_of(folder.name)).difference(SPLIT_WORDS, _UNLABELLED, CONTAINER_WORDS)


def _several(splits: Mapping[Folder, str]) -> bool:
    return len({*splits.values()}) > 1


def differ_in_split_alone(folders: list[Folder]) -> bool:
    rests = {rest_of(folder) for folder in folders} - {frozenset()}
    return len(folders) > 1 and all(split_of(one.name) for one in folders) and len(rests) <= 1


def _wrappers(
    folder: Folder,
    inner: list[Folder],
    layout: FolderLayout,
    holds_examples: Callable[[Folder], bool],
) -> list[Folder]:
    """Those of `inner` that only hold the folders that matter: photos/photos/, or shards."""
    names = [numbered(one.name) for one in inner]
    if layout.mode != "classes" and _are_groups(inner):
        layout.groups.update(inner)
        return inner
    if len({name.stem for name in names}) == 1 and all(
        name.number is not None and (name.is_part or layout.mode == "parts") for name in names
    ):
        shards = layout.mode != "classes" and all(one.folders for one in inner)
        if shards and not names[0].stem and len(inner) > 2:  # Bare numbers are rather patients.
            layout.groups.update(inner)
        return inner if shards else []
    if len(inner) > 1 and any(is_container(one.name) for one in inner) and not named_masks(inner):
        inner = list(filter(holds_examples, inner))  # Such as images/ beside meta/.
    elif len(full := [one for one in inner if holds_examples(one) or not one.files]) == 1:
        inner = inner if _split_folders(full[0].folders) else full  # Beside a folder of lists.
    if len(inner) != 1 or not (only := inner[0]).folders:
        return []
    same_split = split_of(only.name) is not None and split_of(only.name) == split_of(folder.name)
    if only.name == folder.name or is_container(only.name) or same_split:
        return inner
    lone = folder == layout.root and not split_of(only.name) and not only.files[_MAX_NOTES:]
    if lone and layout.wrapped is not False and len(only.folders) > 1:
        layout.wrapped = True
        return inner
    for _ in range(_MAX_DEPTH):
        if len(below := only.folders) != 1:
            return inner if len(_split_folders(below)) > 1 else []
        only = below[0]
    return []


def _are_groups(folders: list[Folder]) -> bool:
    """Such as patient1/ to patient9/, which hold folders of the same few classes."""
    if len(folders) < 3 or not all(names_case(one.name) and one.folders for one in folders):
        return False
    inner = Counter(below.name for one in folders for below in one.folders)
    plain = {*SPLIT_WORDS, *CONTAINER_WORDS, *MASK_WORDS}.isdisjoint(map(str.lower, inner))
    return (
        plain
        and len(inner) > 1
        and inner.total() >= 2 * len(inner)
        and not any(map(names_case, inner))
    )


def _is_unlabelled(folder: ClassFolder, trained: set[str], *, alone: bool) -> bool:
    words = {*words_of(folder.label)}
    vague = {*CONTAINER_WORDS, *SPLIT_WORDS}
    if has_opposite(folder.label, trained):
        return False
    if words & _UNLABELLED and words <= {*_UNLABELLED, *vague, "to", "single"}:
        return len(trained - {folder.label}) > 1
    if not words or not (words <= {*vague, "unknown"} or _repeats_split(folder)):
        return False
    if folder.split != "train":
        return alone and bool(trained) and folder.label not in trained
    # A flat test/ among the classes. With train/ among them too, both are in doubt.
    others = [split_of(label) for label in trained]
    held_out = split_of(folder.label) in ("validation", "test") and "dev" not in words
    return held_out and "train" not in others and others.count(None) > 1


def _hold_splits(layout: FolderLayout) -> bool:
    """Whether each class has a folder train, and beside it only those of other splits."""
    for one in layout.classes:
        files, inner = one.path.files, names_in(one.path)
        splits = {SPLIT_WORDS.get(name.lower()) for name in inner}
        if one.split != "train" or files[_MAX_NOTES:] or None in splits or "train" not in splits:
            return False
    return bool(layout.classes)


def _repeats_split(folder: ClassFolder) -> bool:
    """As signs_test/signs_test/ does, where unpacking has wrapped a split without classes."""
    return folder.split != "train" and folder.label == folder.path.above.name


def _copy_of_the_set(classes: list[ClassFolder]) -> ClassFolder | None:
    """Such as flowers/ with rose/ and tulip/ in it, beside rose/ and tulip/."""
    labels = {one.label for one in classes}
    nested = [one for one in classes if not labels.isdisjoint(names_in(one.path))]
    if len(labels) > 2 and len(nested) == 1:
        return nested[0] if {*names_in(nested[0].path)} >= labels - {nested[0].label} else None
    return None


def has_opposite(name: str, others: Iterable[str]) -> bool:
    """As valid has in invalid, and seg in no_seg. Then both are classes."""
    opposites = {no + name.lower() for no in ("no", "non", "not", "in", "un", "without")}
    return any("".join(words_of(other)) in opposites for other in others)


def names_in(folder: Folder) -> list[str]:
    return [one.name for one in folder.folders]


def named_masks(folders: list[Folder]) -> tuple[Folder, Folder] | None:
    """A folder of images and one of their masks or annotations, if there are such."""
    names = {folder: {*words_of(folder.name)} for folder in folders}
    masks = [one for one in folders if names[one] & MASK_WORDS]
    images = [one for one in folders if names[one] & IMAGE_WORDS and one not in masks]
    images = [one for one in images if rest_of(one) <= {"tr", "ts", "original", "input"}]
    if images and masks:
        return images[0], masks[0]
    # Beside frames/, masks/ is a class unless it has the same splits, or files named after those.
    for mask in (one for one in masks if names[one] <= MASK_WORDS | {"ground", "fine", "coarse"}):
        if names[mask] in ({"mask"}, {"truth"}) or has_opposite(mask.name, (f.name for f in names)):
            continue
        files, inner = mask.files, names_in(mask)
        stems = [name.partition(".")[0] for name in files[:20]]
        for other in (one for one in folders if one not in masks):
            if any(map(split_of, inner)) and inner == names_in(other):
                return other, mask
            known = {name.partition(".")[0] for name in other.files}
            if stems and all(stem in known or stem.rpartition("_")[0] in known for stem in stems):
                return other, mask
    return None
