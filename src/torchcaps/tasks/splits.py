"""Training, validation and test splits: kept where the data brings them, otherwise drawn.

The drawing is our own because scikit-learn's refuses classes of one example, may leave a small
class out of a split, and with groups can only hold out one k-th.
"""

from itertools import combinations

import numpy as np

from torchcaps.data import SPLITS, DataOptions, Dataset, Split
from torchcaps.data.copies import copy_groups, joined_groups, warn_of_copies
from torchcaps.data.groups import group_numbers
from torchcaps.data.messages import counted, some
from torchcaps.errors import TorchcapsError, logger, option, warn
from torchcaps.tasks import task_of
from torchcaps.tasks.messages import warn_of_gaps

_TEST_FRACTION = 0.15
_VAL_FRACTION = 0.1


def draw_split(
    dataset: Dataset,
    options: DataOptions,
    seed: int,
    max_validation: int = 5000,
    learned: np.ndarray | None = None,
) -> Split:
    """Complete the splits, stratified by class, with no group and no copies in two of them.

    Args:
        learned: Which examples an earlier run has trained on. None of them is held out.
    """
    nothing = np.empty(0, dtype=np.int64)
    split = {name: dataset.splits.get(name, nothing) for name in SPLITS}
    groups = group_numbers(dataset, options)
    if groups is not None:
        _separate_groups(split, groups)
    if not len(split["train"]):
        raise TorchcapsError(f"{dataset.source} has no training examples. Add a training split.")
    task = task_of(dataset)
    task.check_trainable(dataset, split["train"])

    classes = task.strata(dataset.targets)
    copies = copy_groups(dataset)
    _separate_copies(dataset, split, copies, classes)
    units = inseparable(copies, groups, classes, split["train"])
    learned = np.isin(units, units[learned] if learned is not None else ())
    _unhold(split, learned)
    # At least half of what is new is trained on.
    total = min(len(split["train"]), 2 * int((~learned[split["train"]]).sum()))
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
        elif fraction or (fraction is None and (max_validation or name == "test")):
            pool = split["train"][~learned[split["train"]]]
            if len(pool):
                quota = _quota(classes[pool], fraction * total if fraction else default, rng)
                hold = _hold_examples if groups is None else _hold_groups
                split[name] = pool[hold(classes[pool], units[pool], quota, rng)]
                split["train"] = np.setdiff1d(split["train"], split[name])
            if not len(split[name]):
                noun = "new " * int(learned.any()) + ("examples" if groups is None else "groups")
                warn(f"There are too few {noun} per class to set aside a {name} split.")
    part_in_time(dataset, split)
    warn_of_gaps(task, dataset, split)
    warn_of_copies(dataset, split, copies)
    return split


def part_in_time(dataset: Dataset, split: Split) -> None:
    """Leave a window out wherever one recording goes on from one split into another."""
    if dataset.groups is None or dataset.names is None:
        return
    names, home = np.array(dataset.names, object), np.full(len(dataset), -1)
    for number, name in enumerate(SPLITS):
        home[split[name]] = number
    meets = (names[1:] == names[:-1]) & (home[1:] != home[:-1]) & (home[1:] >= 0) & (home[:-1] >= 0)
    if len(before := np.flatnonzero(meets)):
        gaps = before + (home[before + 1] < home[before])  # The later split keeps its window.
        split |= {name: np.setdiff1d(split[name], gaps) for name in SPLITS}
        logger.info(
            f"Splitting {some(sorted({*names[gaps]}))} in time, with a window left out between the "
            "splits, as its class has no other recording."
        )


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


def _unhold(split: Split, learned: np.ndarray) -> None:
    """Leave out of the data's own held-out splits what an earlier run has trained on."""
    for name in SPLITS[1:]:
        if count := learned[split[name]].sum():
            warn(
                f"Leaving out {count:,} of the {len(split[name]):,} {name} examples, because the "
                f"run of {option('init')} was trained on them."
            )
            split[name] = split[name][~learned[split[name]]]


def _separate_copies(
    dataset: Dataset, split: Split, copies: np.ndarray, classes: np.ndarray
) -> None:
    """Where the data's own splits share copies, the later split keeps them.

    A class that would lose most of its examples has few distinct inputs by nature, and keeps all.
    """
    for earlier, later in combinations(SPLITS, 2):
        rows, size = split[earlier], classes.max() + 1
        shared = np.isin(copies[rows], copies[split[later]])
        lost, held = (np.bincount(classes[some], minlength=size) for some in (rows[shared], rows))
        shared &= (2 * lost <= held)[classes[rows]]
        if shared.any():
            first = rows[shared][0]
            twin = split[later][copies[split[later]] == copies[first]][0]
            warn(
                f"Leaving out {counted(int(shared.sum()), f'{earlier} example')} with a copy in "
                f"the data's {later} split. For one, {dataset.name(first)} is a copy of "
                f"{dataset.name(twin)}."
            )
            split[earlier] = rows[~shared]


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
