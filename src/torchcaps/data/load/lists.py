"""Files that list examples by name, and so give them a split and perhaps a label."""

import json
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from torchcaps.data.columns.marks import names_subjects
from torchcaps.data.dataset import SPLITS
from torchcaps.data.file_names import SPLIT_WORDS, split_in_path, words_of
from torchcaps.data.formats.suffixes import stem_of
from torchcaps.data.formats.table import has_table_suffix, read_table
from torchcaps.data.formats.text import TextFile
from torchcaps.data.layouts.proposal import Scan
from torchcaps.data.messages import counted
from torchcaps.data.options import DataOptions
from torchcaps.data.patterns import Case
from torchcaps.errors import TorchcapsError, option, reporting, warn

UNLISTED = "the lists of the splits leave it out"
_NO_LISTS = (ValueError, TypeError, AttributeError, RecursionError)


class Entry(NamedTuple):
    """One line, with the examples that it names."""

    examples: list[int]
    split: str | None
    cells: list[str]
    group: str | None


def name_index(cases: Sequence[Case]) -> dict[str, list[int]]:
    """Each example by every ending of its path that is its own, with and without the suffix.

    A group, or the id of a folder, stands for all of its examples.
    """
    index, aliases = dict[str, list[int]](), defaultdict(list)
    for number, case in enumerate(cases):
        *folders, file = case.name.split("/")
        for start in range(len(folders) + 1):
            for key in {"/".join([*folders[start:], end]) for end in (file, stem_of(file))}:
                index[key] = [] if key in index else [number]
        for alias in {case.fields.get("group"), case.fields.get("id")} & {*folders}:
            aliases[str(alias)].append(number)
    return aliases | {key: found for key, found in index.items() if found}


def entries_of(
    root: Path, name: str, index: Mapping[str, list[int]], options: DataOptions
) -> Iterator[Entry]:
    """The split is that of a cell, or else of the list's path.

    A list named like train_test_split.txt has 1 for train and 0 for test. It may give numbers for
    the names, which images.txt beside it then explains.
    """
    path, words = root / name, {*words_of(stem_of(name))}
    both = {"train", "test"} <= words
    marks = SPLIT_WORDS | ({"1": "train", "0": "test"} if both else {})
    numbering = path.with_name("images.txt")
    rows = _rows(numbering, options)[1] if both and numbering.is_file() else ()
    known = {cells[0]: " ".join(cells[1:]) for cells in rows}
    own = (
        "train"
        if "trainval" in "".join(words_of(path.name))
        else split_in_path("/".join(name.split("/")[::-1]))
    )
    header, rows = _rows(path, options)
    subjects = [place for place, one in enumerate(header) if names_subjects(one) and one != "group"]
    for cells in rows:
        spellings = [known.get(cells[0], ""), " ".join(cells), " ".join(cells[:-1]), *cells]
        keys = (one.replace("\\", "/").removeprefix("./").lstrip("/") for one in spellings)
        examples = next(filter(None, map(index.get, keys)), [])
        marked = next(filter(None, (marks.get(cell.lower()) for cell in cells[1:])), None)
        group = next((cells[place] for place in subjects), None)
        yield Entry(examples, own if own and not both else marked, cells, group)


def read_lists(
    scan: Scan, patterns: Sequence[str], cases: Sequence[Case], first: Collection[int] = ()
) -> dict[int, Entry]:
    """The line of each example that is listed. The later split keeps one in two.

    Args:
        first: The examples that are meant where a name fits several.
    """
    if not (lists := scan.root.find(patterns)):
        raise TorchcapsError(f"{option('split_list')} matches no file below {scan.path}.")
    index, meant, listed = name_index(cases), sorted(first), dict[int, Entry]()
    index |= {
        key: [meant[n] for n in own] for key, own in name_index([cases[n] for n in meant]).items()
    }
    for name in lists:
        entries = list(entries_of(scan.root.path, name, index, scan.options))
        found = [one for one in entries if one.examples and (one.split or one.group)]
        if not found:
            raise TorchcapsError(
                f"{scan.path_of(name)} gives no example a split. Name it as train.txt or test.txt "
                "are named, with an example's path or name in each line."
            )
        if lost := len(entries) - len(found):
            warn(f"In {name}, {counted(lost, 'line')} of {len(entries):,} named no example.")
        for one in found:
            for number in one.examples:
                both = one, listed.get(number, one)
                listed[number] = max(both, key=lambda own: SPLITS.index(own.split or "train"))
    return listed


def _rows(path: Path, options: DataOptions) -> tuple[list[str], Iterator[list[str]]]:
    """With the names of the columns, if it is a table. JSON has a list of names for each split."""
    if path.suffix.lower() == ".json":
        with reporting(f"{path} must have a list of names for each split", of=_NO_LISTS):
            lists = json.loads("".join(TextFile(path, options.encoding, long_lines=True).lines()))
            splits = [key for key in lists if key.lower() in SPLIT_WORDS]
            return [], iter([[str(one), key] for key in splits for one in lists[key]])
    if has_table_suffix(path):
        table = read_table(path, DataOptions(encoding=options.encoding))
        return table.names, ([cell.strip() for cell in cells] for _, cells in table.at_hand)
    lines = filter(None, map(str.strip, TextFile(path, options.encoding).lines()))
    return [], (
        re.split(r"\s*[\t,;]\s*" if re.search("[\t,;]", one) else " +", one) for one in lines
    )
