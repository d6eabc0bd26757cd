"""A folder of images, recordings, volumes or texts for each class."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from torchcaps.data.file_kinds import example_test, usual_kind
from torchcaps.data.file_names import names_case
from torchcaps.data.formats.suffixes import medical_problem
from torchcaps.data.layouts import class_doubts
from torchcaps.data.layouts.class_folders import ClassFolder, FolderLayout, find_classes, names_in
from torchcaps.data.layouts.lists import labelling_list
from torchcaps.data.layouts.pairs import masks_among
from torchcaps.data.layouts.proposal import Evidence, Proposal, Scan
from torchcaps.data.messages import NOUNS, counted, some
from torchcaps.data.patterns import Folder, fields_of, folders_of, literal
from torchcaps.data.reading import Reading
from torchcaps.errors import logger, option, warn

_SHORT_CASE = re.compile(r"p[-_]?\d+", re.IGNORECASE)


def propose(scan: Scan) -> Iterator[Proposal]:
    root, like = scan.root, scan.like if scan.like and scan.like.task else None
    names = [name for name in scan.files if "/" in name] or scan.files
    paths = [root.absolute(name) for name in names]
    if not (kind := usual_kind(paths)):
        return
    is_example = example_test(paths, kind)
    examples = {name for name, path in zip(names, paths, strict=True) if is_example(path)}

    def holds_examples(folder: Folder) -> bool:
        return not examples.isdisjoint(folder.walk())

    mode = scan.folders
    layout = find_classes(root, holds_examples, mode, like.wrapped if like else None)
    layout.empty = [one.path for one in layout.classes if not holds_examples(one.path)]
    layout.classes = [one for one in layout.classes if one.path not in layout.empty]
    files = [name for one in layout.classes for name in one.path.walk() if name in examples]
    labels = sorted({one.label for one in layout.classes})
    meaning = f"a folder of {NOUNS[kind]}s for each class ({some(labels, 3)})"
    reading = Reading(form="files", folders=mode, wrapped=bool(layout.wrapped))
    medical = None if layout.classes else medical_problem(paths[0])
    if problem := medical or class_doubts.lack_of_labels(layout, NOUNS[kind]):
        if kind != "text" or layout.classes:
            yield Proposal(reading, Evidence.NONE, meaning, files, problem)
        return

    patterns, lists = _patterns(layout), _lists_of_labels(scan, layout, examples, labels)
    masks = masks_among(files) if mode != "classes" else {}
    strangers = _strangers(layout, patterns, examples, lists.values())
    reading = replace(
        reading,
        inputs=(*lists.values(), *patterns),
        split_lists=tuple(map(literal, lists)),
        ignore=tuple(dict.fromkeys([*strangers, *masks.values()])),
    )
    _say(layout, masks, NOUNS[kind])
    reasons = {one.place: "by its name, it has no labels" for one in layout.unlabelled}
    reasons |= dict.fromkeys(masks, "masks of other images")
    evidence = Evidence.PLAIN
    if scan.options.folders == "classes":
        evidence = Evidence.STATED
    elif len(labels) < 2:
        evidence = Evidence.NONE  # One class will do to evaluate on.
    examples_left = (
        [] if like or scan.task == "regress" else [name for name in files if name not in masks]
    )
    doubt = class_doubts.doubt_of(layout, NOUNS[kind], examples_left, _other_ways(layout, masks))
    yield Proposal(reading, evidence, meaning, files, doubt, reasons)


def _say(layout: FolderLayout, masks: Collection[str], noun: str) -> None:
    if unlabelled := [one.place for one in layout.unlabelled]:
        warn(
            f"Ignoring {some(unlabelled)}, which by its name has no labels. If it is a class, "
            f"give {option('folders', 'classes')}."
        )
    if masks:
        warn(
            f"Ignoring {counted(len(masks), 'mask')} of other images, such as {min(masks)}. To "
            f"segment, give {option('task', 'segment')}; to train on them too, give "
            f"{option('folders', 'classes')}."
        )
    if empty := [one.place for one in layout.empty]:
        warn(f"Ignoring {counted(len(empty), 'folder')} without {noun}s: {some(empty)}.")
    if merged := [one.path.name for one in layout.classes if one.label != one.path.name]:
        logger.info(
            f"Taking {some(merged)} as parts of their classes; {option('folders', 'classes')} "
            "keeps them apart."
        )
    if not layout.mode:
        class_doubts.warn_if_ambiguous(layout)


def _patterns(layout: FolderLayout) -> list[str]:
    """The deeper and the numbered come first, as `{label}` alone would match their files too."""
    inner = {below.name for one in layout.classes for below in one.path.folders}
    cases = all(names_case(name) or _SHORT_CASE.fullmatch(name) for name in inner)
    cases |= (
        len(inner) >= 6
        and all(re.search(r"\d", name) for name in inner)
        and all(len(one.path.folders) > 2 for one in layout.classes)
    )
    loose = any(one.path.files for one in layout.classes)
    ends = ["{group}/**" if cases and len(inner) > 2 and not (loose or layout.groups) else "**"]
    ends = ["{split}/**", "*"] if layout.splits_within else ends
    starts = list(dict.fromkeys(_start(layout, one) for one in layout.classes))
    starts.sort(key=lambda one: (-one.count("/"), "{number}" not in one))
    return [f"{one}/{end}" for one in starts for end in ends]


def _other_ways(layout: FolderLayout, masks: Mapping[str, str]) -> list[dict[str, Any]]:
    """The options for folders that are cases: their masks, or the classes within them."""
    starts = list(dict.fromkeys(_start(layout, one) for one in layout.classes))
    if homes := {one[3:] for one in masks.values() if one.endswith("/")}:
        cases = [one.replace("{label}", "{id}") for one in starts]
        found = [f"{case}/{home}*" for case in cases for home in sorted(homes)]
        return [{"inputs": [f"{case}/**" for case in cases], "masks": found}]
    inner = [names_in(one.path) for one in layout.classes]
    if all(inner) and len({name for names in inner for name in names}) > 1:
        return [{"inputs": [one.replace("{label}", "{group}") + "/{label}/**" for one in starts]}]
    return []


def _start(layout: FolderLayout, one: ClassFolder) -> str:
    """The pattern of a class's folder."""
    parts = ["{label}" + re.sub(r"\d+", "{number}", literal(one.path.name[len(one.label) :]))]
    folder, split = one.path.above, None
    while folder != layout.root:
        split = folder.name if folder in layout.splits else split
        parts.insert(0, "{group}" if folder in layout.groups else literal(folder.name))
        folder = folder.above
    return "/".join("{split}" if split and part == literal(split) else part for part in parts)


def _strangers(
    layout: FolderLayout, patterns: list[str], examples: set[str], listed: Iterable[str]
) -> list[str]:
    """What the patterns would match though it lies in no class, as patterns to ignore."""
    wanted = {one.path.place for one in layout.classes} | {one.removesuffix("**") for one in listed}
    above = {folder for place in wanted for folder in folders_of(place)}
    # One file of each folder will do.
    sample = {name.rpartition("/")[0]: name for name in sorted(examples)}.values()
    found: dict[str, None] = {}
    for name in sample:
        places = folders_of(name)
        if wanted.isdisjoint(places) and any(fields_of(one, name) for one in patterns):
            found[next((one for one in places if one not in above), places[-1] + "*")] = None
    return list(map(literal, found))


def _lists_of_labels(
    scan: Scan, layout: FolderLayout, examples: set[str], labels: list[str]
) -> dict[str, str]:
    """For each split that has a list of labels in place of classes, the pattern of its files."""
    lists = {}
    for folder, split in layout.splits.items():
        files = [name for name in folder.walk() if name in examples]
        bare = all(one.split != split for one in layout.classes)
        if bare and (name := labelling_list(scan, folder, split, files, labels)):
            logger.info("The labels of the %s split are from %s.", split, name)
            lists[name] = literal(folder.place) + "**"
            layout.unlabelled = [
                f for f in layout.unlabelled if not f.place.startswith(folder.place)
            ]
    return lists
