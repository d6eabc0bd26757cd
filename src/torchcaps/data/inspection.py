"""What `train` would read, found without torch and without decoding every image."""

import warnings
from typing import Any

import numpy as np

from torchcaps.data.copies import copy_groups, warn_of_copies
from torchcaps.data.dataset import Dataset
from torchcaps.data.features import as_record
from torchcaps.data.groups import group_names
from torchcaps.data.load.images import glance_at_images
from torchcaps.data.messages import some
from torchcaps.data.options import DataOptions
from torchcaps.data.questions import as_flags, offering_commands
from torchcaps.data.sources import finished, list_dataset
from torchcaps.data.targets import class_counts, has_class
from torchcaps.errors import TorchcapsWarning, warn

_SAMPLES = 6
_SAMPLE_CHARACTERS = 200


def inspect_data(data: Any, options: DataOptions) -> tuple[dict[str, Any], Dataset]:
    """The object of `torchcaps inspect --json`, and the examples before they were decoded."""
    with warnings.catch_warnings(record=True) as caught, offering_commands(data, options):
        warnings.simplefilter("always", TorchcapsWarning)
        listed = list_dataset(data, options)
        pictures = listed.lists_files and listed.kind == "image" and listed.task != "segment"
        dataset = glance_at_images(listed) if pictures else finished(listed, options, None)
        groups = group_names(dataset, options)
        _warn_of_flaws(dataset)
    if dataset.task == "regress":
        order = dataset.targets.argsort()
        chosen = sorted({*order[np.linspace(0, len(order) - 1, _SAMPLES, dtype=int)].tolist()})
        least, most = dataset.targets[order[[0, -1]]].tolist()
        targets: dict[str, Any] = {"classes": {}, "classes_by_split": {}, "range": [least, most]}
    else:
        counts = class_counts(dataset.targets, len(dataset.labels))
        chosen = _spread(dataset, counts)
        by_split = {name: _classes(dataset, rows) for name, rows in dataset.splits.items()}
        targets = {"classes": _classes(dataset, slice(None)), "classes_by_split": by_split}
    found = {
        "kind": dataset.kind,
        "task": dataset.task,
        "labels_per_example": "any number" if dataset.targets.ndim == 2 else "one",
        "examples": len(dataset),
        "splits": {split: len(members) for split, members in dataset.splits.items()},
        **targets,
        "channels": _channels(dataset),
        "groups": None if groups is None else len({*groups}),
        "flags": as_flags({**options.given(), **_options(dataset, options)}),
        "unused": [{"name": name, "reason": why} for name, why in dataset.unused.items()],
        "samples": [_sample(dataset, index) for index in chosen],
        "warnings": [str(one.message) for one in caught if one.category is TorchcapsWarning],
    }
    return found, listed


def _classes(dataset: Dataset, rows: Any) -> dict[str, int]:
    counts = class_counts(dataset.targets[rows], len(dataset.labels))
    return dict(zip(dataset.labels, counts.tolist(), strict=True))


def _options(dataset: Dataset, options: DataOptions) -> dict[str, Any]:
    """Those of the reading, but for any that the user's own would clash with."""
    own = dataset.reading.options()
    if options.text_column or options.input_column:
        own = {name: own[name] for name in own if name not in ("text_column", "input_column")}
    if options.group_column or options.group_pattern:
        own.pop("group_column", None)
    return own


def _channels(dataset: Dataset) -> list[str]:
    """Their names, or else their numbers. Those of image files are only known once decoded."""
    reading, first = dataset.reading, dataset.inputs[0]
    roles = reading.roles
    columns = (
        roles and (roles.series or (roles.holds == "paths" and roles.inputs[1:])) and roles.inputs
    )
    names = reading.channels or columns or (reading.recordings and reading.recordings.names)
    count = len(first) if isinstance(first, np.ndarray | tuple) else 0
    return list(names or map(str, range(count)))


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
        outcome = "whose earlier copies train leaves out"
        warn_of_copies(dataset, dataset.splits, copy_groups(dataset), outcome)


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
        raw = raw[0] if isinstance(raw, tuple) else raw
        return sample | ({"path": raw} if isinstance(raw, str) else {})
    if isinstance(raw, np.void):
        raw = ", ".join(f"{name} = {cell}" for name, cell in as_record(raw).items())
    if isinstance(raw, str):
        cut = len(raw) > _SAMPLE_CHARACTERS
        return sample | {"text": f"{raw[:_SAMPLE_CHARACTERS]}…" if cut else raw}
    return sample | {"shape": list(raw.shape)}
