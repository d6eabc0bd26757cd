"""`train` with no options on a few hundred images, against our CNN and logistic regression."""

import csv
import functools
from collections.abc import Callable, Iterator, Sequence

import numpy as np
from PIL import Image

from torchcaps.comparison.baseline import quick_baseline
from torchcaps.data import Dataset
from torchcaps.data.named import data_home
from torchcaps.errors import TorchcapsError
from torchcaps.experiments.experiment import Budget, Experiment, Findings, Record, Setup, Trial
from torchcaps.experiments.images import common
from torchcaps.report.results import Cell
from torchcaps.training import Outcome

_DEFAULT, _SMALL, _CNN, _LINEAR = "Default", "Recipe small", "CNN", "Logistic regression"
_OPTIONS = {_DEFAULT: {}, _SMALL: {"recipe": "small"}, _CNN: {"model": "cnn"}}
_FOLDS, _SIDE, _TESTED, _FEWEST = 3, 64, 2000, 10


def _sample(size: int, data: Dataset, seed: int) -> Dataset:
    """So many training images, and the same test images for every seed."""
    train = np.random.default_rng(seed).permutation(data.splits["train"])[:size]
    test = np.random.default_rng(0).permutation(data.splits["test"])[:_TESTED]
    return common.subset(data, train=train, test=test)


def _fold(data: Dataset, seed: int) -> Dataset:
    order = np.lexsort((np.random.default_rng(0).random(len(data)), data.targets))
    test = order[seed % _FOLDS :: _FOLDS]
    return common.subset(data, train=np.setdiff1d(order, test), test=test)


@functools.cache
def _pictures(name: str, mode: str) -> Dataset:
    """The blood cells or the grocery photos, in colour (`RGB`) or in grey (`L`)."""
    folder = data_home() / name
    if not folder.is_dir():
        raise TorchcapsError(
            f"This trial needs {folder}. docs/reference/results.md says where it comes from."
        )
    if table := next(folder.glob("*.csv"), None):
        _, *rows = csv.reader(table.read_text(encoding="utf-8-sig").splitlines())
        labels = {folder / "images" / f"{int(number):03d}.bmp": label for number, label in rows}
    else:
        labels = {path: path.parent.name for path in sorted(folder.glob("*/*.jpg"))}
    names, counts = np.unique(list(labels.values()), return_counts=True)
    names = names[counts >= _FEWEST].tolist()
    paths = [path for path, label in labels.items() if label in names]
    images = [Image.open(path).convert(mode).resize((_SIDE, _SIDE)) for path in paths]
    return Dataset(
        kind="image",
        source=name,
        inputs=np.stack([np.atleast_3d(np.asarray(one)).transpose(2, 0, 1) for one in images]),
        targets=np.array([names.index(labels[path]) for path in paths]),
        labels=tuple(names),
        splits={"train": np.arange(len(paths))},
    )


def _named(name: str, size: int) -> tuple[Callable[[], Dataset], Callable[..., Dataset]]:
    return functools.partial(common.read, name, False), functools.partial(_sample, size)


SETS: dict[str, tuple[Callable[[], Dataset], Callable[..., Dataset]]] = {
    "CIFAR-10, 500": _named("cifar10", 500),
    "CIFAR-10, 2,000": _named("cifar10", 2000),
    "Fashion-MNIST, 500": _named("fashion-mnist", 500),
    **{
        title + ending: (functools.partial(_pictures, name, mode), _fold)
        for title, name in (("Blood cells", "segmentation/wbc"), ("Grocery", "own-images/grocery"))
        for ending, mode in (("", "RGB"), (", grey", "L"))
    },
}


def _measure(row: str, column: str, outcome: Outcome, data: Dataset) -> dict[Cell, float]:
    cells = {(row, column): 100 * outcome.figures["test"]["accuracy"]}
    plan = outcome.plan
    if column == _DEFAULT and (linear := quick_baseline(data, plan.split, plan.store)):
        cells[row, _LINEAR] = 100 * linear.figures["accuracy"]
    return cells


def _trials(setup: Setup) -> Iterator[Trial]:
    if setup.budget == "smoke":
        options = common.options(setup, "residual", cpu={}, paper={})
        made_up = functools.partial(common.read, "mnist", True)
        yield Trial(
            "Bars", _DEFAULT, made_up, options, functools.partial(_measure, "Bars", _DEFAULT)
        )
        return
    for row, (data, sample) in SETS.items():
        for column, options in _OPTIONS.items():
            measure = functools.partial(_measure, row, column)
            yield Trial(row, column, data, options, measure, sample=sample)


def _findings(records: Sequence[Record]) -> Findings:
    """The closest that any seed came to logistic regression."""
    leads = [
        (record.cells[row, _DEFAULT] - record.cells[row, _LINEAR], row, record.seed)
        for record in records
        if ((row := record.trial.row), _LINEAR) in record.cells
    ]
    if not leads:
        return Findings()
    lead, row, seed = min(leads)
    return Findings(
        notes=[
            f"The default's least lead over {_LINEAR.lower()} is {lead:+.1f}: {row}, seed {seed}."
        ]
    )


EXPERIMENT = Experiment(
    name="few-images",
    summary="Test accuracy (%) of the default model on little data",
    budgets={
        "smoke": Budget(1, "seconds"),
        "cpu": Budget(_FOLDS, "about an hour"),
        "paper": Budget(3 * _FOLDS, "about 3 hours"),
    },
    trials=_trials,
    columns=dict.fromkeys((*_OPTIONS, _LINEAR), 1),
    findings=_findings,
    differences=(
        "This is in no paper. It shows what `torchcaps train` gives on few images. CNN is "
        "`--model cnn`, and the regression is the baseline that `train` ends with.",
        f"Each seed draws its own sample of CIFAR-10 and Fashion-MNIST, and tests on {_TESTED:,} "
        f"images. Of the other sets, it tests on another of {_FOLDS} folds.",
        f"Those are stretched to {_SIDE}×{_SIDE}. A type of cell with under {_FEWEST} pictures is "
        "left out.",
    ),
)
