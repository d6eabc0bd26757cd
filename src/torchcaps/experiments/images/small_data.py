"""Whether capsules need fewer examples than a CNN, as is often said."""

import functools
from collections.abc import Iterator

import numpy as np

from torchcaps.data import Dataset
from torchcaps.experiments.experiment import Budget, Experiment, Setup, Trial
from torchcaps.experiments.images import common
from torchcaps.models.recipe import SMALL_DATA
from torchcaps.report.results import Cell
from torchcaps.training import Outcome

_ROWS: dict[str, common.Network] = {
    common.CAPSNET: "capsnet",
    common.CNN: "plain",
    common.RESIDUAL: "residual",
}
_BATCH_SIZE = 50
# By examples per class: 200, 400 and 600 steps. The `paper` budget takes twenty times as many.
_EPOCHS = {10: 100, 100: 20, 1000: 3}


def few(count: int, data: Dataset, seed: int) -> Dataset:
    """`count` training examples of each class. A seed's smaller sets lie within its larger ones."""
    order = np.random.default_rng(seed).permutation(data.splits["train"])
    classes = [order[data.targets[order] == label][:count] for label in range(len(data.labels))]
    return common.subset(data, train=np.sort(np.concatenate(classes)))


def _measure(cell: Cell, outcome: Outcome, data: Dataset) -> dict[Cell, float]:
    return {cell: 100 * outcome.figures["test"]["accuracy"]}


def _trials(setup: Setup) -> Iterator[Trial]:
    smoke = setup.budget == "smoke"
    data = functools.partial(common.read, "mnist", smoke)
    for row, network in _ROWS.items():
        for count, epochs in ({2: 1, 4: 1} if smoke else _EPOCHS).items():
            recipe = {"recipe": "default"} if 10 * count < SMALL_DATA else {}
            options = common.options(
                setup,
                network,
                cpu={"epochs": epochs, **recipe},
                paper={"epochs": 20 * epochs},
                batch_size=_BATCH_SIZE,
                augment="shift=2",
                val_fraction=0,
            )
            column = f"{count} per class"
            measure = functools.partial(_measure, (row, column))
            yield Trial(row, column, data, options, measure, sample=functools.partial(few, count))


EXPERIMENT = Experiment(
    name="small-data",
    summary="MNIST test accuracy (%) after training on few examples",
    budgets={
        "smoke": Budget(1, "seconds"),
        "cpu": Budget(3, "about 15 minutes"),
        "paper": Budget(3, "about a week"),
    },
    trials=_trials,
    differences=(
        "This is not in the paper. Each seed draws its own training digits, and all networks get "
        "the same ones, in batches of 50 with shifts of two pixels.",
        "There is no validation split, as it would hold more labels than the training set. The "
        "last epoch counts: after 200, 400 and 600 steps in the `cpu` budget.",
        common.NARROW_NOTE,
        "The CNN is that of `mnist`.",
        common.RESIDUAL_NOTE,
    ),
)
