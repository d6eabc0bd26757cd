"""Inputs beside their masks, whatever the folders are called: the patterns that give the pairs."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import takewhile

from torchcaps.data.file_names import SPLIT_WORDS, split_in_path
from torchcaps.data.formats.suffixes import SCANS, has_image_suffix, is_npy
from torchcaps.data.layouts.pairs import File, find_pairs, masks_among, says_mask, shared_tokens
from torchcaps.data.layouts.proposal import Evidence, Proposal, Scan
from torchcaps.data.messages import some
from torchcaps.data.patterns import fields_of, literal
from torchcaps.data.reading import Reading

_SPLITS = "|".join(sorted(SPLIT_WORDS, key=len, reverse=True))
_SPLIT_WORD = re.compile(rf"(?i:(?<![^\W\d_])(?:{_SPLITS}))|(?<=[a-z])T[rs]$")
_NUMBERED = re.compile(r"\d\d|^[a-z]{1,9}[-_ ]?\d", re.IGNORECASE)
_MANY_FOLDERS = 6
_Pairs = Sequence[tuple[File, File]]


def propose(scan: Scan) -> Iterator[Proposal]:
    if not (pairs := find_pairs(scan)):
        return
    varying, evidence = _varying_folders(pairs), _evidence(scan, pairs)
    splits = any(file.split not in (None, "train") for file, _ in pairs)
    roles = {
        (one, other): _pattern(one, other, varying, splits)
        for pair in pairs
        for one, other in (pair, pair[::-1])
    }
    mask_ways = _ways([pair[::-1] for pair in pairs], roles)
    choices = [
        (inputs, list(masks))
        for masks in mask_ways
        for inputs in _input_ways(
            [(file, mask) for own in masks.values() for mask, file in own], roles
        )
    ]
    every = list(dict.fromkeys(pattern for masks in mask_ways for pattern in masks))
    if len(mask_ways) > 1 and all(inputs == choices[0][0] for inputs, _ in choices):
        choices.append((choices[0][0], every))
    files = {one.name for pair in pairs for one in pair}
    for inputs, masks in choices:
        # A rival mask in the inputs' folder must not pass for an input.
        rivals = [
            one.name
            for _, one in pairs
            if _matches(inputs, one.name) and not _matches(masks, one.name)
        ]
        reading = Reading(
            form="files",
            inputs=tuple(inputs),
            masks=tuple(masks),
            ignore=tuple(one for one in every if any(_matches([one], name) for name in rivals)),
            folders=scan.folders,
        )
        meaning = f"{some(inputs, 2)} with the masks {some(masks, 2)}"
        yield Proposal(reading, evidence, meaning, files, segments=True)


def _matches(patterns: Sequence[str], name: str) -> bool:
    return any(fields_of(one, name) is not None for one in patterns)


def _input_ways(pairs: _Pairs, roles: Mapping[tuple[File, File], str]) -> list[list[str]]:
    """Several inputs of one mask are channels if they are scans side by side, or numbered so."""
    ways = [list(one) for one in _ways(pairs, roles)]
    numbered = all(re.search(r"_000\d$", file.tag) for file, _ in pairs)
    if len(ways) == 1 and not numbered:
        return ways
    marked = any(says_mask("/".join(mask.folders)) or file.tag != mask.tag for file, mask in pairs)
    if not marked:  # Classes whose files are numbered alike, of which one is drawings.
        return []
    if not (channels := _as_channels(ways)):
        return ways
    scans = all(file.suffix.lower() in SCANS for file, _ in pairs)
    side_by_side = all("{channel}" in pattern.rpartition("/")[2] for pattern in channels)
    return [channels] if numbered or (scans and side_by_side) else [*ways, channels]


def _common_start(lists: Sequence[Sequence[str]]) -> list[str]:
    columns = zip(*lists, strict=False)
    return [own[0] for own in takewhile(lambda own: len({*own}) == 1, columns)]


def _shared(file: File, mask: File) -> list[str]:
    return [name for name in file.folders if name in mask.folders and not split_in_path(name)]


def _varying_folders(pairs: _Pairs) -> dict[str, str]:
    """The field for each folder that an input shares with its mask, and not with all others."""
    homes = {file.name: _shared(file, mask) for file, mask in pairs}
    counts = Counter(name for names in homes.values() for name in {*names})
    own = [[name for name in names if counts[name] < len(homes)] for names in homes.values()]
    fields = {name: "*" for names in own for name in names}
    if not any(file.key for file, _ in pairs):
        return fields | {names[-1]: "{id}" for names in own if names}
    examples = min(len({*side}) for side in zip(*pairs, strict=True))
    for names in zip(*own, strict=False):
        if len({*names}) < examples and _are_cases({*names}):
            return fields | dict.fromkeys(names, "{group}")
    return fields


def _are_cases(names: set[str]) -> bool:
    return len(names) >= _MANY_FOLDERS or (len(names) > 2 and all(map(_NUMBERED.search, names)))


def _evidence(scan: Scan, pairs: _Pairs) -> Evidence:
    """Less, if the pairs lie within folders that may be classes."""
    homes = defaultdict(set)
    for file, mask in pairs:
        common = _common_start([file.folders, mask.folders])
        homes[tuple(name for name in common if not split_in_path(name))].add(file.key)
    depth = len(_common_start(list(homes)))
    names = {name for home in homes for name in home[depth : depth + 1] or home[-1:]}
    pictures = [name for name in scan.files if has_image_suffix(name) or is_npy(name)]
    pictures = [name for name in pictures if split_in_path(name) != "test"]
    inside = sum(names <= {*name.split("/")} for name in pictures)
    alone = len(homes) == 1 and inside >= 0.9 * len(pictures)
    single = len(homes) > 2 and all(len(keys) == 1 for keys in homes.values())
    if alone or single or (len(names) > 2 and all(map(_NUMBERED.search, names))):
        return Evidence.PAIRING
    named = {mask.name for _, mask in pairs} <= masks_among(scan.files).keys()
    return Evidence.FAINT if named and len(names) < _MANY_FOLDERS else Evidence.PLAIN


def _pattern(file: File, other: File, varying: dict[str, str], splits: bool) -> str:
    """Without the suffix."""
    parts = [varying.get(name) or literal(name) for name in file.folders]
    place = next((n for n, name in enumerate(file.folders) if split_in_path(name)), None)
    if splits and place is not None:
        marked = _SPLIT_WORD.sub("{split}", parts[place], count=1)
        parts[place] = marked if "{split}" in marked else "{split}"
    before, after = shared_tokens(file, other)
    start, end = file.start - before, file.end + after
    tokens = [literal(token) for token in file.tokens]
    if file.key or "{id}" not in parts:
        mark = re.match(r"[-_. ]*", "".join(tokens[start:end]))
        tokens[start:end] = [(mark[0] if mark and start else "") + "{id}"]
    return "/".join([*parts, "".join(tokens)])


def _ways(pairs: _Pairs, roles: Mapping[tuple[File, File], str]) -> list[dict[str, _Pairs]]:
    """The sets of patterns that give the first of each pair, with their pairs.

    Patterns whose files go with the same partners are alternatives. Others complete each other.
    """
    by_role = defaultdict(list)
    for pair in pairs:
        by_role[roles[pair]].append(pair)
    found = {}
    for role, own in sorted(by_role.items()):
        suffix, *others = {file.suffix.lower() for file, _ in own}
        further = "*" if any(file.numbered for file, _ in own) else ""
        found[role + further + (".*" if others else suffix)] = own
    ways: list[dict[str, _Pairs]] = []
    for first in found:
        if not any(first in way for way in ways):
            way, taken = [], set[File]()
            for pattern in (first, *found):
                if taken.isdisjoint(partners := {partner for _, partner in found[pattern]}):
                    way.append(pattern)
                    taken |= partners
            ways.append({pattern: found[pattern] for pattern in sorted(way)})
    return ways


def _as_channels(ways: list[list[str]]) -> list[str]:
    """With `{channel}` where the alternatives differ, if that is in one place."""
    merged = []
    for patterns in zip(*ways, strict=False):
        if len(patterns) == 1:
            merged.append(patterns[0].replace("{id}_0000", "{id}_{channel}"))
            continue
        cut = [re.split(r"([-_./ ]|\{\w+\})", pattern) for pattern in patterns]
        start = _common_start(cut)
        end = _common_start([one[len(start) :][::-1] for one in cut])[::-1]
        middles = ["".join(one[len(start) : len(one) - len(end)]) for one in cut]
        if not all(re.fullmatch(r"[^/{}.]+", one) for one in middles):
            return []
        merged.append("".join([*start, "{channel}", *end]))
    return merged
