"""Which files of a folder are its training, validation and test tables."""

import re
from pathlib import Path

from torchcaps.data.messages import logger, some
from torchcaps.data.tables.table import is_table
from torchcaps.errors import TorchcapsError

SPLIT_WORDS = {
    **dict.fromkeys(("train", "training", "训练", "训练集"), "train"),
    **dict.fromkeys(("dev", "val", "valid", "validation", "验证", "验证集"), "validation"),
    **dict.fromkeys(("test", "testing", "测试", "测试集"), "test"),
}


def visible(folder: Path) -> list[Path]:
    """A folder's entries in order, without those that systems and Office leave there."""
    hidden = (".", "~$", "__MACOSX", "Thumbs.db", "desktop.ini")
    return sorted(path for path in folder.iterdir() if not path.name.startswith(hidden))


def holds_tables(folder: Path) -> bool:
    return folder.is_dir() and any(map(is_table, visible(folder)))


def holds_split_tables(folder: Path) -> bool:
    return folder.is_dir() and any(split_of(path) and is_table(path) for path in visible(folder))


def split_files(folder: Path) -> dict[str, Path]:
    """The table of each split, in the order train, validation, test."""
    chosen = _choose(folder)
    others = (path for path in visible(folder) if path.is_file() and path not in chosen.values())
    ignored = [path.name for path in others]
    logger.info(
        "Reading %s from %s%s.",
        ", ".join(path.name for path in chosen.values()),
        folder,
        f"; ignoring {some(ignored, 10)}" if ignored else "",
    )
    return chosen


def data_tables(folder: Path) -> list[Path]:
    """Those of `split_files`. Where it is unclear which they are, all files that might be."""
    try:
        return list(_choose(folder).values())
    except TorchcapsError:
        return visible(folder)


def _choose(folder: Path) -> dict[str, Path]:
    tables = [path for path in visible(folder) if path.is_file() and is_table(path)]
    # Beside a table that is not JSON, a .json file holds notes on the data.
    tables = [path for path in tables if path.suffix != ".json" or split_of(path)] or tables
    chosen = {}
    for split in ("train", "validation", "test"):
        named = [path for path in tables if split_of(path) == split]
        exact = [path for path in named if path.name.lower().partition(".")[0] in SPLIT_WORDS]
        if len(exact or named) > 1:
            raise _unclear(folder, exact or named, f"several tables for the {split} split")
        if named:
            chosen[split] = (exact or named)[0]
    if not chosen:
        if len(tables) != 1:
            raise _unclear(folder, tables, "several tables, and none is named train")
        chosen["train"] = tables[0]
    return chosen


def split_of(path: Path) -> str | None:
    """The split that a word in the name of a file or folder stands for."""
    words = re.findall(r"[^\W\d_]+", path.name.lower())
    splits = {SPLIT_WORDS[word] for word in words if word in SPLIT_WORDS}
    return splits.pop() if len(splits) == 1 else None


def _unclear(folder: Path, tables: list[Path], problem: str) -> TorchcapsError:
    return TorchcapsError(
        f"{folder} has {problem}: {some([path.name for path in tables], 10)}. Give one of them "
        "as DATA, or keep one each for train, dev and test."
    )
