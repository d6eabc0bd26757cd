"""Training, validation and test splits: kept where the data brings them, otherwise drawn.

The drawing is our own because scikit-learn's refuses classes of one example, may leave a small
class out of a split, and with groups can only hold out one k-th.
"""

import re
from collections.abc import Sequence
from itertools import combinations

import numpy as np

from torchcaps.data import SPLITS, DataOptions, Dataset, Split
from torchcaps.data.copies import copy_groups, joined_groups, warn_of_copies
from torchcaps.data.labels import label_key
from torchcaps.data.messages import counted
from torchcaps.data.tables.words import name_key
from torchcaps.errors import TorchcapsError, option, warn
from torchcaps.tasks import task_of

_TEST_FRACTION = 0.15
_VAL_FRACTION = 0.1


def draw_split(
    dataset: Dataset, options: DataOptions, seed: int, max_validation: int = 5000
) -> Split:
    """Complete the splits, stratified by class, with no group and no copies in two of them."""
    nothing = np.empty(0, dtype=np.int64)
    split = {name: dataset.splits.get(name, nothing) for name in SPLITS}
    groups = group_numbers(dataset, options)
    if groups is not None:
        _separate_groups(split, groups)
    if not len(split["train"]):
        raise TorchcapsError(f"{dataset.source} has no training examples. Add a training split.")
    task = task_of(dataset)
    task.check_trainable(dataset, split["train"])

    total = len(split["train"])
    classes = task.strata(dataset.targets)
    copies = copy_groups(dataset)
    units = inseparable(copies, groups, classes, split["train"])
    rng = np.random.default_rng(seed)
    for name, key, default in (
        ("test", "test_fraction", _TEST_FRACTION * total),
        ("validation", "val_fraction", min(_VAL_FRACTION * total, max_validation)),
    ):
        fraction = getattr(options, key)
        if fraction == 0 and name == "validation":
            split[name] = nothing
        elif name in dataset.splits:
            if fraction is not None:
                warn(f"{option(key)} has no effect: the data brings its own {name} split.")
        elif fraction != 0:
            pool = split["train"]
            quota = _quota(classes[pool], fraction * total if fraction else default, rng)
            if groups is None:
                held = _hold_examples(classes[pool], units[pool], quota, rng)
            else:
                held = _hold_groups(classes[pool], units[pool], quota, rng)
            split["train"], split[name] = pool[~held], pool[held]
            if not held.any():
                noun = "examples" if groups is None else "groups"
                warn(f"There are too few {noun} per class to set aside a {name} split.")
    task.warn_of_gaps(dataset, split)
    warn_of_copies(dataset, split, copies)
    return split


def _quota(targets: np.ndarray, wanted: float, rng: np.random.Generator) -> np.ndarray:
    """How many examples of each class to hold out. Every class keeps one to train on."""
    counts = np.bincount(targets)
    exact = counts * wanted / len(targets)
    quota = exact.astype(np.int64)
    by_remainder = np.lexsort((rng.random(len(counts)), quota - exact))
    quota[by_remainder[: round(wanted) - quota.sum()]] += 1
    # A class that is never held out could be ignored without any figure showing it.
    return np.minimum(np.maximum(quota, counts >= 3), np.maximum(counts - 1, 0))


def inseparable(
    copies: np.ndarray, groups: np.ndarray | None, classes: np.ndarray, train: np.ndarray
) -> np.ndarray:
    """A number that examples share if they must share a split, as far as that leaves a split."""
    if groups is None:
        originals = train[np.unique(copies[train], return_index=True)[1]]
        varied = np.bincount(classes[originals], minlength=classes.max() + 1) >= len(SPLITS)
        return np.where(varied[classes], copies, np.arange(len(copies)))
    firsts = np.unique(groups, return_index=True)[1]
    joined = joined_groups(firsts[groups], enumerate(copies.tolist()))
    # One stock phrase can chain all groups together.
    return groups if np.bincount(joined).max() > len(joined) / 2 else joined


def _hold_examples(
    targets: np.ndarray, units: np.ndarray, quota: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Take examples in random order, each with its copies, until a class has its quota."""
    _, firsts, unit, sizes = np.unique(
        units, return_index=True, return_inverse=True, return_counts=True
    )
    classes, held = targets[firsts], np.zeros(len(firsts), dtype=bool)
    for label, count in enumerate(quota):
        order = rng.permutation(np.flatnonzero(classes == label))
        # What is repeated more often than the quota would drown out the rest.
        fitting = order[sizes[order] <= max(count, sizes[order].min(initial=len(units)))]
        before = np.cumsum(sizes[fitting]) - sizes[fitting]
        held[fitting[before < count][: len(order) - 1]] = True
    return held[unit]


def _hold_groups(
    targets: np.ndarray, groups: np.ndarray, quota: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Take groups in random order, each if it brings the classes nearer to their quota."""
    _, groups = np.unique(groups, return_inverse=True)
    sizes = np.zeros((groups.max() + 1, len(quota)), dtype=np.int64)  # (groups, classes)
    np.add.at(sizes, (groups, targets), 1)
    counts = sizes.sum(0)
    spare = np.maximum(counts - 1, 0)

    def distance(taken: np.ndarray) -> float:
        return float(np.square((taken - quota) / np.maximum(counts, 1)).sum())

    order = rng.permutation(len(sizes))
    chosen = np.zeros(len(sizes), dtype=bool)
    taken = np.zeros_like(quota)
    for group in order:
        more = taken + sizes[group]
        if (more <= spare).all() and distance(more) < distance(taken):
            chosen[group], taken = True, more
    # Large groups overshoot every quota. A class still gets the one that overshoots least.
    for label in np.flatnonzero(quota):
        if not taken[label]:
            fits = ~chosen & (sizes[:, label] > 0) & (taken + sizes <= spare).all(1)
            if fits.any():
                group = min(order[fits[order]], key=lambda group: distance(taken + sizes[group]))
                chosen[group], taken = True, taken + sizes[group]
    return chosen[groups]


def group_numbers(dataset: Dataset, options: DataOptions) -> np.ndarray | None:
    """A group number per example. With a column, the pattern applies to that column."""
    column, pattern = options.group_column, options.group_pattern
    if column is None and pattern is None:
        return dataset.groups
    keys = dataset.names if column is None else _group_cells(dataset, column)
    if keys is None:
        raise TorchcapsError(
            f"{option('group_pattern')} needs names, and the examples of {dataset.source} have "
            f"only positions. Use {option('group_column')}: a column is a further array with one "
            "value per image, or for idx data a file such as train-writer-idx1-int."
        )
    if pattern is not None:
        keys = [_group_key(pattern, key) for key in keys]
    else:
        # One file may have 7 where another has 7.0. Merging too much could leak nothing.
        spellings = {key: label_key(key) for key in set(keys)}
        keys = [spellings[key] for key in keys]
        if blank := keys.count(""):
            warn(
                f"The column {column!r} is blank for {counted(blank, 'example')}, first "
                f"{dataset.name(keys.index(''))}. They count as one group, and so share a split; "
                "give them values of their own if they are unrelated."
            )
    numbers: dict[str, int] = {}
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys])


def _group_cells(dataset: Dataset, wanted: str | int) -> Sequence[str]:
    """A column by its name, spelled as loosely as in --text-column, or by its number."""
    of_table = dataset.reading.get("columns", ())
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
    return repr(match.groups() or match[0])


def _separate_groups(split: Split, groups: np.ndarray) -> None:
    """Where the data's own splits share a group, the later split keeps it."""
    for earlier, later in combinations(SPLITS, 2):
        shared = np.isin(groups[split[earlier]], groups[split[later]])
        if not shared.any():
            continue
        if shared.all():
            raise TorchcapsError(
                f"Every group of the data's {earlier} split is also in its {later} split. "
                "Check the groups, or give the data unsplit."
            )
        warn(
            f"Leaving out {shared.sum():,} {earlier} examples whose groups are also in the "
            f"data's {later} split."
        )
        split[earlier] = split[earlier][~shared]
