"""Which examples must share a split, as those of one patient."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from torchcaps.data.dataset import Dataset
from torchcaps.data.formats.words import name_key
from torchcaps.data.labels import label_key
from torchcaps.data.messages import counted
from torchcaps.data.options import DataOptions
from torchcaps.errors import TorchcapsError, logger, option, warn


def with_default_group(dataset: Dataset, options: DataOptions) -> Dataset:
    """Drop the reading's group if that would leave nothing to train on, and else announce it."""
    if not (column := dataset.reading.group) or options.group_column or options.group_pattern:
        return dataset
    cells, train = np.array(dataset.columns[column]), np.zeros(len(dataset), bool)
    train[dataset.splits.get("train", [])] = True
    if train.any() and np.isin(cells[train], cells[~train]).all():
        warn(
            f"Every {column!r} of the training split is in the data's other splits too, so their "
            "figures say nothing about new ones."
        )
        return replace(dataset, reading=replace(dataset.reading, group=None))
    logger.info(
        f"Keeping each of the {len({*cells}):,} values of {column!r} in one split; "
        f"{option('group_column', 'none')} does not."
    )
    return dataset


def group_numbers(dataset: Dataset, options: DataOptions) -> np.ndarray | None:
    """A group number per example."""
    if (keys := group_names(dataset, options)) is None:
        return dataset.groups
    numbers: dict[str, int] = {}
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys])


def group_names(dataset: Dataset, options: DataOptions) -> list[str] | None:
    """By the options, or else by the reading. With a column, the pattern applies to that column."""
    column, pattern = options.group_column, options.group_pattern
    if column == "none" and column not in dataset.columns:
        column = None
    elif column is None and pattern is None:
        column = dataset.reading.group
    if column is None and pattern is None:
        return None
    keys = dataset.names if column is None else _group_cells(dataset, column)
    if keys is None:
        raise TorchcapsError(
            f"{option('group_pattern')} needs names, and the examples of {dataset.source} have "
            f"only positions. Use {option('group_column')}: a column is a further array with one "
            "value per image, or for idx data a file such as train-writer-idx1-int."
        )
    if pattern is not None:
        return [_group_key(pattern, key) for key in keys]
    # One file may have 7 where another has 7.0. Merging too much could leak nothing.
    spellings = {key: label_key(key) for key in set(keys)}
    keys = [spellings[key] for key in keys]
    if blank := keys.count(""):
        warn(
            f"The column {column!r} is blank for {counted(blank, 'example')}, first "
            f"{dataset.name(keys.index(''))}. They count as one group, and so share a split; "
            "give them values of their own if they are unrelated."
        )
    return keys


def _group_cells(dataset: Dataset, wanted: str | int) -> Sequence[str]:
    """A column by its name, spelled as loosely as in --text-column, or by its number."""
    of_table = dataset.reading.roles.names if dataset.reading.roles else ()
    names = [*dataset.columns, *of_table]
    matches = [name for name in names if name == wanted]
    matches += [name for name in names if name_key(name) == name_key(str(wanted))]
    matches += [name for number, name in enumerate(of_table, 1) if str(number) == str(wanted)]
    if matches and matches[0] in dataset.columns:
        return dataset.columns[matches[0]]
    problem = f"has no column {wanted!r}"
    if matches:
        problem = f"has no groups in {matches[0]!r}, which is the text, empty or not in every file"
    if dataset.columns:
        fix = f"Choose from: {', '.join(dataset.columns)}."
    elif dataset.names is not None:
        fix = f"Use {option('group_pattern')}, which finds groups in the names of files."
    else:
        fix = (
            "It has no columns. Add one value per image to every split: an array such as "
            f"{wanted}_train, or for idx data a file such as train-{wanted}-idx1-int."
        )
    raise TorchcapsError(f"{dataset.source} {problem}. {fix}")


def _group_key(pattern: str, name: str) -> str:
    match = re.search(pattern, name)
    if match is None:
        raise TorchcapsError(
            f"{option('group_pattern', pattern)} does not match {name!r}. It must match every "
            "example."
        )
    return "/".join(map(str, match.groups())) or match[0]
