"""Which files of a folder are its training, validation and test tables."""

import re
from collections import Counter, defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Any

from torchcaps.data.dataset import SPLITS
from torchcaps.data.file_names import (
    SPLIT_WORDS,
    are_parts,
    is_container,
    numbered,
    split_in_path,
    split_of,
    words_of,
)
from torchcaps.data.formats.table import has_table_suffix, is_table, suffix_of
from torchcaps.data.messages import some
from torchcaps.data.patterns import Folder, literal
from torchcaps.data.questions import Question
from torchcaps.data.reading import TableFile
from torchcaps.errors import option, warn

_INPUT_WORDS = {"x", "text", "texts", "sentences", "inputs", "input", "features", "seq", "in"}
_INPUT_WORDS |= {"values"}
_LABEL_WORDS = {"y", "label", "labels", "target", "targets", "lbl"}
_LINE_SUFFIXES = {"", ".txt", ".train", ".dev", ".valid", ".test"}
_LINE_SUFFIXES |= {f".{word}" for word in _INPUT_WORDS | _LABEL_WORDS}
_MAX_LINE_FILES = 50  # More .txt files than this are documents.
_SUBMISSION = re.compile(r"sample[-_ ]?submission", re.IGNORECASE)  # Its labels are made up.
_SPARK_JOB = re.compile(r"(?<=^part-\d{5})-[0-9a-f]{8}-.*")
_PART_OF = re.compile(r"\d[-_ ]*of[-_ ]*(\d{1,9})")


def table_at(folder: Folder, name: str, split: Any = None) -> TableFile:
    """With the file that has a label for each of its lines, if there is one."""
    labels = _label_files(_candidates(folder)).get(folder.path / name)
    split = split or split_in_path(f"{name}/{folder.place}") or "train"
    return TableFile(split, folder.place + name, folder.place + labels.name if labels else None)


def has_lines(path: Path) -> bool:
    return suffix_of(path) in _LINE_SUFFIXES


def labels_beside(folder: Folder, name: str) -> str | None:
    """Such as train_labels.csv for train.csv, which may or may not have labels of its own."""
    stem = _stem(Path(name))
    names = (f"{stem}{end}" for end in ("_labels", "_label", "_targets", "-labels", "labels"))
    files = {_stem(file): file for file in _candidates(folder) if has_table_suffix(file)}
    return next((folder.place + files[name].name for name in names if name in files), None)


def tables_of(folder: Folder) -> list[TableFile]:
    """Those that a folder stands for, in the order train, validation, test."""
    if below := _tables_below(folder):
        return [
            replace(one, split=split_of(inner.name) or one.split)  # type: ignore[arg-type]
            for inner in below
            for one in tables_of(inner)
        ]
    tables = tables_in(folder)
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
    return chosen or _in_order(folder, kept, "train", "several tables, and none is named train")


def _in_order(folder: Folder, files: list[Path], split: str, problem: str) -> list[TableFile]:
    """One table, or the numbered parts of one."""
    if len(files) > 1 and not are_parts([*map(_stem, files)]):
        raise Question(
            f"{folder.path} has {problem}: {some([path.name for path in files], 10)}. Give one of "
            f"them as DATA, or name one for each split with {option('data_table')}.",
            [{"data_table": literal(folder.place + path.name)} for path in files],
        )
    files = sorted(files, key=lambda file: numbered(_stem(file)).number or 0)
    return [table_at(folder, file.name, split) for file in files]


def warn_of_parts(root: Folder, chosen: list[TableFile]) -> None:
    """Of those that seem to be left out or missing."""
    stems = {_stem(Path(one.path)) for one in chosen}
    others = {name: _stem(Path(name)) for name in root.files}
    if parts := [
        name for name, stem in others.items() if stem not in stems and numbered(stem).stem in stems
    ]:
        warn(
            f"Ignoring {some(parts)}. If it is a further part, put the word part before its number."
        )
    totals = (
        (one.split, int(of[1])) for one in chosen if (of := _PART_OF.search(_stem(Path(one.path))))
    )
    for (split, total), count in Counter(totals).items():
        if count < total:
            warn(f"{root.path} has only {count} of the {total} parts of the {split} split.")


def _stem(path: Path) -> str:
    return _SPARK_JOB.sub("", path.name.lower().removesuffix(".gz").removesuffix(suffix_of(path)))


def _candidates(folder: Folder) -> list[Path]:
    """The files that may be tables, by their names."""
    names = [name for name in folder.files if not name.endswith((".png", ".jpg"))]
    files = [folder.path / name for name in names if not _SUBMISSION.search(name)]
    lines = [file for file in files if suffix_of(file) in _LINE_SUFFIXES | {".ft", ".lst"}]
    if len(lines) > _MAX_LINE_FILES:
        lines = [file for file in lines if split_of(file) or _LABEL_WORDS & {*words_of(file.name)}]
    return sorted([*filter(has_table_suffix, files), *lines[:_MAX_LINE_FILES]])


def tables_in(folder: Folder) -> dict[Path, Path | None]:
    """Each with the file of its labels, if it has one."""
    files = _candidates(folder)
    pairs = _label_files(files)
    alone = (file for file in files if file not in pairs and file not in pairs.values())
    return {**dict.fromkeys(filter(is_table, alone)), **pairs}


def _tables_below(folder: Folder) -> list[Folder]:
    """The folders that hold the tables, if this one does not: those of splits, or a wrapper."""
    if any(path.suffix != ".json" or split_of(path) for path in tables_in(folder)):
        return []
    inner = folder.folders
    # A split with folders of classes takes its labels from those.
    plain = [one for one in inner if all(is_container(below.name) for below in one.folders)]
    splits = [
        one for split in SPLITS for one in plain if split_of(one.name) == split and tables_in(one)
    ]
    if splits and (split_of(splits[0].name) == "train" or len(splits) == len(inner)):
        return splits
    wrappers = (
        one for one in inner if is_container(one.name) or one.name == "meta" or not inner[1:]
    )
    return [one for one in wrappers if any(map(split_of, tables_in(one)))][:1]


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
