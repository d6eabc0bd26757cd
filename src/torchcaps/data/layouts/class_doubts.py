"""Where folders that stand as classes do may be something else."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from torchcaps.data.file_kinds import looks_like_mask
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
from torchcaps.data.formats.suffixes import has_image_suffix
from torchcaps.data.layouts.class_folders import (
    NO_LABELS,
    FolderLayout,
    differ_in_split_alone,
    named_masks,
    names_in,
)
from torchcaps.data.layouts.pairs import says_mask
from torchcaps.data.messages import some
from torchcaps.data.questions import Question
from torchcaps.errors import TorchcapsError, option, warn

# Before a number, these name a class.
_GRADES = {"class", "label", "category", "grade", "stage", "level", "type", "digit", "sample"}
_GRADES |= {"subject", "person", "group", "cluster"}
_VERSION_WORDS = {"original", "augmented", "processed", "preprocessed", "resized", "cropped"}
_VERSION_WORDS |= {"segmented", "color", "colour", "grayscale", "greyscale", "rgb"}
_MANY_FOLDERS = 6


def lack_of_labels(layout: FolderLayout, noun: str) -> TorchcapsError | None:
    """If there are no folders, or they are splits, or images and their masks."""
    paths, root = [one.path for one in layout.classes], layout.root.path
    if layout.mode == "classes" and paths:
        return None
    # Flat folders test_1 and test_2 may well be classes.
    if not paths or (differ_in_split_alone(paths) and len({split_of(f.name) for f in paths}) > 1):
        return TorchcapsError(
            f"The {noun}s in {root} have no labels. Put them in a folder for each class, or give a "
            "table of them and their labels as DATA. If their names hold the labels, give a "
            f"pattern such as {option('inputs')} '{{label}}_*'."
        )
    if pair := named_masks(paths + layout.empty):
        images, masks = (one.place for one in pair)
        return Question(
            f"In {root}, {masks} seems to hold the masks or annotations of {images}, and neither "
            f"to be a class. To segment, give {option('inputs')} and {option('masks')} a pattern "
            "each, with a picture of the classes for each image. To classify the images, give a "
            "table of their paths and labels as DATA. If the folders are classes after all, give "
            f"{option('folders', 'classes')}.",
            [{"folders": "classes"}],
        )
    return None


def doubt_of(
    layout: FolderLayout, noun: str, examples: Sequence[str], others: list[dict[str, Any]]
) -> Question | None:
    """The question to ask if the folders are taken as classes.

    Args:
        examples: Their paths. Empty for data to evaluate on, whose run has settled its classes.
        others: The options of what else the folders could mean.
    """
    if layout.mode == "classes":
        return None
    labels = sorted({one.label for one in layout.classes})

    def either(subject: str, other: str, mode: str) -> Question:
        return Question(
            f"In {layout.root.path}, {subject}, or {other}. Give {option('folders', 'classes')} "
            f"for the first, or {option('folders', mode)} for the second.",
            [{"folders": "classes"}, {"folders": mode}],
        )

    if _are_cases(layout, examples):
        return Question(
            f"In {layout.root.path}, the folders {some(labels, 3)} seem to be cases or folds, and "
            f"no classes. Give a table of the {noun}s and their labels as DATA; or say where the "
            f"label is in their names, as in {option('inputs')} '{{group}}/*-{{label}}-*'. If the "
            f"folders are classes after all, give {option('folders', 'classes')}.",
            [*others, {"folders": "classes"}],
        )
    if len(layout.classes) == 1 and examples:
        return Question(
            f"All {noun}s of {layout.root.path} lie in {labels[0]}, and a classifier needs at "
            "least two classes. Put them in a folder for each class, or give a table of them and "
            "their labels as DATA. If their names hold the labels, give a pattern such as "
            f"{option('inputs')} '**/{{label}}_*'."
        )
    if masks := _unpaired_masks(layout, examples):
        return Question(
            f"In {layout.root.path}, files such as {masks[0]} seem to be masks, and no examples of "
            f"a class. To segment, give {option('inputs')} and {option('masks')} a pattern each. "
            f"If the folders are classes after all, give {option('folders', 'classes')}.",
            [{"folders": "classes"}],
        )
    if layout.mode != "parts" and _may_be_parts(layout):
        subject = f"the numbered folders {some(labels, 4)} can be a class each"
        return either(subject, "parts that belong together", "parts")
    shared = _shared_folders(layout)
    words = [{*words_of(one)} for one in labels]
    named = all(one & (_VERSION_WORDS | CONTAINER_WORDS) for one in words)
    if shared and named and any(one & _VERSION_WORDS for one in words):
        return Question(
            f"In {layout.root.path}, {some(labels)} can be classes, or versions of one set with "
            f"the classes {some(shared)}. Give {option('folders', 'classes')} for the first, or "
            "one of the folders as DATA for the second.",
            [{"folders": "classes"}, *({"data": one.path.path} for one in layout.classes)],
        )
    # Within classes that have names, p1 and p2 are patients or takes.
    if examples and not layout.mode and shared and (_are_series(labels) or not _are_series(shared)):
        return Question(
            f"In {layout.root.path}, the classes can be {some(labels)}, or the folders "
            f"{some(shared)} that each of them holds. Choose one:",
            [{"folders": "classes"}, *others],
        )
    if layout.copy and not layout.mode:
        subject = (
            f"{layout.copy.name} holds a folder for each class beside it, so it can be a class"
        )
        return either(subject, "the same data again", "skip")
    beside = [one for one in layout.unlabelled if one.parent == layout.classes[0].path.parent]
    unsure = [one.name for one in beside if NO_LABELS.isdisjoint(words_of(one.name))]
    if unsure and not layout.mode:
        return either(f"{some(unsure)} can be a class", f"hold {noun}s without labels", "skip")
    return None


def _unpaired_masks(layout: FolderLayout, examples: Sequence[str]) -> list[str]:
    """Those whose folders say so and that hold few values, as the other pictures do not."""
    homes = {*filter(says_mask, {name.rpartition("/")[0] for name in examples})}
    sides: tuple[list[str], list[str]] = [], []
    for name in filter(has_image_suffix, examples if homes else ()):
        sides[name.rpartition("/")[0] in homes].append(name)
    found = (looks_like_mask([*map(layout.root.absolute, side)]) for side in sides)
    return sides[1] if all(sides) and [*found] == [False, True] else []


def _are_cases(layout: FolderLayout, examples: Sequence[str]) -> bool:
    """Whether the folders are named as patients or folds are, or hold one example each."""
    labels = {one.label for one in layout.classes}
    named = len(labels) > 1 and all(map(names_case, labels))
    if named or len(labels) < _MANY_FOLDERS:
        return named
    # As in 07/3_07_1.wav, where the folder's number follows one that all folders have alike.
    places = [name.rsplit("/", 2)[-2:] for name in examples]
    starts = {file.partition(f"_{folder}_")[0] for folder, file in places}
    speakers = (
        all(map(str.isdecimal, labels | starts))
        and 1 < len(starts) <= len(examples) / len(labels) / 2
    )
    return speakers or len(labels) == len(examples)


def _are_series(names: Sequence[str]) -> bool:
    return len({numbered(name).stem for name in names}) == 1


def warn_if_ambiguous(layout: FolderLayout) -> None:
    labels = sorted({one.label for one in layout.classes})
    if (twins := _numbered_twins(labels)) and not _are_series(labels):
        warn(
            f"Taking {some(twins)} as different classes. If they are parts of one, give "
            f"{option('folders', 'parts')}."
        )
    if len(named := [label for label in labels if label.lower() in SPLIT_WORDS]) > 1:
        warn(
            f"Taking {' and '.join(named)} as classes of {layout.root.name}. If they are splits, "
            "give each a folder for each class, or give a table of paths and labels as DATA."
        )
    above, *others = {one.path.above for one in layout.classes}
    if not others and above != layout.root and above.name.lower() in SPLIT_WORDS:
        beside = [one for one in above.above.folders if not split_of(one.name)]
        if alike := [one.name for one in beside if {*names_in(above)} & {*names_in(one)}]:
            warn(
                f"Taking {above.name} as a split, and the folders in it as the classes. If it is "
                f"a class like {some(alike, 2)}, rename it or give "
                f"{option('inputs')} '{{label}}/**'."
            )


def _shared_folders(layout: FolderLayout) -> list[str]:
    """Those that all classes hold alike, if they could be classes themselves."""
    shared = names_in(layout.classes[0].path)
    plain = {*SPLIT_WORDS, *CONTAINER_WORDS, *MASK_WORDS}
    several = len({one.label for one in layout.classes}) > 1
    if not several or sum(name.lower() not in plain for name in shared) < 2:
        return []
    return shared if all(names_in(one.path) == shared for one in layout.classes) else []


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


def _may_be_parts(layout: FolderLayout) -> bool:
    folders = {one.label: one.path for one in layout.classes}
    names = [numbered(label) for label in folders]
    twins = len(_numbered_twins(list(folders))) == len(folders) > 1
    if not len({name.stem.lower() for name in names}) == 1 < len(folders):
        return twins
    # One stem, as in data1 and data2: shards if they hold the same folders or say so.
    inner = {frozenset(names_in(path)) for path in folders.values()}
    vague = names[0].is_part or names[0].stem.lower() in IMAGE_WORDS
    vague |= is_container(next(iter(folders))) and all(inner)
    # Many bare numbers that hold the same classes are patients.
    twins |= (
        not names[0].stem
        and len(folders) >= _MANY_FOLDERS
        and all(len(one) < len(folders) / 2 for one in inner)
    )
    return vague or (twins and len(inner) == 1 and len(inner.pop()) > 1)
