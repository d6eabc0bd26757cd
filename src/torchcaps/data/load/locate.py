"""From a cell of a table to the files that it names."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from itertools import chain
from os.path import isfile  # Unlike Path.is_file, it never raises for too long a name.
from pathlib import Path

from torchcaps.data.file_names import split_in_path
from torchcaps.data.formats.sound import SOUNDS
from torchcaps.data.formats.suffixes import SCANS, has_input_suffix, stem_of
from torchcaps.data.patterns import Case, Folder, as_cases, channels_of, compiled, has_field

OMITTED_SUFFIXES = (
    ".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp", ".dcm", ".PNG", ".JPG", ".JPEG", ".npy",
    *SOUNDS, *SCANS[::-1],
)  # fmt: skip


def cell_key(name: str) -> str:
    """A spreadsheet drops the zeros before a number."""
    return name.lstrip("0") if name.isdecimal() else unicodedata.normalize("NFC", name)


class Locator:
    """Finds a table's files by patterns in which `{id}` stands for the cell.

    Without patterns, paths start at the table's folder. Where some patterns lie in that folder or
    are of the table's split, only those count, since the other splits may have namesakes.
    """

    def __init__(self, root: Folder, table: Path, patterns: Sequence[str] = ()) -> None:
        home = table.absolute().parent
        place = (
            home.resolve().relative_to(root.path).as_posix()
            if root.path in home.resolve().parents
            else ""
        )
        split = split_in_path(f"{table.name}/{place}")
        own = [one for one in patterns if place and one.startswith(f"{place}/")]
        alike = [one for one in patterns if split and split_in_path(one) == split]
        self.root, self.patterns, self.split = root, own or alike or patterns, split
        starts = [one.removesuffix("{id}") for one in self.patterns if one.endswith("{id}")]
        plain = [one for one in starts if "*" not in one and not compiled(one).groupindex]
        folders = [root.absolute(one.replace("{{", "{").replace("}}", "}")) for one in plain]
        self._home = home.resolve().name
        self._folders = folders if patterns else [str(home)]

    @cached_property
    def _cases(self) -> dict[str, list[Case]]:
        cases = as_cases(self.root.find(self.patterns))
        cases = [one for one in cases if one.fields.get("split", self.split) == self.split] or cases
        found, media = defaultdict(list), any(has_input_suffix(case.name) for case in cases)
        for case in cases:
            if has_input_suffix(case.name) or not media:
                for key in {case.id, stem_of(case.id) if has_input_suffix(case.id) else case.id}:
                    found[cell_key(key)].append(case)
        return found

    @cached_property
    def channels(self) -> tuple[str, ...]:
        named = has_field(self.patterns, "channel")
        return channels_of(chain(*self._cases.values())) if named else ()

    def __call__(self, cell: str) -> list[str]:
        """The files of the cell's first example."""
        return self.cases(cell)[0]

    def cases(self, cell: str) -> list[list[str]]:
        """For each example of a cell its files: the channels, or those between bars.

        They may not exist.
        """
        cell = cell.strip().replace("\\", "/")
        if found := self._file(cell):
            return [[found]]
        # A path may start above the table's folder, or on another machine.
        _, above, below = f"/{cell}".partition(f"/{self._home}/")
        if above and "|" not in cell and (found := self._file(below)):
            return [[found]]
        if "|" in cell:
            return [[file for part in cell.split("|") for file in self(part)]]
        keys = [cell, stem_of(cell)] if "/" not in cell else []
        cases = next((self._cases[key] for key in map(cell_key, keys) if key in self._cases), [])
        files = [[*map(self.root.absolute, case.in_order(self.channels))] for case in cases]
        return files or [[str(Path(next(iter(self._folders), self.root.path), cell))]]

    def _file(self, cell: str) -> str | None:
        """It may be written without its extension."""
        spellings = [cell]
        if not cell.isascii():
            # macOS decomposes the accents in names, and an ASCII locale does not decode them.
            spellings += [unicodedata.normalize("NFC", cell), unicodedata.normalize("NFD", cell)]
            spellings += [os.fsdecode(one.encode(errors="replace")) for one in spellings]
        ends = ("",) if has_input_suffix(cell) else ("", *OMITTED_SUFFIXES)
        paths = (
            f"{Path(one, name)}{end}" for name in spellings for end in ends for one in self._folders
        )
        return next(filter(isfile, paths), None)
