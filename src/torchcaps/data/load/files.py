"""The files that path patterns match, as examples."""

from collections import defaultdict
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from torchcaps.data.dataset import SPLITS, Dataset, Files, members_of_splits
from torchcaps.data.file_kinds import example_test
from torchcaps.data.file_names import split_in_path
from torchcaps.data.formats.suffixes import is_image, is_npy
from torchcaps.data.labels import encode_names
from torchcaps.data.layouts.proposal import Scan
from torchcaps.data.load.lists import UNLISTED, read_lists
from torchcaps.data.messages import NOUNS, counted, some
from torchcaps.data.patterns import Case, as_cases, channels_of, is_ignored, pair_up
from torchcaps.data.questions import Question
from torchcaps.data.reading import Reading
from torchcaps.errors import TorchcapsError, option, warn

_Found = dict[str, tuple[str, dict[str, str]]]


def matching(scan: Scan, reading: Reading) -> tuple[_Found, _Found]:
    """The inputs and the masks, as `Folder.find` gives them. A mask is no input."""

    @cache
    def in_ignored(folder: str) -> bool:
        above = folder.rpartition("/")[0]
        return bool(folder) and (is_ignored(f"{folder}/", reading.ignore) or in_ignored(above))

    def find(flag: str, patterns: tuple[str, ...], taken: _Found) -> _Found:
        found = {
            name: match
            for name, match in scan.root.find(patterns).items()
            if name not in taken
            and not (
                reading.ignore
                and (is_ignored(name, reading.ignore) or in_ignored(name.rpartition("/")[0]))
            )
        }
        paths = {name: scan.root.absolute(name) for name in found}
        if reading.kind or flag == "masks":
            is_example = example_test([*paths.values()], None if flag == "masks" else reading.kind)
            found = {name: found[name] for name in found if is_example(paths[name])}
        if patterns and not found:
            shown = scan.files[:: len(scan.files) // 3 + 1]
            noun = "mask" if flag == "masks" else NOUNS.get(reading.kind or "", "file")
            raise TorchcapsError(
                f"{option(flag)} {some([*map(repr, patterns)])} matches no {noun} below "
                f"{scan.path}, whose files are such as {some(shown, 3)}."
            )
        return found

    masks = find("masks", reading.masks, {})
    return find("inputs", reading.inputs, masks), masks


def list_files(scan: Scan, reading: Reading) -> Dataset:
    """They are not decoded. The splits follow each other, unless they lie within the classes."""
    inputs, masks = matching(scan, reading)
    cases = as_cases(inputs)
    if reading.kind == "text":
        cases.sort(key=lambda case: case.name.split("/"))
    paired = (
        dict(zip((case.name for case in cases), pair_up(cases, masks), strict=True))
        if masks
        else {}
    )
    if spare := sorted(masks.keys() - {mask for own in paired.values() for mask in own}):
        warn(f"Ignoring {counted(len(spare), 'mask')} without an input: {some(spare)}.")
    cases, unused = _as_listed(scan, reading, cases)
    if masks:
        cases = _with_masks(scan, reading, cases, paired, unused)
    if not any(-1 < one.find("{label}") < one.find("{split}") for one in reading.inputs):
        cases.sort(key=lambda case: SPLITS.index(case.fields.get("split", "train")))
    channels = channels_of(cases)
    grouped = all("group" in case.fields for case in cases)

    def located(names: list[str]) -> Any:
        return tuple(map(scan.root.absolute, names)) if names[1:] else scan.root.absolute(names[0])

    files = [case.in_order(channels) for case in cases]
    labels, targets = (
        ((), np.zeros((len(cases), 0), bool)) if masks else _labels(scan, cases, files[0][0])
    )
    return Dataset(
        kind=reading.kind or "image",
        task="segment" if masks else "classify",
        source=str(scan.root.path),
        inputs=Files(map(located, files)),
        masks=Files(located(paired[case.name]) for case in cases) if masks else None,
        targets=targets,
        labels=labels,
        splits=members_of_splits([case.fields.get("split", "train") for case in cases]),
        names=[case.name if own[1:] else own[0] for case, own in zip(cases, files, strict=True)],
        columns={"group": [case.fields["group"] for case in cases]} if grouped else {},
        reading=replace(reading, channels=channels, group="group" if grouped else None),
        unused=unused,
    )


def _as_listed(
    scan: Scan, reading: Reading, cases: list[Case]
) -> tuple[list[Case], dict[str, str]]:
    """With the splits of the lists. Those that take their labels from one come in its order."""
    if not reading.split_lists:
        return cases, {}
    classes = {case.fields.get("label") for case in cases} - {None}
    bare = {n for n, case in enumerate(cases) if classes and "label" not in case.fields}
    listed = read_lists(scan, reading.split_lists, cases, bare)
    whole = any(one.split == "train" for one in listed.values())
    kept, unused = [], dict[str, str]()
    for n in dict.fromkeys([*(n for n in range(len(cases)) if n not in bare), *listed, *bare]):
        if n in listed:
            _, split, cells, group = listed[n]
            label = dict(zip(["label"], (cell for cell in cells if cell in classes), strict=False))
            fields = {**label, **({"group": group} if group else {}), **cases[n].fields}
            kept.append(cases[n]._replace(fields=fields | {"split": split or "train"}))
        elif whole or n in bare:
            unused |= dict.fromkeys(cases[n].files.values(), UNLISTED)
        else:
            kept.append(cases[n])
    return kept, unused


def _with_masks(
    scan: Scan,
    reading: Reading,
    cases: list[Case],
    paired: dict[str, list[str]],
    unused: dict[str, str],
) -> list[Case]:
    """A test split may have no masks at all. Elsewhere a missing one is a mistake."""
    masked = {split_in_path(case.name.rpartition("/")[0]) for case in cases if paired[case.name]}
    bare = [case for case in cases if not paired[case.name]]
    lacking = [
        case.name
        for case in bare
        if "test" in masked or split_in_path(case.name.rpartition("/")[0]) != "test"
    ]
    if len(bare) == len(cases):
        raise TorchcapsError(
            f"No mask pairs with an input, such as {cases[0].name}. Both patterns need an {{id}} "
            "that matches the same text."
        )
    if lacking and reading.folders != "skip":
        raise Question(
            f"{scan.path} has no mask for {some(lacking)}. Give each input a mask of its own name, "
            f"or leave those out with {option('folders', 'skip')}.",
            [{"folders": "skip"}],
        )
    unused |= {file: "without a mask" for case in bare for file in case.files.values()}
    return [case for case in cases if paired[case.name]]


def _labels(scan: Scan, cases: list[Case], first: str) -> tuple[tuple[str, ...], np.ndarray]:
    """Folders A and a side by side are two classes, but train/Cat and test/cat are one."""
    if bare := [case.name for case in cases if "label" not in case.fields]:
        raise TorchcapsError(f"{option('inputs')} gives {bare[0]} no {{label}}.")
    spelled = [(case.fields.get("split"), case.fields["label"]) for case in cases]
    # Of images, each split's spelling of a label has one vote, and else each example's.
    voters = (
        list(dict.fromkeys(spelled))
        if is_npy(first) or is_image(scan.root.absolute(first))
        else spelled
    )
    beside = defaultdict(set)
    for split, label in voters:
        beside[split].add(label)
    names = [[label] for _, label in voters]
    labels, numbers = encode_names(names, beside.values(), several=False, source=scan.root.name)
    number_of = dict(zip(voters, numbers.tolist(), strict=True))
    return labels, np.array([number_of[one] for one in spelled], np.int64)
