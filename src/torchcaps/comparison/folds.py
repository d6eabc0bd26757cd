"""The splits that all models share: one as `train` draws it, or those of a cross-validation."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np

from torchcaps.data import DataOptions, Dataset, Split
from torchcaps.data.copies import copy_groups
from torchcaps.data.groups import group_numbers
from torchcaps.data.messages import counted, some
from torchcaps.data.targets import class_counts
from torchcaps.errors import TorchcapsError, logger, option, warn
from torchcaps.tasks import task_of
from torchcaps.tasks.splits import draw_split, inseparable
from torchcaps.training.api import quiet


def draw_splits(
    dataset: Dataset, options: DataOptions, folds: int | None, seed: int
) -> list[Split]:
    """Splits whose test examples do not overlap. With `folds`, they cover all the data."""
    if folds is None:
        split = draw_split(dataset, options, seed)
        if not len(split["test"]):
            raise TorchcapsError(
                f"No example of {dataset.source} is set aside for testing, so there is nothing to "
                f"compare on. Give a larger {option('test_fraction')}, more examples, or "
                f"{option('folds')}."
            )
        return [split]
    if options.test_fraction is not None:
        raise TorchcapsError(
            f"With {option('folds')} every example is tested. Leave out {option('test_fraction')}."
        )
    if len(dataset.splits) > 1:
        logger.info(f"{option('folds')} pools the data's own splits: {', '.join(dataset.splits)}.")
    strata = task_of(dataset).strata(dataset.targets)
    groups = group_numbers(dataset, options)
    units = inseparable(copy_groups(dataset), groups, strata, np.arange(len(dataset)))
    if groups is None:
        fold = _assign(strata, None, folds, seed)
        if len(np.unique(fold[units])) == folds:
            fold = fold[units]  # Copies follow their original.
    else:
        fold = _assign(strata, np.unique(units, return_inverse=True)[1], folds, seed)
    splits = []
    for number in range(folds):
        own = {"train": np.flatnonzero(fold != number), "test": np.flatnonzero(fold == number)}
        with quiet():  # What one fold's test split lacks, another has.
            splits.append(draw_split(replace(dataset, splits=own), options, seed))
    _warn_of_flaws(dataset, options, fold, splits)
    return splits


def _assign(classes: np.ndarray, groups: np.ndarray | None, folds: int, seed: int) -> np.ndarray:
    """Each example's fold."""
    units, noun = (len(classes), "example") if groups is None else (groups.max() + 1, "group")
    if folds > units:
        raise TorchcapsError(
            f"{option('folds', folds)} needs as many {noun}s, and there are {units:,}. Give fewer "
            "folds."
        )
    rng, fold = np.random.default_rng(seed), np.empty(len(classes), dtype=np.int64)
    if groups is None:
        fold[np.lexsort((rng.random(units), classes))] = np.arange(units) % folds
        return fold

    from sklearn.model_selection import StratifiedGroupKFold

    stratifiable = np.bincount(classes).max() >= folds
    # Before 1.8, scikit-learn's own shuffling undid the stratification.
    parts = StratifiedGroupKFold(folds).split(
        classes, classes * stratifiable, rng.permutation(units)[groups]
    )
    with warnings.catch_warnings(
        action="ignore", category=UserWarning
    ):  # Of classes below `folds`.
        for number, (_, members) in enumerate(parts):
            fold[members] = number
    if len(np.unique(fold)) < folds:
        raise TorchcapsError(
            f"The {units:,} groups do not fill {folds} folds. Give fewer {option('folds')}."
        )
    return fold


def _warn_of_flaws(
    dataset: Dataset, options: DataOptions, fold: np.ndarray, splits: list[Split]
) -> None:
    classes = len(dataset.labels)
    counts = (class_counts(dataset.targets[one["train"]], classes) for one in splits)
    unseen: Any = [] if dataset.task == "regress" else np.flatnonzero(np.min(list(counts), 0) == 0)
    if len(unseen):
        warn(
            f"Some fold trains on no example of {some([repr(dataset.labels[n]) for n in unseen])}, "
            "so every model gets those wrong there."
        )
    if options.val_fraction != 0 and not all(len(one["validation"]) for one in splits):
        warn("Some fold is too small for a validation split, and keeps each model's last epoch.")
    _, firsts, copy_of = np.unique(dataset.digests, return_index=True, return_inverse=True)
    originals = firsts[copy_of]
    if len(copies := np.flatnonzero(fold != fold[originals])):
        warn(
            f"Duplicates lie in different folds, {counted(len(copies), 'example')} in all, and "
            f"flatter the figures. For one, {dataset.name(copies[0])} equals "
            f"{dataset.name(originals[copies[0]])}."
        )
