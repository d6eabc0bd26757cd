"""Which folders are splits, which are classes, and which are neither. For images and texts."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from torchcaps.data.dataset import SPLITS, DataOptions
from torchcaps.data.file_names import (
    CONTAINER_WORDS,
    IMAGE_WORDS,
    SPLIT_WORDS,
    entries,
    folders_in,
    is_container,
    numbered,
    split_of,
    words_of,
)
from torchcaps.data.labels import label_key
from torchcaps.data.messages import some
from torchcaps.errors import TorchcapsError, logger, option, warn

MASK_WORDS = {"mask", "masks", "label", "labels", "annotation", "annotations", "gt", "groundtruth"}
MASK_WORDS |= {"truth", "seg", "segmentation", "segmentations", "trimaps"}
_NO_LABELS = {"unsup", "unsupervised", "unlabeled", "unlabelled"}
_UNLABELLED = {*_NO_LABELS, "pred", "predict", "inference", "prediction", "predictions"}
# Before a number, these name a class.
_GRADES = {"class", "label", "category", "grade", "stage", "level", "type", "digit", "sample"}
_GRADES |= {"subject", "person", "group", "cluster"}
_BACKUP_WORDS = {"backup", "bak", "old", "copy", "tmp", "unused"}
_VERSION_WORDS = {"original", "augmented", "processed", "preprocessed", "resized", "cropped"}
_VERSION_WORDS |= {"segmented", "color", "colour", "grayscale", "greyscale", "rgb"}
_MAX_DEPTH = 8
_MAX_NOTES = 3  # Files beside the folders of classes.


class ClassFolder(NamedTuple):
    split: str
    label: str
    path: Path


@dataclass
class FolderLayout:
    """What the folders under `root` are.

    Attributes:
        mode: `DataOptions.folders`, as given or as a run had it.
        wrapped: Whether a lone folder is a wrapper and no class, as it must be to train on. None
            until that is known.
        joins: Whether test_extra/ belongs to the split test/ beside it, as among images.
        unlabelled: Folders that are no class, though they stand where classes do.
        bare_splits: The folders of splits that hold no class, by split.
        splits_within: Whether each class holds the splits, as in cat/train/ and cat/test/.
        doubt: If the folders can mean two things, the message that names both.
    """

    root: Path
    mode: str | None
    wrapped: bool | None
    joins: bool
    classes: list[ClassFolder] = field(default_factory=list)
    unlabelled: list[Path] = field(default_factory=list)
    bare_splits: dict[str, Path] = field(default_factory=dict)
    splits_within: bool = False
    doubt: str | None = None

    @property
    def reading(self) -> dict[str, Any]:
        """For `Dataset.reading`."""
        return {"folders": self.mode, "wrapped": bool(self.wrapped)}

    def split_for(self, folder: ClassFolder, file: str | Path) -> str:
        """The split of a file in one of `classes`."""
        if not self.splits_within:
            return folder.split
        return SPLIT_WORDS.get(Path(file).relative_to(folder.path).parts[0].lower(), "train")

    def confirm(self, classes: list[ClassFolder], noun: str) -> None:
        """Raise if these, the classes that hold examples, cannot be trusted; warn of the rest."""
        paths = [one.path for one in classes]
        # Flat folders test_1 and test_2 may well be classes.
        splits = _differ_in_split_alone(paths) and len({*map(split_of, paths)}) > 1
        if not classes or (splits and self.mode != "classes"):
            raise TorchcapsError(
                f"The {noun}s in {self.root} have no labels. Put them in a folder for each class, "
                "or give a table of them and their labels as DATA."
            )
        if self.doubt:
            raise TorchcapsError(self.doubt)
        unsure = [
            one.name
            for one in self.unlabelled
            if one.parent == paths[0].parent and _NO_LABELS.isdisjoint(words_of(one.name))
        ]
        if unsure and not self.mode:
            raise TorchcapsError(
                f"In {self.root}, {some(unsure)} can be a class, or hold {noun}s without labels. "
                f"Give {option('folders', 'classes')} for the first, or "
                f"{option('folders', 'skip')} for the second."
            )
        if self.unlabelled:
            warn(
                f"Ignoring {some([one.relative_to(self.root) for one in self.unlabelled])}, which "
                f"by its name has no labels. If it is a class, give {option('folders', 'classes')}."
            )
        if merged := [one.path.name for one in classes if one.label != one.path.name]:
            logger.info(
                f"Taking {some(merged)} as parts of their classes; "
                f"{option('folders', 'classes')} keeps them apart."
            )
        if not self.mode:
            self._warn_if_ambiguous(classes)

    def _warn_if_ambiguous(self, classes: list[ClassFolder]) -> None:
        labels = sorted({one.label for one in classes})
        if (twins := _numbered_twins(labels)) and len({numbered(one).stem for one in labels}) > 1:
            warn(
                f"Taking {some(twins)} as different classes. If they are parts of one, give "
                f"{option('folders', 'parts')}."
            )
        shared = _shared_folders(classes)
        series = len({numbered(label).stem for label in labels}) == 1
        # Within classes that have names, p1 and p2 are patients or takes.
        if shared and (series or len({numbered(name).stem for name in shared}) > 1):
            way = option("folders", "parts") if series else "one of those as DATA"
            warn(
                f"Taking {some(labels)} as the classes, though each holds the folders "
                f"{some(shared)}. If these are the classes, give {way}."
            )
        if len(named := [label for label in labels if label.lower() in SPLIT_WORDS]) > 1:
            warn(
                f"Taking {' and '.join(named)} as classes of {self.root.name}. If they are splits, "
                "give each a folder for each class, or give a table of paths and labels as DATA."
            )
        above, *others = {one.path.parent for one in classes}
        if not others and above != self.root and above.name.lower() in SPLIT_WORDS:
            inner = {one.name for one in folders_in(above)}
            beside = [one for one in folders_in(above.parent) if not split_of(one)]
            if alike := [one.name for one in beside if inner & {f.name for f in folders_in(one)}]:
                warn(
                    f"Taking {above.name} as a split, and the folders in it as the classes. If it "
                    f"is a class like {some(alike, 2)}, rename it."
                )


def find_classes(
    root: Path,
    holds_examples: Callable[[Path], bool],
    options: DataOptions | None = None,
    hint: Mapping[str, Any] | None = None,
    *,
    joins: bool = True,
) -> FolderLayout:
    """Judge the folders under `root` by their names. Nothing is raised or said yet."""
    mode = (options and options.folders) or (hint or {}).get("folders")
    layout = FolderLayout(root.resolve(), mode, bool(hint.get("wrapped")) if hint else None, joins)
    found = list(_descend(layout.root, None, layout, holds_examples, _MAX_DEPTH))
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
    for one in layout.classes:
        layout.bare_splits.pop(one.split, None)
    layout.doubt = _masks_doubt(layout) or (None if mode == "parts" else _numbers_doubt(layout))
    layout.splits_within = _hold_splits(layout)
    layout.doubt = layout.doubt or _versions_doubt(layout)
    if copy := _copy_of_the_set(layout.classes):
        layout.classes.remove(copy)
        if not mode:
            layout.doubt = (
                f"In {layout.root}, {copy.path.name} holds a folder for each class beside it, so "
                f"it can be a class, or the same data again. Give {option('folders', 'classes')} "
                f"for the first, or {option('folders', 'skip')} for the second."
            )
    return layout


def _descend(
    folder: Path,
    split: str | None,
    layout: FolderLayout,
    holds_examples: Callable[[Path], bool],
    depth: int,
) -> Iterator[ClassFolder]:
    """The folders that stand where classes do, below any splits, wrappers and shards."""
    inner = folders_in(folder)
    splits = {} if split else _split_folders(inner)
    splits = {
        one: name for one, name in splits.items() if not _is_no_part(one, splits, layout.joins)
    }
    below = splits or dict.fromkeys(_wrappers(folder, inner, layout, holds_examples), split)
    if not (depth and below):
        yield from (ClassFolder(split or "train", f.name, f) for f in inner if label_key(f.name))
        return
    layout.bare_splits |= {name: one for one, name in splits.items() if name != "train"}
    found = [
        one
        for path, name in below.items()
        for one in _descend(path, name, layout, holds_examples, depth - 1)
    ]
    if splits and "train" not in splits.values():  # Classes to train on, and test/ among them.
        labels = {one.label for one in found}
        found += [ClassFolder("train", one.name, one) for one in inner if one.name in labels]
    yield from found


def _split_folders(folders: list[Path]) -> dict[Path, Any]:
    """With their splits. A folder named train is a class if it has no folders, as bus may."""
    named = {folder: split for folder in folders if (split := split_of(folder))}
    if not (_differ_in_split_alone(folders) or (len(named) == len(folders) and _several(named))):
        exact = {split for folder, split in named.items() if folder.name.lower() in SPLIT_WORDS}

        # seg_train is a split beside seg_test, but train_station is a class beside airport.
        def is_split(folder: Path) -> bool:
            if numbered(folder.name).stem.lower() in SPLIT_WORDS:
                return True
            rest = _rest(folder)
            fellows = (one for one in folders if one != folder and _rest(one) == rest)
            return named[folder] not in exact and (not rest or any(fellows))

        named = {folder: split for folder, split in named.items() if is_split(folder)}
    return named if any(map(folders_in, named)) else {}


def _is_no_part(folder: Path, splits: Mapping[Path, str], joins: bool) -> bool:
    """Such as test_backup/ beside test/."""
    rest = _rest(folder) - {"part", "shard", "batch", "chunk", "vol", "of"}
    named = any(SPLIT_WORDS.get(one.name.lower()) == splits[folder] for one in splits)
    return named and bool(rest & _BACKUP_WORDS if joins else rest)


def _rest(folder: Path) -> frozenset[str]:
    """What a name says beyond the split."""
    return frozenset(words_of(folder.name)).difference(SPLIT_WORDS, _UNLABELLED, CONTAINER_WORDS)


def _several(splits: Mapping[Path, str]) -> bool:
    return len({*splits.values()}) > 1


def _differ_in_split_alone(folders: list[Path]) -> bool:
    rests = {_rest(folder) for folder in folders} - {frozenset()}
    return len(folders) > 1 and all(map(split_of, folders)) and len(rests) <= 1


def _wrappers(
    folder: Path, inner: list[Path], layout: FolderLayout, holds_examples: Callable[[Path], bool]
) -> list[Path]:
    """Those of `inner` that only hold the folders that matter: photos/photos/, or shards."""
    names = [numbered(one.name) for one in inner]
    if len({name.stem for name in names}) == 1 and all(
        name.number is not None and (name.is_part or layout.mode == "parts") for name in names
    ):
        shards = layout.mode != "classes" and all(map(folders_in, inner))
        return inner if shards else []
    if len(inner) > 1 and any(map(is_container, inner)) and not _masks(inner):
        inner = list(filter(holds_examples, inner))  # Such as images/ beside meta/.
    if len(inner) != 1 or not folders_in(only := inner[0]):
        return []
    same_split = split_of(only) is not None and split_of(only) == split_of(folder)
    if only.name == folder.name or is_container(only) or same_split:
        return inner
    lone = folder == layout.root and not split_of(only) and not entries(only)[0][_MAX_NOTES:]
    if lone and layout.wrapped is not False and len(folders_in(only)) > 1:
        layout.wrapped = True
        return inner
    for _ in range(_MAX_DEPTH):
        if len(below := folders_in(only)) != 1:
            return inner if len(_split_folders(below)) > 1 else []
        only = below[0]
    return []


def _is_unlabelled(folder: ClassFolder, trained: set[str], *, alone: bool) -> bool:
    words = {*words_of(folder.label)}
    vague = {*CONTAINER_WORDS, *SPLIT_WORDS}
    if _has_opposite(folder.label, trained):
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
        files, inner = entries(one.path)
        splits = {SPLIT_WORDS.get(name.lower()) for name in inner}
        if one.split != "train" or files[_MAX_NOTES:] or None in splits or "train" not in splits:
            return False
    return bool(layout.classes)


def _repeats_split(folder: ClassFolder) -> bool:
    """As signs_test/signs_test/ does, where unpacking has wrapped a split without classes."""
    return folder.split != "train" and folder.label == folder.path.parent.name


def _copy_of_the_set(classes: list[ClassFolder]) -> ClassFolder | None:
    """Such as flowers/ with rose/ and tulip/ in it, beside rose/ and tulip/."""
    labels = {one.label for one in classes}
    nested = [one for one in classes if not labels.isdisjoint(entries(one.path)[1])]
    if len(labels) > 2 and len(nested) == 1:
        return nested[0] if {*entries(nested[0].path)[1]} >= labels - {nested[0].label} else None
    return None


def _has_opposite(name: str, others: Iterable[str]) -> bool:
    """As valid has in invalid, and seg in no_seg. Then both are classes."""
    opposites = {no + name.lower() for no in ("no", "non", "not", "in", "un", "without")}
    return any("".join(words_of(other)) in opposites for other in others)


def _masks(folders: list[Path]) -> tuple[Path, Path] | None:
    """A folder of images and one of their masks or annotations, if there are such."""
    names = {folder: {*words_of(folder.name)} for folder in folders}
    masks = [one for one in folders if names[one] & MASK_WORDS]
    images = [one for one in folders if names[one] & IMAGE_WORDS and one not in masks]
    images = [one for one in images if _rest(one) <= {"tr", "ts", "original", "input"}]
    if images and masks:
        return images[0], masks[0]
    # Beside frames/, masks/ is a class unless it has the same splits, or files named after those.
    for mask in (one for one in masks if names[one] <= MASK_WORDS | {"ground", "fine", "coarse"}):
        if names[mask] in ({"mask"}, {"truth"}) or _has_opposite(
            mask.name, (f.name for f in names)
        ):
            continue
        files, inner = entries(mask)
        stems = [name.partition(".")[0] for name in files[:20]]
        for other in (one for one in folders if one not in masks):
            if any(map(split_of, inner)) and inner == entries(other)[1]:
                return other, mask
            known = {name.partition(".")[0] for name in entries(other)[0]}
            if stems and all(stem in known or stem.rpartition("_")[0] in known for stem in stems):
                return other, mask
    return None


def _masks_doubt(layout: FolderLayout) -> str | None:
    if not (pair := _masks([one.path for one in layout.classes])):
        return None
    images, masks = (one.relative_to(layout.root) for one in pair)
    return (
        f"In {layout.root}, {masks} seems to hold the masks or annotations of {images}, and "
        "neither to be a class. To segment, call them images/ and masks/, with a picture of the "
        "classes for each image. To classify the images, give a table of their paths and labels as "
        f"DATA. If the folders are classes after all, give {option('folders', 'classes')}."
    )


def _shared_folders(classes: list[ClassFolder]) -> list[str]:
    """Those that all classes hold alike, if they could be classes themselves."""
    if len({one.label for one in classes}) < 2:
        return []
    shared = entries(classes[0].path)[1]
    plain = {*SPLIT_WORDS, *CONTAINER_WORDS, *MASK_WORDS}
    if sum(name.lower() not in plain for name in shared) < 2:
        return []
    return shared if all(entries(one.path)[1] == shared for one in classes) else []


def _versions_doubt(layout: FolderLayout) -> str | None:
    labels = sorted({one.label for one in layout.classes})
    named = all({*words_of(one)} & (_VERSION_WORDS | CONTAINER_WORDS) for one in labels)
    versions = named and any(_VERSION_WORDS & {*words_of(one)} for one in labels)
    if not (versions and (shared := _shared_folders(layout.classes))):
        return None
    return (
        f"In {layout.root}, {some(labels)} can be classes, or versions of one set with the classes "
        f"{some(shared)}. Give {option('folders', 'classes')} for the first, or one of the "
        "folders as DATA for the second."
    )


def _numbered_twins(labels: list[str]) -> list[str]:
    """The labels that share a word and count up after it, as speed_30 and speed_50 do not."""
    names = {label: numbered(label.lower()) for label in labels}
    numbers = defaultdict(set)
    for name in names.values():
        numbers[name.stem].add(name.number)
    shared = {
        stem
        for stem, found in numbers.items()
        if len(stem) > 2 and 1 < len(found) >= max(number or 0 for number in found)
    }
    return [
        one for one in labels if names[one].stem in shared and _GRADES.isdisjoint(words_of(one))
    ]


def _numbers_doubt(layout: FolderLayout) -> str | None:
    folders = {one.label: one.path for one in layout.classes}
    names = [numbered(label) for label in folders]
    twins = len(_numbered_twins(list(folders))) == len(folders) > 1
    if len({name.stem.lower() for name in names}) == 1 < len(folders):
        # One stem, as in data1 and data2: shards if they hold the same folders or say so.
        inner = {frozenset(one.name for one in folders_in(path)) for path in folders.values()}
        vague = names[0].is_part or names[0].stem.lower() in IMAGE_WORDS
        vague |= is_container(next(iter(folders.values()))) and all(inner)
        twins = vague or (twins and len(inner) == 1 and len(inner.pop()) > 1)
    if not twins:
        return None
    return (
        f"In {layout.root}, the numbered folders {some(list(folders), 4)} can be a class each, or "
        f"parts that belong together. Give {option('folders', 'classes')} for the first, or "
        f"{option('folders', 'parts')} for the second."
    )
