"""Path patterns such as `{split}/{label}/*.png`, and the folder whose files they match."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache, cached_property
from pathlib import Path
from typing import NamedTuple

from torchcaps.data.file_names import entries, split_in_path
from torchcaps.data.formats.suffixes import stem_of
from torchcaps.data.labels import natural
from torchcaps.errors import TorchcapsError

FIELDS = ("id", "label", "split", "group", "channel")
_TOKEN = re.compile(r"(\{\{|\}\}|\{\w*\}|\*\*/?|\.\*$|\*)")
_WILDCARDS = {
    "{{": r"\{",
    "}}": r"\}",
    "{number}": r"\d+",
    "*": "[^/]*?",
    "**": ".*",
    "**/": "(?:.*/)?",
    ".*": r"(?:\.nii\.gz|(?<!\.nii)\.[^./]+)",
}
_MOST_WILDCARDS = 24


def literal(text: str) -> str:
    """As a part of a pattern."""
    return text.replace("{", "{{").replace("}", "}}")


@cache
def compiled(pattern: str) -> re.Pattern[str]:
    """From the left, each field takes as little as it can, but `{id}` as much.

    >>> compiled("{label}_*_{id}_{channel}.*").fullmatch("7_a_b_c_0.nii.gz").groupdict()
    {'label': '7', 'id': 'b_c', 'channel': '0'}
    """
    parts, seen = _TOKEN.split(_composed(pattern)), set()
    if sum(token.startswith("*") for token in parts[1::2]) > _MOST_WILDCARDS:
        raise TorchcapsError(f"The pattern {pattern!r} has over {_MOST_WILDCARDS} wildcards.")
    for place, token in enumerate(parts):
        name = token[1:-1]
        if not place % 2 or token in _WILDCARDS:
            parts[place] = _WILDCARDS[token] if place % 2 else re.escape(token)
        elif name not in FIELDS:
            known = ", ".join(f"{{{one}}}" for one in (*FIELDS, "number"))
            raise TorchcapsError(f"The pattern {pattern!r} has {token}. The fields are {known}.")
        else:
            first = f"(?P<{name}>[^/]+{'' if name == 'id' else '?'})"
            parts[place] = f"(?P={name})" if name in seen else first
            seen.add(name)
    return re.compile("".join(parts), re.IGNORECASE | re.DOTALL)


def fields_of(pattern: str, name: str) -> dict[str, str] | None:
    """None if the path does not match. `{split}` only matches what names a split, and gives it."""
    if not (match := compiled(pattern).fullmatch(_composed(name))):
        return None
    fields = match.groupdict()
    if "split" in fields:
        fields["split"] = split_in_path(fields["split"]) or ""
    return fields if all(fields.values()) else None


def has_field(patterns: Iterable[str], name: str) -> bool:
    return any(name in compiled(pattern).groupindex for pattern in patterns)


def _composed(name: str) -> str:
    """macOS decomposes the accents in names."""
    return name if name.isascii() else unicodedata.normalize("NFC", name)


class Folder:
    """A folder that is listed once, when it is first looked into.

    Attributes:
        place: Its path below the root, with a slash at the end. Files go by such paths.
        ignore: Patterns of the files and folders that are as if absent.
    """

    def __init__(
        self, path: Path, ignore: Sequence[str] = (), parent: "Folder | None" = None
    ) -> None:
        self.path, self.ignore, self.parent, self.name = path, ignore, parent, path.name
        self.place: str = f"{parent.place}{path.name}/" if parent else ""
        self._above: frozenset[str] = parent._above | {parent._real} if parent else frozenset()

    @cached_property
    def _real(self) -> str:
        return os.path.realpath(self.path)

    @cached_property
    def _entries(self) -> tuple[list[str], list[str]]:
        leads_back_up = self._real in self._above
        return ([], []) if leads_back_up else entries(self.path)

    @cached_property
    def files(self) -> list[str]:
        """Their names."""
        return [one for one in self._entries[0] if not is_ignored(self.place + one, self.ignore)]

    @cached_property
    def folders(self) -> list["Folder"]:
        found = (Folder(self.path / name, self.ignore, self) for name in self._entries[1])
        return [one for one in found if not is_ignored(one.place, self.ignore)]

    @cached_property
    def above(self) -> "Folder":
        """The folder that holds it, which for the root lies outside."""
        if self.parent:
            return self.parent
        folder = Folder(self.path.parent, self.ignore)
        folder.place = f"{self.place}../"
        return folder

    def walk(self) -> Iterator[str]:
        """The files at any depth, those of each folder before its folders."""
        yield from (self.place + name for name in self.files)
        for folder in self.folders:
            yield from folder.walk()

    def absolute(self, name: str) -> str:
        """Of a file below the root. Strings, as one folder may hold millions."""
        return os.path.normpath(os.path.join(self.path, name))  # noqa: PTH118

    def find(self, patterns: Iterable[str]) -> dict[str, tuple[str, dict[str, str]]]:
        """The files that match, in the order of `walk`, with their first pattern and its fields."""
        found: dict[str, tuple[str, dict[str, str]]] = {}
        for pattern in patterns:
            for name in self._reach(pattern.split("/")):
                if name not in found and (fields := fields_of(pattern, name)) is not None:
                    found[name] = pattern, fields
        return {name: found[name] for name in sorted(found, key=_walking_order)}

    def _reach(self, parts: list[str]) -> Iterator[str]:
        """Only the folders that could match are looked into."""
        first, *rest = parts
        if "**" in first:
            yield from self.walk()
        elif not rest:
            yield from (self.place + name for name in self.files)
        elif first == "..":
            yield from self.above._reach(rest)
        else:
            for folder in self.folders:
                if compiled(first).fullmatch(_composed(folder.name)):
                    yield from folder._reach(rest)


def folders_of(name: str) -> list[str]:
    """The place of each folder in a path, from the top."""
    return [name[: end + 1] for end, mark in enumerate(name) if mark == "/"]


def _walking_order(name: str) -> tuple[list[str], str]:
    *folders, file = name.split("/")
    return folders, file


def is_ignored(name: str, patterns: Sequence[str]) -> bool:
    """A folder's name ends in a slash. `test/*` is the files of test/, and not its folders."""
    folder = name.endswith("/")
    return any(
        fields_of(one.rstrip("/"), name.rstrip("/")) is not None
        for one in patterns
        if not (one.endswith("/*") or one == "*" if folder else one.endswith("/"))
    )


class Case(NamedTuple):
    """The files of one example.

    Attributes:
        name: Its file's, without what `{channel}` matched.
        files: By channel, or under "".
    """

    name: str
    fields: dict[str, str]
    files: dict[str, str]

    @property
    def id(self) -> str:
        return self.fields.get("id") or stem_of(self.name)

    def in_order(self, channels: Sequence[str]) -> list[str]:
        """Its file for each channel. Raises if it lacks one."""
        if missing := [one for one in channels or [""] if one not in self.files]:
            raise TorchcapsError(f"{self.name} has no file for the channel {missing[0]!r}.")
        return [self.files[one] for one in channels or [""]]


def as_cases(found: Mapping[str, tuple[str, dict[str, str]]]) -> list[Case]:
    """From what `Folder.find` gave. Files that differ only in `{channel}` are one case."""
    cases: dict[str, Case] = {}
    for file, (pattern, fields) in found.items():
        name = without_channel(pattern, file) if "channel" in fields else file
        cases.setdefault(name, Case(name, fields, {})).files[fields.get("channel", "")] = file
    return list(cases.values())


def without_channel(pattern: str, file: str) -> str:
    """Such as a/b.nii, for a/b_0000.nii and for a/b/t1.nii."""
    file = _composed(file)
    match = compiled(pattern).fullmatch(file)
    assert match is not None
    before, after = file[: match.start("channel")], file[match.end("channel") :]
    if pattern.count("{channel}") > 1:
        after = after.replace(match["channel"], "")
    if before[-1:] in ("", "/") and not after.startswith("."):
        return before + after.lstrip("/-_ ")
    return before.rstrip("/-_. ") + after


def channels_of(cases: Iterable[Case]) -> tuple[str, ...]:
    return tuple(sorted({one for case in cases for one in case.files if one}, key=natural))


def pair_up(
    cases: Sequence[Case], masks: Mapping[str, tuple[str, dict[str, str]]]
) -> list[list[str]]:
    """The masks of each case: those of its id, and of its other fields as far as both have them.

    Where cases still share all that, the names of their folders tell them apart.
    """
    shared = set(FIELDS) - {"id", "channel"}
    for fields in (*(case.fields for case in cases), *(one[1] for one in masks.values())):
        shared &= fields.keys()

    def key(name: str, fields: dict[str, str]) -> tuple[str, ...]:
        own = [fields.get("id") or stem_of(name), *(fields[one] for one in sorted(shared))]
        return tuple(one.casefold() for one in own)

    namesakes = defaultdict(list)
    for number, case in enumerate(cases):
        namesakes[key(case.name, case.fields)].append(
            ({*case.name.casefold().split("/")[:-1]}, number)
        )
    paired: list[list[str]] = [[] for _ in cases]
    for mask, (_, fields) in masks.items():
        folders = {*mask.casefold().split("/")[:-1]}
        near = [(len(folders & own), number) for own, number in namesakes[key(mask, fields)]]
        most = max(near, default=(0, 0))[0]
        nearest = [number for count, number in near if count == most]
        if len(nearest) > 1:
            first, second = (cases[number].name for number in nearest[:2])
            raise TorchcapsError(
                f"{mask} could be the mask of {first} or of {second}. Tell them apart in both "
                "patterns, by {split}, {group} or {channel}."
            )
        for number in nearest:
            paired[number].append(mask)
    return paired
