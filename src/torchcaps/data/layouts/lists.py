"""Which files beside the examples list their splits."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress

from torchcaps.data.dataset import SPLITS
from torchcaps.data.file_names import SPLIT_WORDS, split_in_path, split_of, words_of
from torchcaps.data.formats.suffixes import stem_of
from torchcaps.data.layouts.proposal import Scan
from torchcaps.data.load.lists import Entry, entries_of, name_index
from torchcaps.data.messages import some
from torchcaps.data.patterns import Case, Folder, literal
from torchcaps.data.questions import Question
from torchcaps.errors import TorchcapsError, logger, option, warn

_SUFFIXES = (".txt", ".lst", ".list", ".csv", ".tsv", ".json")
_LIST_WORDS = {*SPLIT_WORDS, "trainval", "split", "splits", "partition", "metadata"}
_MOST_LISTS, _MOST_TABLES = 400, 8


def split_lists(scan: Scan, examples: Sequence[Case], tables: Sequence[str]) -> tuple[str, ...]:
    """Those of the one folder whose lists fit the examples best."""
    own = {*(one.name for one in examples), *tables}
    names = [name for name in scan.files if name.lower().endswith(_SUFFIXES) and name not in own]
    notes = [name for name in names if name.endswith((".csv", ".tsv")) and not split_in_path(name)]
    names = [name for name in names if _LIST_WORDS & {*words_of(stem_of(name))}][:_MOST_LISTS]
    names = list(dict.fromkeys(names + notes * (len(notes) <= _MOST_TABLES)))
    if not names:
        return ()
    index = name_index(examples)
    folders: dict[str, dict[str, list[Entry]]] = defaultdict(dict)
    for name in names:
        entries = _entries(scan, name, index)
        named = [one for one in entries if one.examples and (one.split or one.group)]
        if 2 * len(named) > len(entries):
            folders[name.rpartition("/")[0]][name] = entries

    def fit(lists: dict[str, list[Entry]]) -> float:
        entries = [one for found in lists.values() for one in found]
        named = sum(bool(one.examples) for one in entries) / len(entries)
        covered = len({n for one in entries for n in one.examples}) / len(examples)
        return named + covered + 2 * any(one.split for one in entries)

    lists = max(folders.values(), key=fit, default={})
    splits = {name: {one.split for one in entries} for name, entries in lists.items()}
    chosen = {}
    for split in SPLITS:
        found = [name for name in lists if split in splits[name]]
        plain = [name for name in found if stem_of(name).lower() in SPLIT_WORDS]
        chosen[split] = (
            plain or [one for one in found if "trainval" not in "".join(words_of(one))] or found
        )
    if not (chosen["validation"] or chosen["test"]):
        for name, entries in lists.items() if not tables else ():
            groups = {n: one.group for one in entries for n in one.examples if one.group}
            if len(groups) == len(examples) > len({*groups.values()}) > 2:
                logger.info("The groups are from %s.", name)
                return (literal(name),)
        if held_out := [
            one
            for one in names
            if {"test", "val"} & {*words_of(stem_of(one))} and one.endswith(".txt")
        ]:
            warn(f"Ignoring the splits in {some(held_out)}, whose lines name no example.")
        return ()
    if len(most := max(chosen.values(), key=len)) > 1:
        sets = (
            [found[n % len(found)] for found in chosen.values() if found] for n in range(len(most))
        )
        raise Question(
            f"{scan.path} has several lists for one split: {some(most)}. Name one for each split "
            f"with {option('split_list')}.",
            [{"split_list": "none"}, *({"split_list": [*map(literal, one)]} for one in sets)],
        )
    taken = list(dict.fromkeys(name for found in chosen.values() for name in found))
    logger.info(f"The splits are from {some(taken)}; {option('split_list', 'none')} ignores that.")
    return tuple(map(literal, taken))


def labelling_list(
    scan: Scan, folder: Folder, split: str, files: Sequence[str], labels: Sequence[str]
) -> str | None:
    """The file in or beside a split's folder that gives each of its `files` one of the `labels`."""
    beside = [folder.above.place + name for name in folder.above.files if split_of(name) == split]
    index, known = name_index([Case(name, {}, {}) for name in files]), {*labels}
    for name in [*(folder.place + name for name in folder.files), *beside]:
        entries = (
            _entries(scan, name, index)
            if name.lower().endswith(_SUFFIXES) and name not in index
            else []
        )
        if entries and all(one.examples and known & {*one.cells} for one in entries):
            return name
    return None


def _entries(scan: Scan, name: str, index: dict[str, list[int]]) -> list[Entry]:
    with suppress(TorchcapsError):  # Notes, perhaps.
        return list(entries_of(scan.root.path, name, index, scan.options))
    return []
