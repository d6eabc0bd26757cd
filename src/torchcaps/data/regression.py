"""Whether labels are classes or numbers to predict, and the data set that has them as numbers."""

import math
from collections.abc import Collection
from dataclasses import replace

import numpy as np

from torchcaps.data.dataset import Dataset
from torchcaps.data.formats.numbers import as_number
from torchcaps.data.formats.words import MEASURE, says
from torchcaps.data.messages import quoted
from torchcaps.data.questions import Question
from torchcaps.errors import TorchcapsError, logger, option, warn

_MANY = 20  # Half stars and the like have fewer values.
_LARGEST = 1e30  # Predictions are float32.


def are_measurements(values: Collection[float], examples: int, name: str = "") -> bool:
    """Whether these distinct values of so many examples can hardly be classes.

    >>> are_measurements([0.5, 1, 1.5], 90), are_measurements([0.13, 2.7, 0.9, 1], 4)
    (False, True)
    """
    rarely_twice = 2 * len(values) > examples
    if any(value % 1 for value in values):
        return len(values) > _MANY or (rarely_twice and len(values) > 2)
    if len(values) <= _MANY or says(name, MEASURE):
        return len(values) > _MANY
    # Classes are numbered from 0 or 1, or have codes that lie far apart.
    dense = min(values) > 1 and max(values) - min(values) < 2 * len(values)
    return dense or (rarely_twice and not _count_up(values))


def _count_up(values: Collection[float]) -> bool:
    """As the numbers of classes do."""
    return min(values) in (0, 1) and max(values) - min(values) + 1 == len(values)


def with_task(dataset: Dataset, wanted: str | None) -> Dataset:
    """Readers give classes. These become numbers if that is wanted, or if they look like it."""
    if dataset.task != "classify" or wanted == "classify":
        return dataset
    roles, patterns = dataset.reading.roles, dataset.reading.inputs
    name = roles.labels[0] if roles else ""
    values = [as_number(label) for label in dataset.labels]
    numbers = [value for value in values if value is not None and math.isfinite(value)]
    if wanted is None:
        if dataset.multi_label or len(numbers) < len(values):
            return dataset
        found = f"The labels are {len(numbers):,} different numbers"
        found += f", from {min(numbers):g} to {max(numbers):g}"
        folders = any("{label}" in one.rpartition("/")[0] for one in patterns)
        measured = are_measurements(numbers, len(dataset), name)
        if folders and measured:
            raise Question(
                f"{found}. They can be a number to predict, or each a class. Choose one:",
                [{"task": "regress"}, {"task": "classify"}],
            )
        if not measured:
            if len(numbers) > _MANY or any(value % 1 for value in numbers):
                (logger.info if _count_up(numbers) else warn)(
                    f"{found}. Taking each as a class; {option('task', 'regress')} predicts them "
                    f"as numbers, and {option('task', 'classify')} silences this."
                )
            return dataset
        logger.info(
            f"{found}, so the task is regression; {option('task', 'classify')} takes each as a "
            "class."
        )
    if dataset.multi_label:
        raise TorchcapsError(
            f"Regression predicts one number for each example, but {dataset.source} has several "
            f"labels for some. In a table, choose one {option('label_column')}."
        )
    for number, value in enumerate(values):
        if value is None or not abs(value) < _LARGEST:
            example = dataset.name(int((dataset.targets == number).argmax()))
            raise TorchcapsError(
                f"Regression needs a number below {_LARGEST:g} for each example, but in "
                f"{dataset.source}, {example} has {quoted(dataset.labels[number])}."
            )
    return replace(
        dataset,
        task="regress",
        targets=np.array(numbers, np.float64)[dataset.targets],
        labels=("value" if not name or name.isdigit() else name,),
    )
