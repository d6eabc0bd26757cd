"""What training and evaluation tell the user about the targets."""

from collections.abc import Mapping

import numpy as np

from torchcaps.data import Dataset
from torchcaps.data.messages import some
from torchcaps.data.targets import class_counts, has_class
from torchcaps.errors import logger, option, warn
from torchcaps.tasks.base import Task
from torchcaps.tasks.classification import Classification
from torchcaps.tasks.regression import Regression
from torchcaps.tasks.segmentation import Segmentation


def describe_targets(task: Task, targets: np.ndarray) -> str:
    """What there is to learn, for the start of training."""
    labels = task.labels
    if isinstance(task, Regression):
        return f"{labels[0]:.40} from {targets.min():g} to {targets.max():g}"
    if not isinstance(task, Classification):
        return f"masks of {len(labels)} classes ({some(labels, 12)})"
    sizes = zip(labels, class_counts(targets, len(labels)), strict=True)
    shown = some([f"{label:.40} {size:,}" for label, size in sizes], 12)
    return f"{len(labels)} classes{', several per example' if task.independent else ''} ({shown})"


def warn_of_gaps(task: Task, dataset: Dataset, split: Mapping[str, np.ndarray]) -> None:
    """Warn of the classes that a split lacks."""
    if isinstance(task, Regression):
        return
    for name, members in split.items():
        absent = np.flatnonzero(class_counts(dataset.targets[members], len(task.labels)) == 0)
        if not (len(members) and len(absent)):
            continue
        shown = some([repr(task.labels[label]) for label in absent])
        effect = "be learned" if name == "train" else "be measured there"
        message = f"The {name} split has no example of {shown}, which cannot {effect}."
        holders = np.flatnonzero(has_class(dataset.targets, absent[0]))
        if name == "train" and len(holders):
            message += (
                f" In {dataset.source}, {dataset.name(holders[0])} has the label "
                f"{task.labels[absent[0]]!r}; such examples count as mistakes."
            )
        warn(message)


def mention_imbalance(task: Task, targets: np.ndarray) -> None:
    """Point out `balance`, if it would help with these training targets."""
    if not isinstance(task, Classification):
        return
    sizes = class_counts(targets, len(task.labels))
    least, most = sizes[sizes > 0].min(), sizes.max()
    if most >= 10 * least:
        logger.info(
            f"Classes have from {least} to {most} training examples; "
            f"{option('balance', True)} keeps the small ones from being ignored."
        )


def warn_if_collapsed(
    task: Task, scores: np.ndarray, targets: np.ndarray, balanced: bool = False
) -> None:
    """Warn if examples that differ in their targets all get the same answer.

    `balanced` says whether the run was trained with the option `balance`.
    """
    decided, fix = task.decide(scores), f"or change {option('lr')}"
    if isinstance(task, Classification):
        collapsed = (decided == decided[0]).all() and (targets != targets[0]).any()
        form = "the same labels, {}," if task.independent else "one class only, {!r},"
        answer = form.format(first) if (first := task.answers(scores[:1])[0]) else "no label"
        last = "add examples of the rare classes" if balanced else f"use {option('balance', True)}"
        fix = f"change {option('lr')}, or {last}"
    elif isinstance(task, Segmentation):
        _, predicted, true = task.counts(task.decide(scores))
        collapsed, answer = true.any() and not predicted.any(), "only background"
    else:
        collapsed, answer = decided.std() < targets.std() / 100, "nearly the same"
    if collapsed:
        warn(
            f"The model predicts {answer} for all {len(targets):,} examples. Train for longer, "
            f"{fix}."
        )
