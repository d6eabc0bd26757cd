"""Sabour et al. (2017), section 6: telling apart two digits that lie on top of each other."""

import functools
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import one_hot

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
)
from torchcaps.experiments.images import common
from torchcaps.experiments.images.distortions import framed, seeded
from torchcaps.experiments.images.overlaps import SIDE, Overlapping, Pairs, fixed_pairs
from torchcaps.report.results import Cell
from torchcaps.training import Outcome

_ERROR, _SEEN, _PARAMETERS = "Test error (%)", "Pairs seen", "Parameters"
_ONCE, _ROUTED = "CapsNet, 1 iteration", "CapsNet, 3 iterations"
_DEEP_CNN, _DEEP = "Deep residual CNN", "Deep residual capsules"
_ROWS: dict[str, tuple[common.Network, dict[str, Any]]] = {
    common.CNN: ("pooled", {}),
    _ONCE: ("capsnet", {"iterations": 1}),
    _ROUTED: ("capsnet", {}),
    common.SHARED: ("capsnet", {"shared": True}),
    common.RESIDUAL: ("residual", {"multi_label": True}),
    common.HEAD: ("head", {}),
    _DEEP_CNN: ("residual", {"multi_label": True}),
    _DEEP: ("head", {}),
}
# These see the centre alone, which holds nearly all ink. The trunk would pad 36 pixels to 48.
_DEEP_SIDE = 32
_DEEP_TRUNK = {"channels": (32, 64, 128), "blocks": (2, 2, 2), "quick": True, "max_pool": True}
_MINUTES, _LONGER, _LONGEST = 10, 45, 85
# Of matrices for each place. On validation pairs, after two minutes, it beat 1 and 10.
_CLASS_LR_FACTOR = 3.0
# After two minutes, 16 types were level with 8 on validation pairs, having seen fewer. The recipe's
# rate and decay would forget within 1,000 steps, and this run takes over 30,000.
_LONGEST_RUN = {"primary_types": 16, "recipe.lr": 3e-3, "recipe.weight_decay": 0.02}
_PAIRS_PER_TEST_DIGIT = {"smoke": 1, "cpu": 2, "paper": 20}
_SHOWN, _SEARCHED = 10, 2000


@functools.cache
def _made(budget: BudgetName) -> tuple[Dataset, Pairs]:
    """Single digits to train on with fixed pairs to validate on, and the test pairs."""
    source = common.read("mnist", budget == "smoke")
    splits, count = common.fixed_splits(source), len(source.labels)
    digits, classes = splits["train"]
    held = fixed_pairs(*splits["validation"], 1, seeded(0))
    parts = {
        "train": (framed(digits, SIDE), one_hot(classes, count).bool()),
        "validation": (held.images(), one_hot(held.classes, count).any(1)),
    }
    tests = fixed_pairs(*splits["test"], _PAIRS_PER_TEST_DIGIT[budget], seeded(1))
    return common.with_splits(source, parts), tests


def both_right(scores: Tensor, classes: Tensor) -> Tensor:
    """Whether the two highest scores are those of `classes`, (pairs, 2), in either order."""
    return (scores.topk(2).indices.sort().values == classes.sort().values).all(1)


def _centre(images: Any, side: int) -> Any:
    edge = (SIDE - side) // 2
    return images[..., edge : edge + side, edge : edge + side]


def _data(budget: BudgetName, side: int) -> Dataset:
    data = _made(budget)[0]
    return replace(data, inputs=np.ascontiguousarray(_centre(data.inputs, side)))


def _measure(row: str, budget: BudgetName, outcome: Outcome, data: Dataset) -> dict[Cell, float]:
    pairs = _made(budget)[1]
    images = _centre(pairs.images(), data.inputs.shape[-1]).contiguous()
    right = both_right(common.apply(outcome, images), pairs.classes)
    batch_size = outcome.classifier.run.config.training["recipe"]["batch_size"]
    return {
        (row, _ERROR): common.percent(~right),
        (row, _SEEN): outcome.state.step * batch_size,
        (row, _PARAMETERS): common.parameters(outcome),
    }


def _keep(budget: BudgetName, outcome: Outcome, data: Dataset) -> dict[str, np.ndarray]:
    """The first successes and failures, and further successes with an absent class drawn."""
    pairs = Pairs(*(part[:_SEARCHED] for part in _made(budget)[1]))
    capsules = common.apply(outcome, pairs.images(), "capsules")
    scores = capsules.norm(dim=-1)
    ranked, right = scores.topk(3).indices, both_right(scores, pairs.classes)
    hits, misses = right.nonzero()[:, 0], (~right).nonzero()[:, 0]
    # The class that is drawn in red is one of the true ones, wherever one was found.
    swap = (ranked[:, 0] == pairs.classes[:, 1]) | (ranked[:, 1] == pairs.classes[:, 0])
    found = torch.where(swap[:, None], ranked[:, :2].flip(1), ranked[:, :2])
    absent = torch.stack([found[:, 0], ranked[:, 2]], 1)
    arrays = {}
    for name, rows, classes in (
        ("right", hits[:_SHOWN], found),
        ("wrong", misses[:_SHOWN], found),
        ("absent", hits[_SHOWN : 2 * _SHOWN], absent),
    ):
        if len(rows):
            red, green = (common.decode(outcome, capsules[rows], one) for one in classes[rows].T)
            coloured = torch.cat([red, green, torch.zeros_like(red)], 1)
            arrays[f"{name}_inputs"] = pairs.images()[rows].numpy()
            arrays[f"{name}_drawn"] = common.as_bytes(coloured).numpy()
            arrays[f"{name}_classes"] = torch.stack([pairs.classes[rows], classes[rows]]).numpy()
    return arrays


def _findings(records: Sequence[Record]) -> Findings:
    from torchcaps.report.sheets import image_strips

    arrays = next((record.arrays for record in [*records][::-1] if record.arrays), {})
    strips = []
    for name, title in (
        ("right", "Both found"),
        ("wrong", "A failure"),
        ("absent", "Green: an absent digit"),
    ):
        if f"{name}_inputs" in arrays:
            true, drawn = ([f"{a}, {b}" for a, b in one] for one in arrays[f"{name}_classes"])
            strips += [("Input", arrays[f"{name}_inputs"], true)]
            strips += [(title, arrays[f"{name}_drawn"], drawn)]
    caption = (
        f"{_ROUTED}: the first test pairs of each kind, and two class capsules decoded in red and "
        "green. Below each image are its classes. In the last row, green is the third longest "
        "capsule, whose digit is not in the image."
    )
    if not strips:
        return Findings()
    pairs = zip(strips[::2], strips[1::2], strict=True)
    drawn_alone = [
        (title, images, [f"{true} → {drawn}" for true, drawn in zip(row[2], classes, strict=True)])
        for row, (title, images, classes) in pairs
    ]
    alone = "The same without MNIST's own pixels. Below each: the true classes, and those drawn."
    both = (("pairs", caption, strips), ("drawings", alone, drawn_alone))
    return Findings(pictures=[Picture(name, text, image_strips(rows)) for name, text, rows in both])


def _trials(setup: Setup) -> Iterator[Trial]:
    budget = setup.budget
    lengths = (_MINUTES, _LONGER)[: 1 + (budget == "cpu")]
    longest = itertools.product([_LONGEST], (common.CNN, _ROUTED) if budget == "cpu" else ())
    for minutes, name in (*itertools.product(lengths, _ROWS), *longest):
        network, arguments = _ROWS[name]
        row = name if minutes == _MINUTES else f"{name}, {minutes} minutes"
        paper: dict[str, Any] = {
            "capsnet": {"recipe": "paper-multimnist"},
            "pooled": {"epochs": 1000},
        }
        cpu = common.timed(network, minutes)
        if name in (_ONCE, _ROUTED):
            cpu["set"] = {**cpu["set"], "class_lr_factor": _CLASS_LR_FACTOR}
        if (minutes, name) == (_LONGEST, _ROUTED):
            cpu["set"] |= _LONGEST_RUN
        deep = name in (_DEEP_CNN, _DEEP)
        if deep:
            types = {"primary_types": 16} if name == _DEEP else {}
            cpu |= {"batch_size": 256, "set": {**cpu["set"], **_DEEP_TRUNK, **types}}
        options = common.options(
            setup,
            network,
            arguments,
            cpu=cpu,
            paper=paper.get(network, {"epochs": 100}),
            augment="none",
            test_fraction=0,
        )
        yield Trial(
            row,
            "MultiMNIST",
            functools.partial(_data, budget, _DEEP_SIDE if deep else SIDE),
            options,
            functools.partial(_measure, row, budget),
            objective=Overlapping(),
            keep=functools.partial(_keep, budget) if name == _ROUTED else None,
            settings={"pairs": _PAIRS_PER_TEST_DIGIT[budget]},
        )


EXPERIMENT = Experiment(
    name="multimnist",
    summary="MultiMNIST: naming both of two overlapping digits",
    budgets={
        "smoke": Budget(1, "seconds"),
        "cpu": Budget(1, "ten hours"),
        "paper": Budget(1, "months"),
    },
    trials=_trials,
    columns={_ERROR: 1, _SEEN: 0, _PARAMETERS: 0},
    findings=_findings,
    differences=(
        "A pair counts as right if its two highest scores are its two classes.",
        "Training pairs are made anew at every step from 55,000 digits. The `cpu` budget trains "
        f"for {_MINUTES} minutes, again for {_LONGER}, and the paper's two networks for "
        f"{_LONGEST}, CapsNet then with 16 primary types and a lower rate. The paper has 60 "
        "million pairs.",
        "The test pairs are fixed: 20,000 in the `cpu` budget and 200,000 in `paper`, for the "
        "paper's 10 million. The epoch is chosen by F1 on 5,000 fixed pairs of held-out digits.",
        "In the `cpu` budget the CNN has 3/16 of the paper's width, and CapsNet's class matrices, "
        f"unless shared, learn at {_CLASS_LR_FACTOR:g} times the rate.",
        "In the `paper` budget the CNN's rate decays every 2,000 steps, CapsNet's every 20,000.",
        *common.TIMED_NOTES,
        "The deep networks see the central 32×32 pixels of each pair. In the `cpu` budget their "
        "trunk is wider and deeper, and halves its maps by max pooling.",
    ),
    published={(common.CNN, _ERROR): 8.1, (_ONCE, _ERROR): 7.5, (_ROUTED, _ERROR): 5.2},
)
