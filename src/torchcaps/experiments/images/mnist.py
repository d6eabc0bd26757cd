"""Sabour et al. (2017), Table 1: what routing and the decoder are worth on MNIST."""

import functools
from collections.abc import Iterator
from typing import Any

from torchcaps.data import Dataset
from torchcaps.experiments.experiment import Budget, Experiment, Findings, Setup, Trial, by_cell
from torchcaps.experiments.images import common
from torchcaps.report.results import Cell
from torchcaps.training import Outcome

_ERROR, _PARAMETERS = "Test error (%)", "Parameters"
_ROWS: dict[str, tuple[common.Network, dict[str, Any]]] = {
    common.CNN: ("plain", {}),
    "CapsNet, 1 iteration, no decoder": ("capsnet", {"iterations": 1, "decoder": False}),
    "CapsNet, 1 iteration": ("capsnet", {"iterations": 1}),
    "CapsNet, 3 iterations, no decoder": ("capsnet", {"decoder": False}),
    "CapsNet, 3 iterations": ("capsnet", {}),
    common.RESIDUAL: ("residual", {}),
}


def _measure(row: str, outcome: Outcome, data: Dataset) -> dict[Cell, float]:
    error = 100 - 100 * outcome.figures["test"]["accuracy"]
    return {(row, _ERROR): error, (row, _PARAMETERS): common.parameters(outcome)}


def _trials(setup: Setup) -> Iterator[Trial]:
    data = functools.partial(common.read, "mnist", setup.budget == "smoke")
    for row, (network, arguments) in _ROWS.items():
        cpu = {"epochs": 1, "augment": "shift=1", "batch_size": 64}
        options = common.options(setup, network, arguments, cpu=cpu, paper={})
        yield Trial(row, "MNIST", data, options, functools.partial(_measure, row))


EXPERIMENT = Experiment(
    name="mnist",
    summary="MNIST by routing iterations and decoder",
    budgets={
        "smoke": Budget(1, "seconds"),
        "cpu": Budget(3, "about 25 minutes"),
        "paper": Budget(3, "months"),
    },
    trials=_trials,
    columns={_ERROR: 2, _PARAMETERS: 0},
    findings=lambda records: Findings(pictures=[common.curves(records)]),
    differences=(
        common.NARROW_NOTE,
        "The `cpu` budget trains for one epoch with shifts of one pixel, for the paper's 640 and "
        "two pixels. Its CNN has 16 channels in each convolution, and the paper's dense layers.",
        "5,000 of the 60,000 training digits are held out, and choose the epoch.",
        common.RESIDUAL_NOTE,
    ),
    published=by_cell(
        [_ERROR],
        {row: [error] for row, error in zip(_ROWS, (0.39, 0.34, 0.29, 0.35, 0.25), strict=False)},
    ),
)
