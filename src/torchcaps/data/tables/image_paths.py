"""Which column of a table lists image files, and where those files are."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Mapping, Sequence
from os.path import isfile  # Unlike Path.is_file, it never raises for too long a name.
from pathlib import Path
from typing import Any

from torchcaps.data.dataset import DataOptions
from torchcaps.data.file_kinds import has_input_suffix
from torchcaps.data.file_names import (
    LIST_FOLDERS,
    are_parts,
    folders_in,
    is_container,
    numbered,
    split_of,
)
from torchcaps.data.messages import quoted, some
from torchcaps.data.tables import words
from torchcaps.data.tables.columns import Columns
from torchcaps.errors import TorchcapsError, logger

_OMITTED_SUFFIXES = (
    ".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp", ".dcm", ".PNG", ".JPG", ".JPEG", ".npy",
    ".wav", ".nii.gz", ".nii",
)  # fmt: skip
_SAMPLE_ROWS = 20
_MAX_FOLDERS = 50


def path_column(
    columns: Columns, options: DataOptions, hint: Mapping[str, Any], *, expected: bool = False
) -> int | None:
    """The column of image files, unless the table is rather one of texts."""
    if hint.get("text_columns") and not hint.get("paths"):
        return None
    expected = expected or bool(hint.get("paths"))
    profiles, names = columns.profiles, columns.names

    def exists(column: int) -> bool:
        cells = columns.cells(column)
        return cells[0] in columns.table.images or bool(_best_folders(columns.table.path, cells))

    files = [column for column, one in profiles.items() if one.kind == "file"]
    prose = [column for column, one in profiles.items() if one.kind == "words" and one.words >= 3]
    if options.text_column:
        first, *more = columns.find(options.text_column, "text_column")
        listing = expected or first in files or (first not in prose and exists(first))
        return first if listing and not more else None
    hinted = columns.hinted(hint, "text_columns", quiet=True)
    if hinted and (columns.table.header or hinted[0] in files):
        return hinted[0]
    if not expected and any(words.name_key(names[column]) == "text" for column in profiles):
        return None
    if not files:
        if prose and not expected:
            return None
        # Names without their extension, or too few files to give the column its kind.
        named = [c for c in profiles if words.says(names[c], words.FILE | {"id"})]
        named += [] if columns.table.header else list(profiles)[:1]
        named += [c for c in profiles if any(map(has_input_suffix, _sample(columns.cells(c))))]
        return next(filter(exists, named), None)
    if prose and not expected:  # Reviews may name a photo each, which is not at hand.
        files = list(filter(exists, files))
    if len(files) > 1:
        files = list(filter(exists, files)) or files
        files = [c for c in files if not words.says(names[c], words.DERIVED_IMAGE)] or files
    if len(files) > 1:
        problem = f"has several columns that could be the images, {columns.describe(files)}"
        raise columns.ask(problem, "text_column")
    return files[0] if files else None


def _sample(cells: Sequence[str]) -> list[str]:
    filled = [cell.strip() for cell in cells if cell.strip()]
    return filled[:: len(filled) // _SAMPLE_ROWS + 1]


def image_folders(table: Path, cells: Sequence[str]) -> list[Path]:
    """What the paths start from: the table's folder or, if they are not there, one near it.

    It is one folder for all rows, or the numbered parts of one, lest a missing file be replaced by
    a namesake.
    """
    found = _best_folders(table, cells) or [[table.parent]]
    if len(found) > 1:
        found = [one for one in found if split_of(one[0]) == split_of(table)] or found
    if len(found) > 1:
        raise TorchcapsError(
            f"The files of {table} could be those in {some([quoted(f[0].name) for f in found])}. "
            "Write the folder into the table's paths."
        )
    if found[0] != [table.parent]:
        logger.info("The images of %s are in %s.", table.name, some(found[0]))
    return [folder.absolute() for folder in found[0]]


def _best_folders(table: Path, cells: Sequence[str]) -> list[list[Path]]:
    """Those in which most of the listed files exist, if any does. Parts of one go together."""
    sample = _sample(cells)

    def present(folder: Path) -> set[str]:
        return {cell for cell in sample if isfile(locate([folder], cell))}  # noqa: PTH113

    if present(table.parent):
        return [[table.parent]]
    homes = [table.parent]
    if table.absolute().parent.name.lower() in LIST_FOLDERS:
        homes.append(table.absolute().parent.parent)
    for home in homes:
        if home != table.parent and present(home):
            return [[home]]
        above = folders_in(home)[:_MAX_FOLDERS]
        for inner in (lambda folder: folder, _unwrapped):
            found = {folder: present(inner(folder)) for folder in above}
            groups = defaultdict(list)
            for folder in above:
                groups[numbered(folder.name).stem].append(folder)
            counts = {}
            for group in groups.values():
                listed = [cell for folder in group for cell in found[folder]]
                whole = are_parts([one.name for one in group]) and len(listed) == len({*listed})
                for parts in [group] if whole else [[folder] for folder in group]:
                    counts[*map(inner, parts)] = sum(len(found[folder]) for folder in parts)
            if most := max(counts.values(), default=0):
                return [list(parts) for parts in counts if counts[parts] == most]
    return []


def _unwrapped(folder: Path) -> Path:
    """Unpacking often gives train/train/, or images_001/images/."""
    inner = (one for one in folders_in(folder) if one.name == folder.name or is_container(one))
    return next(inner, folder)


def locate(folders: Sequence[Path], cell: str) -> str:
    """A cell's file, which may be written with Windows' backslashes or without its extension."""
    cell = cell.replace("\\", "/")
    spellings = [cell]
    if not cell.isascii():
        # macOS decomposes the accents in names, and an ASCII locale does not decode them at all.
        spellings += [unicodedata.normalize("NFC", cell), unicodedata.normalize("NFD", cell)]
        spellings += [os.fsdecode(one.encode(errors="replace")) for one in spellings]
    ends = ("",) if has_input_suffix(cell) else ("", *_OMITTED_SUFFIXES)
    paths = (str(folder / one) + end for one in spellings for end in ends for folder in folders)
    return next(filter(isfile, paths), str(folders[0] / cell))
