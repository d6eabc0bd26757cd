"""Which examples `evaluate` scores, and what their labels are to the run."""

import logging
import os
from dataclasses import asdict, fields, replace
from typing import Any, NamedTuple

import numpy as np

from torchcaps.data import SPLITS, DataOptions, Dataset, draw_split, read_dataset, read_recorded
from torchcaps.errors import TorchcapsError
from torchcaps.runs import Run

logger = logging.getLogger("torchcaps")


class Selection(NamedTuple):
    """Examples of a data set, with targets that index the run's labels."""

    dataset: Dataset
    split: str
    indices: np.ndarray
    targets: np.ndarray


def select(
    run: Run, data: str | os.PathLike[str] | None, split: str | None, options: dict[str, Any]
) -> Selection:
    """See `Classifier.evaluate`."""
    if split not in (None, "all", *SPLITS):
        raise TorchcapsError(f"split must be {', '.join(SPLITS)} or all; got {split!r}.")
    known = [field.name for field in fields(DataOptions)]
    if unknown := set(options) - set(known):
        raise TorchcapsError(f"Unknown option {min(unknown)!r}. Choose from: {', '.join(known)}.")
    given = {name: value for name, value in options.items() if value is not None}
    recorded = run.data_options()
    dataset = _read_own(run) if data is None else read_dataset(data, replace(recorded, **given))
    if dataset.kind != run.config.kind:
        raise TorchcapsError(
            f"{run.path} takes {run.config.kind} input, but {dataset.source} is {dataset.kind}."
        )

    if dataset.fingerprint == run.config.fingerprint:
        if changed := [name for name in given if given[name] != asdict(recorded)[name]]:
            raise TorchcapsError(
                f"The run has already split this data, and another split would test it on its "
                f"own training examples. Leave out --{changed[0].replace('_', '-')}."
            )
        splits, split = run.split(), split or "test"
    else:
        drawn = draw_split(dataset, DataOptions(**given), run.config.seed) if given else None
        splits = drawn or dict(dataset.splits)
        split = split or ("test" if "test" in splits else "all")
    indices = np.arange(len(dataset)) if split == "all" else splits.get(split, np.empty(0))
    if not len(indices):
        others = ", ".join(name for name in splits if len(splits[name]))
        raise TorchcapsError(
            f"There is no {split} split of {dataset.source}. "
            f"Give other DATA, or choose a --split: {others} or all."
        )
    return Selection(dataset, split, indices, _translate(dataset, indices, run.config.labels))


def _read_own(run: Run) -> Dataset:
    source = run.config.source
    logger.info("Reading the run's data, %s.", source)
    try:
        dataset = read_recorded(source, run.data_options())
    except TorchcapsError as error:
        raise TorchcapsError(f"{error}\nIf the run's data has moved, give it as DATA.") from error
    if dataset.fingerprint != run.config.fingerprint:
        raise TorchcapsError(
            f"{source} has changed since the run was trained, so the run's split no longer "
            "applies. Give it as DATA to evaluate on it as it is now."
        )
    return dataset


def _translate(dataset: Dataset, indices: np.ndarray, labels: list[str]) -> np.ndarray:
    numbers = {label: number for number, label in enumerate(labels)}
    targets = np.array([numbers.get(label, -1) for label in dataset.labels])
    targets = targets[dataset.targets[indices]]
    if (targets < 0).any():
        first = indices[targets.argmin()]
        raise TorchcapsError(
            f"{dataset.source}: {dataset.name(first)} has the label "
            f"{dataset.labels[dataset.targets[first]]!r}, which the run never saw. "
            f"It knows {', '.join(labels[:20])}{' and more' if len(labels) > 20 else ''}."
        )
    return targets
