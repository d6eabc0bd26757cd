"""Folders of .txt files, one for each class, with or without train, dev and test above them."""

from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from torchcaps.data.dataset import DataOptions, Dataset
from torchcaps.data.labels import encode_labels, label_key
from torchcaps.data.messages import counted, logger, some, warn
from torchcaps.data.tables.decoding import TextFile, report_encoding
from torchcaps.data.tables.folder import SPLIT_WORDS, holds_tables, visible
from torchcaps.errors import TorchcapsError


def holds_documents(path: Path) -> bool:
    """Whether most files in the folders of classes are .txt files."""
    if not path.is_dir():
        return False
    files = {folder: list(_files(folder)) for _, folder in _class_folders(path)}
    documents = [sum(map(_is_document, found)) for found in files.values()]
    # One folder of notes beside a table is no class.
    enough = 2 if holds_tables(path) else 1
    return sum(map(bool, documents)) >= enough and 2 * sum(documents) > sum(
        map(len, files.values())
    )


def read_documents(path: Path, options: DataOptions, hint: Mapping[str, Any]) -> Dataset:
    """Each file is one text, and its folder's name the label."""
    texts: list[str] = []
    names, examples = [], []
    members: dict[str, list[int]] = {}
    encodings: dict[str, str] = {}
    for split, folder in _class_folders(path):
        documents = list(filter(_is_document, _files(folder)))
        if not documents or not label_key(folder.name):
            warn(f"Ignoring {folder}, which is no named folder of .txt files.")
            continue
        for document in documents:
            file = TextFile(document, options.encoding, hint.get("encodings"))
            if not options.encoding and file.encoding != "utf-8":
                encodings[file.checksum] = file.encoding
            members.setdefault(split, []).append(len(texts))
            texts.append(file.document())
            names.append(document.relative_to(path).as_posix())
            examples.append([folder.name])
    if not texts:
        raise TorchcapsError(f"{path} has no .txt files in folders named after their classes.")
    for encoding, count in Counter(encodings.values()).items():
        report_encoding(counted(count, "file"), encoding)
    everything = {file.relative_to(path).as_posix() for file in _files(path)}
    if ignored := sorted(everything.difference(names)):
        warn(
            f"Ignoring {counted(len(ignored), 'file')} other than .txt files in a class's folder: "
            f"{some(ignored)}."
        )

    several = bool(hint.get("multi_label"))
    labels, targets = encode_labels(examples, several=several, source=path.resolve().name)
    splits = {split: np.array(indices, dtype=np.int64) for split, indices in members.items()}
    logger.info(
        "Read %s with %s, the names of their folders.",
        counted(len(texts), "text"),
        counted(len(labels), "label"),
    )
    return Dataset(
        kind="text",
        source=str(path.resolve()),
        inputs=texts,
        targets=targets,
        labels=labels,
        splits=splits,
        names=names,
        reading={"encodings": encodings},
    )


def _class_folders(path: Path) -> list[tuple[str, Path]]:
    """With their splits. A folder named train is a class if it has no folders, as bus may."""
    by_split: list[tuple[str, Path]] = [
        (split, folder)
        for split in ("train", "validation", "test")
        for above in _folders(path)
        if SPLIT_WORDS.get(above.name.lower()) == split
        for folder in _folders(above)
    ]
    return by_split or [("train", folder) for folder in _folders(path)]


def _folders(path: Path) -> list[Path]:
    return [entry for entry in visible(path) if entry.is_dir()]


def _files(folder: Path, above: frozenset[Path] = frozenset()) -> Iterator[Path]:
    if (real := folder.resolve()) in above:  # A link that leads back up.
        return
    for entry in visible(folder):
        if entry.is_dir():
            yield from _files(entry, above | {real})
        elif entry.is_file():
            yield entry


def _is_document(path: Path) -> bool:
    return path.name.lower().endswith((".txt", ".txt.gz"))
