"""Naming each file that has no role in a reading."""

from dataclasses import replace

from torchcaps.data.dataset import Dataset
from torchcaps.data.file_kinds import example_test
from torchcaps.data.file_names import split_in_path
from torchcaps.data.layouts.proposal import Proposal, Scan
from torchcaps.data.load.decoding import NOTES
from torchcaps.data.messages import NOUNS, counted, some
from torchcaps.data.patterns import folders_of
from torchcaps.data.questions import Question
from torchcaps.errors import logger, warn


def with_unused_files(scan: Scan, proposal: Proposal, listed: Dataset) -> Dataset:
    """A folder stands for its files if none of them has a role."""
    used = _used(scan, proposal, listed)
    reasons = {**proposal.reasons, **listed.unused}
    busy = {
        folder
        for home in {name.rpartition("/")[0] for name in used}
        for folder in folders_of(f"{home}/")
    }
    left, unused, strays = [name for name in scan.files if name not in used], dict[str, str](), []
    for name in left:
        folders = folders_of(name)
        reason = next((reasons[one] for one in (name, *folders) if one in reasons), None)
        shown = next((one for one in folders if one not in busy), name)
        unused.setdefault(shown, reason or "no pattern or table names it")
        strays += [] if reason else [name]
    columns = listed.unused.keys() - left
    unused |= {name: reason for name, reason in listed.unused.items() if name in columns}
    unused |= dict.fromkeys(scan.options.ignore or (), "it is ignored, as asked")
    if unused:
        logger.info(f"Reading {scan.path}, and ignoring {some(list(unused), 10)}.")
    if listed.reading.form == "files":
        _warn_of_strays(scan, strays, listed)
    return replace(listed, unused=unused)


def _used(scan: Scan, proposal: Proposal, listed: Dataset) -> set[str]:
    reading = listed.reading
    if reading.form not in ("files", "tables"):
        return {*proposal.files}
    examples = [*listed.inputs, *(listed.masks or ())] if listed.lists_files else []
    paths = {path for one in examples for path in (one if isinstance(one, tuple) else [one])}
    used = {name for name in scan.files if scan.root.absolute(name) in paths}
    used |= {name for one in reading.tables for name in (one.path, one.labels) if name}
    used |= {"images.txt"} if "train_test" in "".join(reading.split_lists) else set()
    used |= {"mapping.txt"} if any(one.labels for one in reading.tables) else set()
    return used | {
        *scan.root.find([*reading.split_lists, *[NOTES, f"*/{NOTES}"] * bool(listed.masks)])
    }


def _warn_of_strays(scan: Scan, names: list[str], listed: Dataset) -> None:
    """Those that could be examples. Among texts and recordings, any file in a class might."""
    is_example = example_test([*map(scan.root.absolute, names)], listed.kind)
    if listed.kind in ("text", "signal"):
        homes = {name.rpartition("/")[0] for name in listed.names or ()}
        inside = {name for name in names if name.rpartition("/")[0] in homes}
        others = (name for name in names if "/" in name and is_example(scan.root.absolute(name)))
        strays, noun = sorted({*inside, *others}), "file"
        problem = f"other than {NOUNS[listed.kind]}s with a label"
    else:
        # A test split without masks is usual.
        names = [name for name in names if not (listed.masks and split_in_path(name) == "test")]
        strays, noun = (
            [name for name in names if is_example(scan.root.absolute(name))],
            NOUNS[listed.kind],
        )
        problem = (
            "that no pattern matches"
            if listed.reading.typed or listed.masks
            else "in no class's folder"
        )
    guessed = listed.masks and not (listed.reading.typed or scan.like)
    if guessed and 4 * len(strays) >= len(listed):
        raise Question(
            f"{scan.path} has {counted(len(listed), noun)} with masks, and {len(strays):,} more "
            f"that would be unused, such as {some(strays, 3)}. Say which is meant:",
            [listed.reading.options(), {"task": "classify"}],
        )
    if strays:
        warn(f"Ignoring {counted(len(strays), noun)} {problem}: {some(strays)}.")
