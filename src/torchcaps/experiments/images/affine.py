"""Sabour et al. (2017), section 5.2: train on shifted digits, and test on distorted ones.

A network that knows the digits better also knows distorted ones better. So each is trained for
several lengths of time, and they are compared where their validation accuracy is the same.
"""

import functools
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchcaps.data import Dataset
from torchcaps.experiments.experiment import (
    Budget,
    BudgetName,
    Experiment,
    Findings,
    Picture,
    Record,
    Setup,
    Trial,
    by_cell,
)
from torchcaps.experiments.images import affnist, common
from torchcaps.experiments.images.affnist import SIDE
from torchcaps.experiments.images.distortions import framed, seeded, shifted, shuffled, warped
from torchcaps.experiments.records import file_identity
from torchcaps.report.results import Cell
from torchcaps.training import Outcome

_VALIDATION, _SHIFTED, _AFFINE, _SHUFFLED = "Validation", "Shifted", "Affine", "Shuffled"
_WHOLE_SCORE, _SHUFFLED_SCORE = "Score, whole", "Score, shuffled"
_ROWS: dict[str, tuple[common.Network, dict[str, Any]]] = {
    common.CAPSNET: ("capsnet", {}),
    common.SHARED: ("capsnet", {"shared": True, "iterations": 1}),
    common.CNN: ("pooled", {"multi_label": False, "dropout": 0.5}),
    common.RESIDUAL: ("residual", {}),
    common.HEAD: ("head", {"shared": True}),
}
# Minutes in the `cpu` budget, and otherwise epochs. Part of an epoch sees part of the digits.
_LENGTHS: dict[BudgetName, tuple[float, ...]] = {
    "smoke": (0.5, 1),
    "cpu": (0.4, 3),
    "paper": (0.25, 1, 4, 16, 64),
}
# In the `cpu` budget the paper's two networks need this long to come near its 99.2 % when shifted.
_LONGER = {common.CAPSNET: (20,), common.CNN: (10,)}
# Of CapsNet's primary capsules in the `cpu` budget. It was chosen on distorted validation digits.
_DROPOUT = 0.4
# Each gives the CNN about as many parameters as that budget's CapsNet has without its decoder.
_CNN_WIDTH = {"cpu": 0.25, "paper": 0.625}
_VARIANTS = {"smoke": 1, "cpu": 1, "paper": 32}
_SHOWN = 10

Files = tuple[Path, ...]


@functools.cache
def _shifted_digits(smoke: bool, share: float) -> Dataset:
    """Centred digits to train on, which augmentation shifts, and fixed shifts to validate on."""
    if share < 1:
        whole = _shifted_digits(smoke, 1)
        train = whole.splits["train"]
        return common.subset(whole, train=train[: round(share * len(train))])
    source = common.read("mnist", smoke)
    splits = common.fixed_splits(source)
    (digits, classes), (held, held_classes) = splits["train"], splits["validation"]
    parts = {
        "train": (framed(digits, SIDE), classes),
        "validation": (shifted(held, SIDE, seeded(1)), held_classes),
    }
    return common.with_splits(source, parts)


@functools.cache
def _test_sets(budget: BudgetName, files: Files) -> dict[str, tuple[Tensor, Tensor]]:
    digits, classes = common.fixed_splits(common.read("mnist", budget == "smoke"))["test"]
    variants = _VARIANTS[budget]
    if files:
        images, labels = affnist.read_files(files)
        rows = np.sort(np.random.default_rng(0).permutation(len(labels))[: variants * len(digits)])
        affine = torch.from_numpy(images[rows]), torch.from_numpy(labels[rows])
    else:
        affine = warped(digits.repeat(variants, 1, 1, 1), SIDE, seeded(3)), classes.repeat(variants)
    return {
        # Shifted and shuffled share a seed, so that shuffling is all that tells them apart.
        _SHIFTED: (shifted(digits, SIDE, seeded(0)), classes),
        _AFFINE: affine,
        _SHUFFLED: (shifted(shuffled(digits, seeded(4)), SIDE, seeded(0)), classes),
    }


def _data(budget: BudgetName, files: Files, share: float) -> Dataset:
    _test_sets(budget, files)  # A broken file must show before any training.
    return _shifted_digits(budget == "smoke", share)


def _measure(
    row: str, budget: BudgetName, files: Files, outcome: Outcome, data: Dataset
) -> dict[Cell, float]:
    cells = {(row, _VALIDATION): 100 * outcome.figures["validation"]["accuracy"]}
    for name, (images, classes) in _test_sets(budget, files).items():
        scores = common.apply(outcome, images)
        cells[row, name] = common.percent(scores.argmax(1) == classes)
        if column := {_SHIFTED: _WHOLE_SCORE, _SHUFFLED: _SHUFFLED_SCORE}.get(name):
            cells[row, column] = scores.gather(1, classes[:, None]).mean().item()
    return cells


def _keep(budget: BudgetName, files: Files, outcome: Outcome, data: Dataset) -> dict[str, Any]:
    arrays = {}
    for name, (images, classes) in _test_sets(budget, files).items():
        arrays[name], arrays[f"{name}_classes"] = images[:_SHOWN].numpy(), classes[:_SHOWN].numpy()
    return arrays


def at_accuracy(level: float, runs: Sequence[Mapping[str, float]]) -> dict[str, float]:
    """One network's figures, interpolated between its two runs nearest to a validation accuracy.

    Beyond the runs, they are those of the nearest.
    """
    ordered = sorted(runs, key=lambda run: run[_VALIDATION])
    known = [run[_VALIDATION] for run in ordered]
    return {
        name: float(np.interp(level, known, [run[name] for run in ordered])) for name in runs[0]
    }


def _matched(records: Sequence[Record]) -> tuple[dict[Cell, list[float]], list[str]]:
    runs: dict[int, dict[str, list[dict[str, float]]]] = defaultdict(lambda: defaultdict(list))
    for record in records:
        figures = {column: value for (_, column), value in record.cells.items()}
        runs[record.seed][record.trial.row].append(figures)
    cells, notes = defaultdict(list), []
    for seed, networks in runs.items():
        if len(networks) < 2:
            continue
        level = min(max(run[_VALIDATION] for run in own) for own in networks.values())
        for row, own in networks.items():
            figures = at_accuracy(level, own)
            for column, value in figures.items():
                cells[f"{row}, matched", column].append(value)
            if (lead := figures[_VALIDATION] - level) > 0.005:
                notes.append(
                    f"With seed {seed}, {row} could not be matched: its weakest run is {lead:.2f} "
                    "points above the level, which flatters its row."
                )
    return cells, notes


def _findings(records: Sequence[Record]) -> Findings:
    from torchcaps.report.sheets import image_strips

    cells, notes = _matched(records)
    if files := records[0].trial.settings["affnist"]:
        source = (
            f"The affine set is affNIST, from {len(files)} of its test files: up to 10,000 images "
            "drawn from them in the `cpu` budget, and all in `paper`."
        )
    else:
        source = (
            "**The affine set is not affNIST: torchcaps generated it** from MNIST's test digits, "
            "with turns of up to 20°, shear of up to 0.2, each axis scaled by 0.8 to 1.2, and any "
            "place that keeps the ink in the frame. It has one variant of each digit, or 32 in the "
            f"`paper` budget. The paper's figures are for the real set. {affnist.ADVICE}"
        )
    pictures = []
    if arrays := next((record.arrays for record in records if record.arrays), None):
        strips = [
            (name, arrays[name], [str(label) for label in arrays[f"{name}_classes"]])
            for name in (_SHIFTED, _AFFINE, _SHUFFLED)
        ]
        caption = "The first images of each test set, with their labels."
        pictures.append(Picture("examples", caption, image_strips(strips)))
    return Findings(cells, [source, *notes], pictures)


def _trials(setup: Setup) -> Iterator[Trial]:
    budget = setup.budget
    files = () if budget == "smoke" else tuple(affnist.find_files())
    identities = [file_identity(path) for path in files]
    for row, (network, arguments) in _ROWS.items():
        if network == "pooled":
            arguments = {**arguments, "width": _CNN_WIDTH.get(budget, 1)}
        if row == common.CAPSNET and budget == "cpu":
            arguments = {**arguments, "dropout": _DROPOUT}
        for length in _LENGTHS[budget] + (_LONGER.get(row, ()) if budget == "cpu" else ()):
            unit, share = ("minute", 1.0) if budget == "cpu" else ("epoch", min(length, 1))
            part = f"{length} {unit}" if length == 1 else f"{length} {unit}s"
            yield Trial(
                row,
                part,
                functools.partial(_data, budget, files, share),
                common.options(
                    setup,
                    network,
                    arguments,
                    cpu={**common.timed(network, length), "batch_size": 64},
                    paper={"epochs": max(1, length)},
                    augment="shift=6",
                    test_fraction=0,
                ),
                functools.partial(_measure, f"{row}, {part}", budget, files),
                keep=functools.partial(_keep, budget, files),
                settings={"affnist": identities, "variants": _VARIANTS[budget]},
            )


EXPERIMENT = Experiment(
    name="affine",
    summary="Trained on shifted digits, tested on affine and on shuffled ones (accuracy, %)",
    budgets={
        "smoke": Budget(1, "seconds"),
        "cpu": Budget(1, "about 50 minutes"),
        "paper": Budget(1, "about a week"),
    },
    trials=_trials,
    columns={
        _VALIDATION: 2,
        _SHIFTED: 2,
        _AFFINE: 1,
        _SHUFFLED: 1,
        _WHOLE_SCORE: 2,
        _SHUFFLED_SCORE: 2,
    },
    findings=_findings,
    differences=(
        "The matched rows are the comparison. The level is the highest accuracy on 5,000 shifted "
        "validation digits that every network reaches. Each network's figures are interpolated "
        "linearly between its two runs on either side of that level. The paper stops early.",
        "Shuffled is not in the paper: the central 24×24 pixels of each test digit are cut into "
        "four squares, and none keeps its place. A network that attends to the arrangement should "
        "no longer see the digit, so here lower is better. Score is the true class's mean capsule "
        "length or probability; compare its fall within a row, as the two are different measures.",
        "The paper does not describe this CNN. Ours is its MultiMNIST baseline with a softmax and "
        "dropout of 0.5, narrowed to about the parameters of CapsNet without the decoder.",
        *common.TIMED_NOTES,
        f"In the `cpu` budget {common.CAPSNET} drops {_DROPOUT:.0%} of its primary capsules in "
        "training. The paper's has no dropout. It and the CNN each have one longer run, whose "
        "minutes differ: compare them in the matched rows.",
        f"{common.SHARED} has uniform couplings, as in their paper, whose figure is 93.21. "
        f"{common.HEAD} shares its matrices too.",
    ),
    published=by_cell(
        [_SHIFTED, _AFFINE], {"CapsNet, matched": (99.23, 79), "CNN, matched": (99.22, 66)}
    ),
)
