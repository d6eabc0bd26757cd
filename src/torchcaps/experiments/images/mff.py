"""Li, Jia and Zhao: MFF-CapsNet beside CapsNet, and what each of its parts is worth."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchcaps.data import Dataset
from torchcaps.experiments.experiment import (
    Budget,
    Experiment,
    Findings,
    Picture,
    Record,
    Setup,
    Trial,
    by_cell,
)
from torchcaps.experiments.images import common
from torchcaps.report.results import Cell
from torchcaps.training import Outcome

_CIFAR, _FASHION = "CIFAR-10", "Fashion-MNIST"
_SETS = {_CIFAR: "cifar10", _FASHION: "fashion-mnist"}
_PARAMETERS, _DECODER, _ERROR = "Parameters", "In the decoder", "Reconstruction error"
_MFF, _DENSE = "MFF-CapsNet", "MFF, dense decoder"
_MODELS: dict[str, common.Network] = {
    _MFF: "mff",
    common.CAPSNET: "capsnet",
    common.RESIDUAL: "residual",
}
_ABLATIONS: dict[str, dict[str, Any]] = {
    "MFF, no shortcuts": {"residual": False},
    "MFF, no fusion": {"fusion": False},
    "MFF, no SE weights": {"se": False},
    _DENSE: {"decoder_layers": "dense"},
}
_EPOCHS = 4
_CAPSNET = {"conv_channels": 96, "primary_types": 16}
_SHOWN, _REDRAWN = 10, 2000


def _redrawn(outcome: Outcome, data: Dataset, count: int) -> tuple[Tensor, Tensor]:
    """The first test images in bytes, and the drawings of their true classes in 0–1."""
    rows = data.splits["test"][:count]
    images, classes = torch.from_numpy(data.inputs[rows]), torch.from_numpy(data.targets[rows])
    return images, common.decode(outcome, common.apply(outcome, images, "capsules"), classes)


def _measure(row: str, part: str, outcome: Outcome, data: Dataset) -> dict[Cell, float]:
    cells = {(row, part): 100 * outcome.figures["test"]["accuracy"]}
    if part == _CIFAR:
        cells[row, _PARAMETERS] = common.parameters(outcome)
        if (decoder := getattr(outcome.classifier.model, "decoder", None)) is not None:
            cells[row, _DECODER] = sum(parameter.numel() for parameter in decoder.parameters())
            images, drawn = _redrawn(outcome, data, _REDRAWN)
            cells[row, _ERROR] = (drawn - images / 255).square().mean().item()
    return cells


def _keep(outcome: Outcome, data: Dataset) -> dict[str, np.ndarray]:
    images, drawn = _redrawn(outcome, data, _SHOWN)
    return {"inputs": images.numpy(), "drawn": common.as_bytes(drawn).numpy()}


def _findings(records: Sequence[Record]) -> Findings:
    from torchcaps.report.sheets import Strip, image_strips

    pictures = [common.curves(records)]
    for part, name in _SETS.items():
        # Backwards, so that each row's first seed is the one that stays.
        shown = {r.trial.row: r for r in records[::-1] if r.arrays and r.trial.part == part}
        strips: list[Strip] = []
        for row, record in reversed(shown.items()):
            strips = strips or [("Input", record.arrays["inputs"], [])]
            error = record.cells.get((row, _ERROR))
            title = row if error is None else f"{row}\nerror {error:.4f}"
            strips.append((title, record.arrays["drawn"], []))
        if strips:
            caption = (
                f"The first test images of {part}, redrawn from their true class's capsule. "
                f"{_MFF} has the transposed-convolution decoder, and CapsNet a dense one."
            )
            pictures.append(Picture(f"reconstructions-{name}", caption, image_strips(strips)))
    return Findings(pictures=pictures)


def _trial(setup: Setup, row: str, part: str) -> Trial:
    network = _MODELS.get(row, "mff")
    cpu: dict[str, Any] = {"epochs": _EPOCHS, "augment": "shift=2,flip"}
    if network == "capsnet":
        cpu["set"] = _CAPSNET
    paper = {"epochs": 150, "augment": "shift=4,flip"}
    return Trial(
        row,
        part,
        functools.partial(common.read, _SETS[part], setup.budget == "smoke"),
        common.options(setup, network, _ABLATIONS.get(row), cpu=cpu, paper=paper),
        functools.partial(_measure, row, part),
        keep=_keep if row in (_MFF, _DENSE, common.CAPSNET) else None,
    )


def _trials(setup: Setup) -> Iterator[Trial]:
    yield from (_trial(setup, row, part) for row in _MODELS for part in _SETS)
    yield from (_trial(setup, row, _CIFAR) for row in _ABLATIONS)


EXPERIMENT = Experiment(
    name="mff",
    summary="MFF-CapsNet and its parts: test accuracy (%)",
    budgets={
        "smoke": Budget(1, "seconds"),
        "cpu": Budget(1, "an hour and a quarter"),
        "paper": Budget(1, "about a month"),
    },
    trials=_trials,
    columns={_CIFAR: 2, _FASHION: 2, _PARAMETERS: 0, _DECODER: 0, _ERROR: 4},
    findings=_findings,
    differences=(
        "The paper has no code, and its description has gaps: this is our reconstruction. Its "
        "figures for CapsNet are implied by the gains that it states.",
        f"The `cpu` budget trains for {_EPOCHS} epochs, for the paper's 150, with flips and shifts "
        "of two pixels. MFF-CapsNet has the recipe `narrow`, and "
        f"CapsNet is narrowed to a similar cost: {_CAPSNET['conv_channels']} channels and "
        f"{_CAPSNET['primary_types']} primary types. `paper` has full widths and `--recipe paper`.",
        "Without fusion, only the deepest branch is left. Without SE weights, each has weight 1.",
        "Parameters and reconstruction error are for CIFAR-10. The error is the mean squared "
        f"difference of values in 0–1, over the first {_REDRAWN:,} test images.",
        "5,000 training images are held out, and choose the epoch.",
        common.RESIDUAL_NOTE,
    ),
    published=by_cell([_CIFAR, _FASHION], {_MFF: (87.21, 94.20), common.CAPSNET: (72.98, 92.50)}),
)
