"""Which examples `evaluate` scores."""

import os
from dataclasses import asdict, fields, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from torchcaps.data import SPLITS, DataOptions, Dataset, read_again, read_dataset, read_recorded
from torchcaps.data.dataset import IN_MEMORY
from torchcaps.data.paths import as_path
from torchcaps.errors import TorchcapsError, logger, option, warn
from torchcaps.runs import Run
from torchcaps.runs.paths import source_of
from torchcaps.tasks.splits import draw_split, group_numbers

Data = Any
"""Whatever `read_dataset` takes."""


class Selection(NamedTuple):
    """Some examples of a data set."""

    dataset: Dataset
    split: str
    indices: np.ndarray


def given_options(options: dict[str, Any], known: list[str]) -> dict[str, Any]:
    """The data options that have a value, checked and in the form that `DataOptions` keeps."""
    if unknown := set(options) - set(known):
        raise TorchcapsError(f"Unknown option {min(unknown)!r}. Choose from: {', '.join(known)}.")
    checked = asdict(DataOptions(**options))
    return {name: value for name, value in checked.items() if value is not None}


def select(
    run: Run,
    data: Data | None,
    split: str | None,
    options: dict[str, Any],
    *,
    fall_back: bool = False,
) -> Selection:
    """See `Classifier.evaluate`. With `fall_back`, a run without a test split uses another."""
    if split not in (None, "all", *SPLITS):
        raise TorchcapsError(f"split must be {', '.join(SPLITS)} or all; got {split!r}.")
    given = given_options(options, [field.name for field in fields(DataOptions)])
    splitting = {name: given[name] for name in DataOptions.SPLITTING if name in given}
    recorded = run.data_options()
    if data is None:
        dataset = _read_own(run, replace(recorded, **given))
    elif not isinstance(data, str | os.PathLike):
        dataset = read_dataset(data, DataOptions(**given), like=run.config.reading)
    else:
        # The run's sheet or encoding suit its own file, even when moved, but perhaps no other.
        namesake = as_path(data, "DATA").resolve().name == Path(run.config.source).name
        base = recorded if namesake else DataOptions()
        own = run.config.fingerprint if namesake and given.keys() <= splitting.keys() else None
        dataset = read_again(data, replace(base, **given), run.config.reading, own)
    if dataset.kind != run.config.kind:
        raise TorchcapsError(
            f"{run.path} takes {run.config.kind} input, but {dataset.source} is {dataset.kind}."
        )

    if dataset.fingerprint == run.config.fingerprint:
        if changed := [name for name in splitting if splitting[name] != getattr(recorded, name)]:
            raise TorchcapsError(
                f"The run has already split this data, and another split would test it on its "
                f"own training examples. Leave out {option(changed[0])}."
            )
        splits = run.split(len(dataset))
        last = next(name for name in reversed(SPLITS) if len(splits[name]))
        split = split or (last if fall_back else "test")
    else:
        if Path(dataset.source).name == Path(
            run.config.source
        ).name != IN_MEMORY and dataset.source.endswith(run.config.source):
            warn(
                f"{dataset.source} no longer reads as it did in training, so the run's split does "
                "not apply. Examples that it was trained on may flatter these figures."
            )
        splits = dict(dataset.splits)
        if splitting:
            splits = draw_split(dataset, DataOptions(**splitting), run.config.split_seed)
        split = split or ("test" if "test" in splits else "all")
    indices = np.arange(len(dataset)) if split == "all" else splits.get(split, np.empty(0))
    if not len(indices):
        others = ", ".join(name for name in splits if len(splits[name]))
        raise TorchcapsError(
            f"There is no {split} split of {dataset.source}. Give other DATA, or choose a "
            f"{option('split')}: {others} or all."
        )
    recipe = run.config.training.get("recipe")
    fitted_too = split == "validation" and isinstance(recipe, dict) and recipe.get("last_fit")
    if dataset.fingerprint != run.config.fingerprint or fitted_too:
        _warn_of_seen(run, dataset, indices)
    return Selection(dataset, split, indices)


def groups_of(run: Run, dataset: Dataset, options: dict[str, Any]) -> np.ndarray:
    """A number that examples share if they are not independent, by these options or the run's."""
    given = {name: options.get(name) for name in ("group_column", "group_pattern")}
    try:
        chosen = DataOptions(**given) if any(given.values()) else run.data_options()
        groups = group_numbers(dataset, chosen)
    except TorchcapsError:  # Other data need not have the run's column, or names like its own.
        groups = dataset.groups
    return np.arange(len(dataset)) if groups is None else groups


def _warn_of_seen(run: Run, dataset: Dataset, indices: np.ndarray) -> None:
    seen = indices[np.isin(dataset.digests[indices], run.seen())]
    if len(seen):
        warn(
            f"The run was trained on {len(seen):,} of these {len(indices):,} examples, which "
            f"flatter its figures. The first is {dataset.name(seen[0])}."
        )


def _read_own(run: Run, options: DataOptions) -> Dataset:
    if not run.has_folder:
        raise TorchcapsError("A wrapped module has no data of its own. Give it some.")
    source = source_of(run.config)
    logger.info("Reading the run's data, %s.", source)
    own = run.config.fingerprint if options == run.data_options() else None
    try:
        dataset = read_recorded(source, options, run.config.reading, own)
    except TorchcapsError as error:
        raise TorchcapsError(f"{error}\nIf the run's data has moved, give it as DATA.") from error
    if dataset.fingerprint != run.config.fingerprint:
        raise TorchcapsError(
            f"{source} has changed since the run was trained, or is now read in another way, so "
            "the run's split no longer applies. Give it as DATA to evaluate on it as it is now."
        )
    return dataset
