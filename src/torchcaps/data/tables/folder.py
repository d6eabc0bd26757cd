"""Which files of a folder are its training, validation and test tables."""

import re
from collections import Counter, defaultdict
from pathlib import Path
from typing import NamedTuple

from torchcaps.data.dataset import SPLITS
from torchcaps.data.file_names import (
    SPLIT_WORDS,
    are_parts,
    entries,
    files_in,
    folders_in,
    is_container,
    numbered,
    split_of,
    words_of,
)
from torchcaps.data.messages import some
from torchcaps.data.tables.table import has_table_suffix, is_table, suffix_of
from torchcaps.errors import TorchcapsError, logger, warn

_INPUT_WORDS = {"x", "text", "texts", "sentences", "inputs", "input", "features", "seq", "in"}
_INPUT_WORDS |= {"values"}
_LABEL_WORDS = {"y", "label", "labels", "target", "targets", "lbl"}
_LINE_SUFFIXES = {"", ".txt", ".train", ".dev", ".valid", ".test"}
_LINE_SUFFIXES |= {f".{word}" for word in _INPUT_WORDS | _LABEL_WORDS}
_MAX_LINE_FILES = 50  # More .txt files than this are documents.
_SUBMISSION = re.compile(r"sample[-_ ]?submission", re.IGNORECASE)  # Its labels are made up.
_SPARK_JOB = re.compile(r"(?<=^part-\d{5})-[0-9a-f]{8}-.*")
_PART_OF = re.compile(r"\d[-_ ]*of[-_ ]*(\d{1,9})")


class TableFile(NamedTuple):
    """A table of a split. With `labels`, line n of that file belongs to line n of this one."""

    split: str
    path: Path
    labels: Path | None = None


def holds_tables(folder: Path) -> bool:
    return folder.is_dir() and bool(_tables_in(folder) or _tables_below(folder))


def holds_split_tables(folder: Path) -> bool:
    if not folder.is_dir():
        return False
    here = _tables_in(folder)
    return any(map(split_of, here)) or any(here.values()) or bool(_tables_below(folder))


def table_files(path: Path) -> list[TableFile]:
    """The tables that a file or a folder stands for, in the order train, validation, test."""
    if not path.is_dir():
        is_lines = suffix_of(path) in _LINE_SUFFIXES
        labels = _label_files(_candidates(path.parent)).get(path) if is_lines else None
        return [TableFile("train", path, labels)]
    chosen = _choose(path)
    used = _paths(chosen)
    others = [file for file in files_in(path) if file not in used]
    ignored = f"; ignoring {some([file.name for file in others], 10)}" if others else ""
    shown = some([file.relative_to(path) for file in used], 10)
    logger.info("Reading %s from %s%s.", shown, path, ignored)
    stems = {_stem(file) for file in used}
    if parts := [
        f.name for f in others if _stem(f) not in stems and numbered(_stem(f)).stem in stems
    ]:
        warn(
            f"Ignoring {some(parts)}. If it is a further part, put the word part before its number."
        )
    totals = ((one.split, int(of[1])) for one in chosen if (of := _PART_OF.search(_stem(one.path))))
    for (split, total), count in Counter(totals).items():
        if count < total:
            warn(f"{path} has only {count} of the {total} parts of the {split} split.")
    return chosen


def labels_beside(table: Path) -> Path | None:
    """Such as train_labels.csv for train.csv, which may or may not have labels of its own."""
    stem = _stem(table)
    names = (f"{stem}{end}" for end in ("_labels", "_label", "_targets", "-labels", "labels"))
    files = {_stem(file): file for file in _candidates(table.parent) if has_table_suffix(file)}
    return next((files[name] for name in names if name in files), None)


def data_tables(folder: Path) -> list[Path]:
    """Those of `table_files`. Where it is unclear which they are, all files that might be."""
    try:
        return _paths(_choose(folder))
    except TorchcapsError:
        return files_in(folder)


def _paths(chosen: list[TableFile]) -> list[Path]:
    return [file for one in chosen for file in (one.path, one.labels) if file]


def _choose(folder: Path) -> list[TableFile]:
    if below := _tables_below(folder):
        return [
            one._replace(split=split_of(inner) or one.split)
            for inner in below
            for one in _choose(inner)
        ]
    tables = _tables_in(folder)
    # Beside other tables, a .json file holds notes on the data, and a Parquet file is a copy.
    kept = [path for path in tables if path.suffix != ".json" or split_of(path)] or list(tables)
    stems = {_stem(path) for path in kept if path.suffix != ".parquet"}
    kept = [path for path in kept if path.suffix != ".parquet" or _stem(path) not in stems]
    splits = {path: split_of(path) for path in kept}
    if {*splits.values()} <= {"test", None}:
        splits |= {path: "train" for path in kept if "trainval" in "".join(words_of(path.name))}
    chosen = []
    for split in SPLITS:
        named = [path for path in kept if splits[path] == split]
        exact = [path for path in named if path.name.lower().partition(".")[0] in SPLIT_WORDS]
        files = named if are_parts([*map(_stem, named)]) else exact or named
        chosen += _in_order(folder, files, split, f"several tables for the {split} split")
    chosen = chosen or _in_order(folder, kept, "train", "several tables, and none is named train")
    return [one._replace(labels=tables[one.path]) for one in chosen]


def _in_order(folder: Path, files: list[Path], split: str, problem: str) -> list[TableFile]:
    """One table, or the numbered parts of one."""
    if len(files) > 1 and not are_parts([*map(_stem, files)]):
        raise TorchcapsError(
            f"{folder} has {problem}: {some([path.name for path in files], 10)}. Give one of them "
            "as DATA, or keep one each for train, dev and test."
        )
    files = sorted(files, key=lambda file: numbered(_stem(file)).number or 0)
    return [TableFile(split, file) for file in files]


def _stem(path: Path) -> str:
    return _SPARK_JOB.sub("", path.name.lower().removesuffix(".gz").removesuffix(suffix_of(path)))


def _candidates(folder: Path) -> list[Path]:
    """The files that may be tables, by their names."""
    names = [name for name in entries(folder)[0] if not name.endswith((".png", ".jpg"))]
    files = [folder / name for name in names if not _SUBMISSION.search(name)]
    lines = [file for file in files if suffix_of(file) in _LINE_SUFFIXES | {".ft", ".lst"}]
    if len(lines) > _MAX_LINE_FILES:
        lines = [file for file in lines if split_of(file) or _LABEL_WORDS & {*words_of(file.name)}]
    return sorted([*filter(has_table_suffix, files), *lines[:_MAX_LINE_FILES]])


def _tables_in(folder: Path) -> dict[Path, Path | None]:
    """Each with the file of its labels, if it has one."""
    files = _candidates(folder)
    pairs = _label_files(files)
    alone = (file for file in files if file not in pairs and file not in pairs.values())
    return {**dict.fromkeys(filter(is_table, alone)), **pairs}


def _tables_below(folder: Path) -> list[Path]:
    """The folders that hold the tables, if this one does not: those of splits, or a wrapper."""
    if any(path.suffix != ".json" or split_of(path) for path in _tables_in(folder)):
        return []
    inner = folders_in(folder)
    splits = sorted(filter(split_of, inner), key=lambda one: SPLITS.index(split_of(one) or ""))
    # A split with folders of classes takes its labels from those.
    splits = [one for one in splits if all(map(is_container, folders_in(one))) and _tables_in(one)]
    if splits and (split_of(splits[0]) == "train" or len(splits) == len(inner)):
        return splits
    wrappers = (one for one in inner if is_container(one) or one.name == "meta" or not inner[1:])
    return [one for one in wrappers if any(map(split_of, _tables_in(one)))][:1]


def _label_files(files: list[Path]) -> dict[Path, Path]:
    """For each file of inputs, the one of labels whose name differs only by saying so."""
    groups = defaultdict(list)
    for file in files:
        name = _stem(file) if has_table_suffix(file) or suffix_of(file) == ".txt" else file.name
        words = words_of(name)
        rest = tuple(word for word in words if word not in {*_INPUT_WORDS, *_LABEL_WORDS, "data"})
        role = "labels" if _LABEL_WORDS & {*words} else "inputs" if _INPUT_WORDS & {*words} else ""
        groups[rest, numbered(name).number, has_table_suffix(file)].append((role, file))
    pairs = {}
    for group in groups.values():
        labels = [file for role, file in group if role == "labels"]
        if len(labels) != 1:
            continue
        inputs = [file for role, file in group if role == "inputs"]
        inputs = inputs or [
            file for role, file in group if not (role or is_table(file, marks=False))
        ]
        if len(inputs) == 1:
            pairs[inputs[0]] = labels[0]
    return pairs
