"""What `train` would read, found without torch and without decoding every image."""

import warnings
from typing import Any

import numpy as np

from torchcaps.data.copies import copy_groups, warn_of_copies
from torchcaps.data.dataset import DataOptions, Dataset
from torchcaps.data.images.loading import glance_at_images
from torchcaps.data.messages import some
from torchcaps.data.sources import list_dataset
from torchcaps.data.targets import class_counts, has_class
from torchcaps.errors import TorchcapsWarning, warn

_SAMPLES = 6
_SAMPLE_CHARACTERS = 200


def inspect_data(data: Any, options: DataOptions) -> dict[str, Any]:
    """The object of `torchcaps inspect --json`."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", TorchcapsWarning)
        dataset = list_dataset(data, options, {})
        if dataset.lists_files:
            dataset = glance_at_images(dataset)
        _warn_of_flaws(dataset)
    if dataset.task == "regress":
        order = dataset.targets.argsort()
        chosen = sorted({*order[np.linspace(0, len(order) - 1, _SAMPLES, dtype=int)].tolist()})
        least, most = dataset.targets[order[[0, -1]]].tolist()
        targets: dict[str, Any] = {"classes": {}, "range": [least, most]}
    else:
        counts = class_counts(dataset.targets, len(dataset.labels))
        chosen = _spread(dataset, counts)
        targets = {"classes": dict(zip(dataset.labels, counts.tolist(), strict=True))}
    return {
        "kind": dataset.kind,
        "task": dataset.task,
        "labels_per_example": "any number" if dataset.targets.ndim == 2 else "one",
        "examples": len(dataset),
        "splits": {split: len(members) for split, members in dataset.splits.items()},
        **targets,
        "samples": [_sample(dataset, index) for index in chosen],
        "warnings": [str(one.message) for one in caught if one.category is TorchcapsWarning],
    }


def _warn_of_flaws(dataset: Dataset) -> None:
    """Those that `train` would find when it splits."""
    train = dataset.targets[dataset.splits.get("train", np.arange(0))]
    numbers = dataset.task == "regress"
    unseen: Any = [] if numbers else np.flatnonzero(class_counts(train, len(dataset.labels)) == 0)
    if not len(train):
        warn("There is no training split, so this data serves only to evaluate.")
    elif dataset.task == "classify" and (train == train[0]).all():
        warn("All training examples are labelled alike. A classifier needs at least two classes.")
    elif len(unseen):
        warn(
            f"The train split has no example of {some([repr(dataset.labels[n]) for n in unseen])}."
        )
    if len(dataset.splits) > 1:
        warn_of_copies(dataset, dataset.splits, copy_groups(dataset))


def _spread(dataset: Dataset, counts: np.ndarray) -> list[int]:
    """The first example of each of the commonest classes, and then some from all over."""
    commonest = np.argsort(-counts, kind="stable")[:_SAMPLES]
    firsts = [int(has_class(dataset.targets, label).argmax()) for label in commonest]
    others = np.linspace(len(dataset) - 1, 0, _SAMPLES, dtype=int).tolist()
    return sorted(list(dict.fromkeys(firsts + others))[:_SAMPLES])


def _sample(dataset: Dataset, index: int) -> dict[str, Any]:
    target = dataset.targets[index]
    sample = {
        "name": dataset.name(index),
        "split": next(split for split, members in dataset.splits.items() if index in members),
        "labels": [f"{target:g}"]
        if dataset.task == "regress"
        else np.atleast_1d(np.array(dataset.labels)[target]).tolist(),
    }
    raw = dataset.inputs[index]
    if dataset.lists_files:
        return sample | ({"path": raw} if isinstance(raw, str) else {})
    if isinstance(raw, str):
        cut = len(raw) > _SAMPLE_CHARACTERS
        return sample | {"text": f"{raw[:_SAMPLE_CHARACTERS]}…" if cut else raw}
    return sample | {"shape": list(raw.shape)}
