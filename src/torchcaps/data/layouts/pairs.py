"""Files that pair by name, of which one side holds few values: inputs and their masks."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from torchcaps.data.file_kinds import looks_like_mask
from torchcaps.data.file_names import (
    IMAGE_WORDS,
    MASK_WORDS,
    SPLIT_WORDS,
    split_in_path,
    words_of,
)
from torchcaps.data.formats.itk import is_series
from torchcaps.data.formats.suffixes import has_image_suffix, is_npy, stem_of
from torchcaps.data.layouts.proposal import Scan
from torchcaps.data.load.arrays import are_labelled
from torchcaps.data.patterns import literal

_INPUT_WORDS = IMAGE_WORDS | {"volume", "volumes", "scans", "frames", "inputs"}
_NEUTRAL = {*SPLIT_WORDS, "tr", "ts", "ground", "class", "original", "input"}
_AFFIXES = MASK_WORDS | _INPUT_WORDS | {*SPLIT_WORDS}
_WORD = "|".join(sorted(MASK_WORDS | _INPUT_WORDS, key=len, reverse=True))
_TOKEN = re.compile(
    rf"^(?:{_WORD})(?=\d)|[-_. ]*[^-_. ]*\d(?=(?:{_WORD})$)|[-_. ]*[^-_. ]+|[-_. ]+", re.IGNORECASE
)
_SECOND_MASK = re.compile(r"(.+[-_. ](?:mask|seg|gt))[-_ ]?\d{1,2}", re.IGNORECASE)
_MASK_ENDING = re.compile(r"[-_ .](?:mask|seg|segmentation|gt)(?:[-_ ]?\d+)?$", re.IGNORECASE)
_CHANNEL = re.compile(r".+_000\d")
_MODALITY = re.compile(r"[^\W\d_]+|t[12][a-z]*")
_MANY_FOLDERS, _MOST_NAMESAKES, _MOST_VIEWS = 12, 64, 60


class File(NamedTuple):
    """A picture or a volume, whose stem is cut into tokens that keep the marks before them.

    Attributes:
        start, end: Of the tokens that tell the example. Those around them tell the file's role.
        numbered: Whether a number followed, as in a_mask_2.
    """

    name: str
    folders: tuple[str, ...]
    tokens: tuple[str, ...]
    start: int
    end: int
    suffix: str
    numbered: bool

    @property
    def key(self) -> str:
        return "".join(self.tokens[self.start : self.end]).lstrip("-_. ").casefold()

    @property
    def tag(self) -> str:
        return "".join(self.tokens[: self.start] + self.tokens[self.end :]).casefold()

    @property
    def split(self) -> str | None:
        return split_in_path("/".join(self.folders))


def find_pairs(scan: Scan) -> list[tuple[File, File]]:
    """Each mask with its input, or with each of several that fit equally well."""
    stacks = any(map(is_npy, scan.root.files)) and are_labelled(scan)  # As x.npy and y.npy are.
    names = [name for name in scan.files if has_image_suffix(name) or (is_npy(name) and not stacks)]
    if names:  # A DICOM series has no suffix.
        names += [
            name
            for name in scan.files
            if stem_of(name) == name.rpartition("/")[2] and is_series(scan.root.absolute(name))
        ]
    files = _parsed(names)
    shapes = _shapes({file.folders for file in files})
    sets = _namesakes(files, shapes)
    views = defaultdict(list)
    for file in (file for namesakes in sets for file in namesakes):
        views[shapes[file.folders], file.tag, file.suffix.lower()].append(file)
    largest = sorted(views.values(), key=len, reverse=True)[:_MOST_VIEWS]
    named = any(is_named(view[0], _INPUT_WORDS) for view in largest)
    named &= any(is_named(view[0], MASK_WORDS) for view in largest)

    def holds_masks(view: list[File]) -> bool:
        if named and is_named(view[0], MASK_WORDS | _INPUT_WORDS) and not says_mask(view[0].tag):
            return is_named(view[0], MASK_WORDS)
        found = looks_like_mask([scan.root.absolute(file.name) for file in view])
        return (says_mask(view[0].tag) and (named or found is None)) or bool(found)

    masks = {file for view in largest if len(largest) > 1 and holds_masks(view) for file in view}
    return [
        (file, mask)
        for namesakes in sets
        for mask in namesakes
        if mask in masks
        for file in _nearest(mask, [one for one in namesakes if one not in masks])
    ]


def says_mask(text: str) -> bool:
    return not MASK_WORDS.isdisjoint(words_of(text))


def masks_among(files: list[str]) -> dict[str, str]:
    """Such as a_mask.png beside a.png, and all in masks/ beside images/. Each with its pattern."""
    stems = {file: file.rpartition(".")[0] for file in files}
    known, masks = {*stems.values()}, {}
    for file, stem in stems.items():
        if (ending := _MASK_ENDING.search(stem[-24:])) and stem.removesuffix(ending[0]) in known:
            masks[file] = "**/*" + re.sub(r"\d+", "{number}", ending[0]) + ".*"
    folders = {file.rpartition("/")[0].rpartition("/")[::2] for file in files}
    with_images = {above for above, name in folders if name.lower() in IMAGE_WORDS}
    of_masks = {
        f"{above}/{name}": f"**/{literal(name)}/"
        for above, name in folders
        if above in with_images and MASK_WORDS & {*words_of(name)}
    }
    return masks | {f: of_masks[home] for f in files if (home := f.rpartition("/")[0]) in of_masks}


def is_named(file: File, words: set[str]) -> bool:
    """Whether the last of its folders that is named for masks or inputs has these words."""
    for own in ({*words_of(name)} for name in reversed(file.folders)):
        if own - _NEUTRAL and own <= MASK_WORDS | _INPUT_WORDS | _NEUTRAL:
            return bool(own & words) and not (own & MASK_WORDS and words == _INPUT_WORDS)
    return False


def _parsed(names: Sequence[str]) -> list[File]:
    places = [name.rpartition("/")[::2] for name in names]
    stems = [stem_of(file) for _, file in places]
    known, endings = {*zip((home for home, _ in places), stems, strict=True)}, defaultdict(list)
    for (home, _), stem in zip(places, stems, strict=True):
        endings[home].append(stem[-4:] if _CHANNEL.fullmatch(stem) else None)
    # As nnU-Net numbers channels. In a folder of a_0000 to a_0009, the numbers are the examples'.
    channels = {
        home
        for home, found in endings.items()
        if None not in found and "0000" in found and len({*found}) <= max(1, len(found) / 2)
    }
    bare = [
        second[1]
        if (second := _SECOND_MASK.fullmatch(stem))
        and ((home, second[1]) in known or re.search(r"\d", second[1]))
        else stem
        for (home, _), stem in zip(places, stems, strict=True)
    ]
    cut = [tuple(_TOKEN.findall(stem)) for stem in bare]
    words = [[token.lstrip("-_. ").casefold() for token in tokens] for tokens in cut]
    counts, usual = Counter(word for own in words for word in own), math.sqrt(len(names))

    def is_affix(word: str) -> bool:
        return word in _AFFIXES or (counts[word] > usual and not word.isdecimal())

    files = []
    for name, (home, file), stem, short, tokens, own in zip(
        names, places, stems, bare, cut, words, strict=True
    ):
        start, end = 0, len(own) - (home in channels)
        if end > 1 and own[end - 2][-1:].isdecimal() and _MODALITY.fullmatch(own[end - 1]):
            end -= counts[own[end - 1]] > 1
        while end and is_affix(own[end - 1]):
            end -= 1
        while start < end and is_affix(own[start]):
            start += 1
        folders = tuple(home.split("/")) if home else ()
        files.append(File(name, folders, tokens, start, end, file[len(stem) :], short != stem))
    return files


def _shapes(homes: set[tuple[str, ...]]) -> dict[tuple[str, ...], tuple[str, ...]]:
    """Each path of folders, with * for those that are one of many, or differ only by numbers."""
    inner = defaultdict(set)
    for home in homes:
        for depth, name in enumerate(home):
            inner[home[:depth]].add(name)
    forms = {
        above: Counter(re.sub(r"\d+", "0", one) for one in names) for above, names in inner.items()
    }

    def shape(above: tuple[str, ...], name: str) -> str:
        alike = forms[above][re.sub(r"\d+", "0", name)] > 2 or len(inner[above]) > _MANY_FOLDERS
        return "*" if alike else name

    return {home: tuple(shape(home[:n], name) for n, name in enumerate(home)) for home in homes}


def _namesakes(
    files: Iterable[File], shapes: dict[tuple[str, ...], tuple[str, ...]]
) -> list[list[File]]:
    """The sets of files that may be of one example."""
    sets, found = defaultdict(list), []
    for file in files:
        sets[file.key].append(file)
    for namesakes in sets.values():
        parts = defaultdict(list)
        for file in namesakes:
            own = zip(file.folders, shapes[file.folders], strict=True)
            apart = len(namesakes) > _MANY_FOLDERS
            parts[frozenset(name for name, shape in own if apart and shape == "*")].append(file)
        found += [part for part in parts.values() if 1 < len(part) <= _MOST_NAMESAKES]
    return found


def _nearest(mask: File, files: list[File]) -> list[File]:
    def nearness(file: File) -> tuple[int, bool, int]:
        same_split = (file.split or "train") == (mask.split or "train")
        return len({*file.folders} & {*mask.folders}), same_split, sum(shared_tokens(file, mask))

    files = [one for one in files if None in (one.split, mask.split) or one.split == mask.split]
    best = max(map(nearness, files), default=None)
    return [file for file in files if nearness(file) == best]


def shared_tokens(one: File, other: File) -> tuple[int, int]:
    """How many both have alike just before their keys, and just after them."""

    def alike(ours: Sequence[str], theirs: Sequence[str]) -> int:
        pairs = [
            a.lstrip("-_. ").casefold() == b.lstrip("-_. ").casefold()
            for a, b in zip(ours, theirs, strict=False)
        ]
        return [*pairs, False].index(False)

    before = alike(one.tokens[: one.start][::-1], other.tokens[: other.start][::-1])
    return before, alike(one.tokens[one.end :], other.tokens[other.end :])
