"""`train` with no options and no vectors, against a linear SVM on TF-IDF."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from copy import copy
from dataclasses import replace
from functools import partial
from statistics import mean
from typing import Any

import numpy as np

from torchcaps.comparison.baseline import judge, svm_answers
from torchcaps.data import Dataset
from torchcaps.data.named import data_home
from torchcaps.errors import TorchcapsError
from torchcaps.experiments import text
from torchcaps.experiments.experiment import Budget, Experiment, Findings, Record, Setup, Trial
from torchcaps.inference.scoring import apply_model
from torchcaps.models import Model
from torchcaps.report.results import Cell
from torchcaps.tasks import OneLabel
from torchcaps.training import Outcome

_OURS, _UNROUTED, _RIVAL = "Default", "Without routed votes", "TF-IDF SVM"
_LEAD, _SECONDS = "Lead", "Seconds to train"
_RARE, _RARE_F1 = "A class of 2 %", "F1 of that class"
_RARE_SIZES = (1960, 40)


def banking() -> Dataset:
    folder = data_home() / "own-tables" / "banking77"
    if not folder.is_dir():
        raise TorchcapsError(
            f"This trial needs BANKING77. Put train.csv and test.csv into {folder}. They are in "
            "banking_data, at github.com/PolyAI-LDN/task-specific-datasets."
        )
    return text.read(str(folder))


def _rare() -> Dataset:
    """The table of that name in the data folder, or else a like sample of Subj."""
    if (table := data_home() / "own-tables" / "rare-class.csv").exists():
        return text.read(str(table))
    data, rng = text.read("subj"), np.random.default_rng(0)
    each = (np.flatnonzero(data.targets == label) for label in range(2))
    drawn = (rng.permutation(rows)[:size] for rows, size in zip(each, _RARE_SIZES, strict=True))
    return only(data, np.concatenate(list(drawn)))


def _single_topics() -> Dataset:
    data = text.read("reuters")
    data = only(data, np.flatnonzero(data.targets.sum(1) == 1))
    occur = data.targets.any(0)
    labels = tuple(np.array(data.labels)[occur].tolist())
    return replace(data, targets=data.targets[:, occur].argmax(1), labels=labels)


def only(data: Dataset, rows: np.ndarray) -> Dataset:
    return replace(
        data,
        inputs=[data.inputs[row] for row in rows],
        targets=data.targets[rows],
        splits={name: np.flatnonzero(np.isin(rows, own)) for name, own in data.splits.items()},
        names=None,
        columns={},
    )


def sample(size: int | None, data: Dataset, seed: int) -> Dataset:
    """With a test split, and with so many of the training rows."""
    data = text.fold(data, seed)
    dropped = np.random.default_rng(seed).permutation(data.splits["train"])[size or len(data) :]
    return only(data, np.setdiff1d(np.arange(len(data)), dropped))


def _fold(number: int, data: Dataset, seed: int) -> Dataset:
    return text.fold(data, number)


# The data, and how many of its training rows are used.
TABLES: dict[str, tuple[Callable[[], Dataset], int | None]] = {
    **{row: (partial(text.read, text.SETS[row]), None) for row in list(text.SETS)[:5]},
    "BANKING77, 770 rows": (banking, 770),
    "BANKING77, 3,000 rows": (banking, 3000),
    "BANKING77": (banking, None),
    "AG's News, 1,000 rows": (partial(text.read, "agnews"), 1000),
    "Reuters, one label": (_single_topics, None),
    "Reuters, several labels": (partial(text.read, "reuters"), None),
}


def _answers(outcome: Outcome, data: Dataset) -> dict[str, np.ndarray]:
    """For the test split, by column."""
    plan, model = outcome.plan, outcome.classifier.model
    task = plan.task.with_thresholds(outcome.state.thresholds)

    def ours(model: Model) -> np.ndarray:
        return task.decide(apply_model(model, plan.store, plan.split["test"]).numpy())

    unrouted: Any = copy(model)
    unrouted.phrase_weight = 0.0
    return {_OURS: ours(model), _UNROUTED: ours(unrouted), _RIVAL: svm_answers(data, plan.split)}


def _measure(row: str, outcome: Outcome, data: Dataset) -> dict[Cell, float]:
    cells = {
        (row, column): 100 * judge(answers, data, outcome.plan.split["test"])["macro_f1"]
        for column, answers in _answers(outcome, data).items()
    }
    lead = cells[row, _OURS] - cells[row, _RIVAL]
    return {**cells, (row, _LEAD): lead, (row, _SECONDS): outcome.state.seconds}


def _for_pooling(outcome: Outcome, data: Dataset) -> dict[str, np.ndarray]:
    return {**_answers(outcome, data), "targets": data.targets[outcome.plan.split["test"]]}


def _trials(setup: Setup) -> Iterator[Trial]:
    if setup.budget == "smoke":
        options = text.options(setup, "ngram-capsnet", {})
        for row, several in (("One label", False), ("Several labels", True)):
            made_up = partial(text.made_up, several=several)
            yield Trial(row, "table", made_up, options, partial(_measure, row))
        return
    for row, (data, size) in TABLES.items():
        yield Trial(row, "table", data, {}, partial(_measure, row), sample=partial(sample, size))
    for number in range(text.FOLDS):
        yield Trial(
            _RARE,
            f"fold {number + 1}",
            _rare,
            {},
            lambda outcome, _: {(_RARE, _SECONDS): outcome.state.seconds},
            sample=partial(_fold, number),
            keep=_for_pooling,
        )


def _findings(records: Sequence[Record]) -> Findings:
    """The rare class, pooled over the folds of each seed that has them all; and the mean."""
    cells: dict[Cell, list[float]] = defaultdict(list)
    for seed in sorted({record.seed for record in records}):
        folds = [one.arrays for one in records if one.seed == seed and one.arrays]
        if len(folds) < text.FOLDS:
            continue
        pooled = {key: np.concatenate([fold[key] for fold in folds]) for key in folds[0]}
        targets = pooled.pop("targets")
        rare = targets == np.bincount(targets).argmin()
        for column, answers in pooled.items():
            figures = OneLabel("ab").summarise(np.eye(2)[answers], targets)
            cells[_RARE, column].append(100 * figures["macro_f1"])
            given = answers == targets[rare][0]
            cells[_RARE_F1, column].append(200 * (given & rare).sum() / (given.sum() + rare.sum()))
        for row in (_RARE, _RARE_F1):
            cells[row, _LEAD].append(cells[row, _OURS][-1] - cells[row, _RIVAL][-1])
    found = defaultdict(list, cells)
    for record in records:
        for cell, value in record.cells.items():
            found[cell].append(value)
    for name, rows in (("Mean of all", [*TABLES, _RARE]), ("Mean of the others", [*TABLES])):
        for column in (_OURS, _UNROUTED, _RIVAL, _LEAD):
            if all(found[row, column] for row in rows):
                cells[name, column] = [mean(mean(found[row, column]) for row in rows)]
    return Findings(cells)


EXPERIMENT = Experiment(
    name="text-tables",
    summary="Test macro-F1 (%) of the default model and of a linear SVM on TF-IDF",
    budgets={
        "smoke": Budget(1, "seconds"),
        "cpu": Budget(3, "about 20 minutes"),
        "paper": Budget(10, "about an hour"),
    },
    trials=_trials,
    columns=dict.fromkeys((_OURS, _UNROUTED, _RIVAL, _LEAD, _SECONDS), 1),
    findings=_findings,
    takes_vectors=True,
    differences=(
        "This is in no paper. It shows what `torchcaps train TABLE` gives without vectors.",
        "The rival has word 1- and 2-grams, character 1- to 5-grams, C = 0.5 and balanced classes. "
        "It trains on the validation rows too, as does the default's last fit.",
        "Without routed votes is the same trained model with `phrase_weight` at 0.",
        f"MR, Subj and CR bring no test split, so each seed tests on another of {text.FOLDS} "
        "folds. The answers for the rare class are pooled over all folds.",
    ),
)
