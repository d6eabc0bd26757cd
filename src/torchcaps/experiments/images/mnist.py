"""Sabour et al. (2017), Table 1: what routing and the decoder are worth on MNIST."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch

from torchcaps.data import Dataset
from torchcaps.experiments.experiment import (
    Budget,
    Experiment,
    Findings,
    Record,
    Setup,
    Trial,
    by_cell,
)
from torchcaps.experiments.images import common
from torchcaps.report.results import Cell
from torchcaps.training import Outcome

_ERROR, _PARAMETERS = "Test error (%)", "Parameters"
_ONCE, _ROUTED = "CapsNet, 1 iteration", "CapsNet, 3 iterations"
_ONCE_BARE, _ROUTED_BARE = f"{_ONCE}, no decoder", f"{_ROUTED}, no decoder"
_ROWS: dict[str, tuple[common.Network, dict[str, Any]]] = {
    common.CNN: ("plain", {}),
    _ONCE_BARE: ("capsnet", {"iterations": 1, "decoder": False}),
    _ONCE: ("capsnet", {"iterations": 1}),
    _ROUTED_BARE: ("capsnet", {"decoder": False}),
    _ROUTED: ("capsnet", {}),
    common.RESIDUAL: ("residual", {}),
}
# The rows that the paper expects to err more, and those that it expects to err less.
_CLAIMS = {
    "Three iterations against one": ((_ONCE_BARE, _ONCE), (_ROUTED_BARE, _ROUTED)),
    "The decoder against none": ((_ONCE_BARE, _ROUTED_BARE), (_ONCE, _ROUTED)),
    "CapsNet against the CNN": ((common.CNN,), (_ROUTED,)),
}
_EPOCHS, _HELD_OUT = 33, 1000
_LAST_EPOCH = {"recipe.max_validation": _HELD_OUT, "recipe.prefer_last": True}
_HALF_WIDTH = {"conv_channels": 128, "primary_types": 16, "reconstruction_weight": 0.0005}
_CPU: dict[common.Network, dict[str, Any]] = {
    "capsnet": {"recipe": "best", "lr": 1.5e-3, "set": {**_HALF_WIDTH, "recipe.muon": 15}},
    # As many parameters as CapsNet without its decoder. The best of six rates on validation digits.
    "plain": {"lr": 3e-3, "set": {"channels": (16, 16, 8), "recipe.muon": 4}},
    "residual": {"recipe": "quick"},
}


def _wrong(outcome: Outcome, data: Dataset) -> dict[str, np.ndarray]:
    rows = data.splits["test"]
    scores = common.apply(outcome, torch.from_numpy(data.inputs[rows]))
    return {"wrong": scores.argmax(1).numpy() != data.targets[rows]}


def _measure(row: str, outcome: Outcome, data: Dataset) -> dict[Cell, float]:
    error = 100 - 100 * outcome.figures["test"]["accuracy"]
    return {(row, _ERROR): error, (row, _PARAMETERS): common.parameters(outcome)}


def gain(worse: Sequence[np.ndarray], better: Sequence[np.ndarray]) -> tuple[float, float]:
    """By how many points the runs `better` err less than `worse`, and the standard error of that.

    Each array says which test digits one run got wrong. Runs share most of their mistakes, so the
    difference is taken digit by digit.
    """
    differences = 100 * (np.mean(worse, 0) - np.mean(better, 0))
    return float(differences.mean()), float(differences.std(ddof=1) / len(differences) ** 0.5)


def _findings(records: Sequence[Record]) -> Findings:
    wrong = {
        row: [one.arrays["wrong"] for one in records if one.trial.row == row and one.arrays]
        for row in _ROWS
    }
    notes = []
    for claim, sides in _CLAIMS.items():
        if all(wrong[row] for side in sides for row in side):
            points, noise = gain(*([np.mean(wrong[row], 0) for row in side] for side in sides))
            verdict = "beyond" if abs(points) > 2 * noise else "within"
            notes.append(
                f"{claim}: a gain of {points:.2f} ± {noise:.2f} points, which is {verdict} twice "
                "that standard error. It is over the test digits, and leaves out the seeds' spread."
            )
    return Findings(notes=notes, pictures=[common.curves(records)])


def _trials(setup: Setup) -> Iterator[Trial]:
    data = functools.partial(common.read, "mnist", setup.budget == "smoke")
    for row, (network, arguments) in _ROWS.items():
        cpu = {"epochs": _EPOCHS, "augment": "shift=2", **_CPU.get(network, {})}
        cpu["set"] = {**cpu.get("set", {}), **_LAST_EPOCH}
        options = common.options(setup, network, arguments, cpu=cpu, paper={})
        yield Trial(row, "MNIST", data, options, functools.partial(_measure, row), keep=_wrong)


EXPERIMENT = Experiment(
    name="mnist",
    summary="MNIST by routing iterations and decoder",
    budgets={
        "smoke": Budget(1, "seconds"),
        "cpu": Budget(1, "two hours"),
        "paper": Budget(3, "months"),
    },
    trials=_trials,
    columns={_ERROR: 2, _PARAMETERS: 0},
    findings=_findings,
    differences=(
        f"The `cpu` budget trains for {_EPOCHS} epochs, for the paper's 640, with Muon for the "
        "convolutions and a rate that warms up and then falls to zero. CapsNet has half the "
        "paper's channels and primary types, and the CNN a sixteenth of its channels. The `paper` "
        "budget has the paper's widths and `--recipe paper`.",
        f"The `cpu` budget holds out {_HELD_OUT:,} training digits, and keeps the last epoch "
        "unless they are clearly for another. The `paper` budget chooses the epoch on 5,000.",
        f"{common.RESIDUAL} is in no paper. It is our `cnn`: what one would train today. It has "
        "`--recipe quick` in the `cpu` budget, and `narrow` in `paper`.",
    ),
    published=by_cell(
        [_ERROR],
        {row: [error] for row, error in zip(_ROWS, (0.39, 0.34, 0.29, 0.35, 0.25), strict=False)},
    ),
)
