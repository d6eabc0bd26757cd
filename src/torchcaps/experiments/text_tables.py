"""`train` with no options and no vectors, against TF-IDF with logistic regression."""

import functools
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from torchcaps.comparison.linear import fit_tfidf
from torchcaps.data import Dataset
from torchcaps.experiments import text
from torchcaps.experiments.experiment import Budget, Experiment, Setup, Trial
from torchcaps.kinds import kind_named
from torchcaps.report.results import Cell
from torchcaps.training import Outcome

# The data set, and how many of its training rows make the table.
_TABLES = {
    "News, 10,000 rows": ("agnews", 10_000),
    "Reviews, 10,000 rows": ("mr", 10_000),
    "News, 1,000 rows": ("agnews", 1000),
    "Reviews, 1,000 rows": ("mr", 1000),
    "Long stories, one label": ("reuters", None),
    "Long stories, several labels": ("reuters", 10_000),
}


def _table(name: str, size: int | None) -> Dataset:
    """A sample of a set's training rows, unsplit. Without a size, the rows with one label."""
    data = text.read(name)
    rows, targets, labels = data.splits["train"], data.targets, np.array(data.labels)
    if size is None:
        rows = rows[targets[rows].sum(1) == 1]
        occur = targets[rows].any(0)
        targets, labels = targets[:, occur].argmax(1), labels[occur]
    rows = np.random.default_rng(0).permutation(rows)[:size]
    return replace(
        data,
        inputs=[data.inputs[row] for row in rows],
        targets=targets[rows],
        labels=tuple(labels.tolist()),
        splits={"train": np.arange(len(rows))},
        names=None,
        columns={},
    )


def _measure(row: str, outcome: Outcome, data: Dataset) -> dict[Cell, float]:
    split = outcome.classifier.run.split()
    rival = fit_tfidf(data, split, "macro_f1")
    scores = rival.scores([data.inputs[index] for index in split["test"]])
    figures = rival.task.summarise(scores, data.targets[split["test"]])
    return {
        (row, "Default"): 100 * outcome.figures["test"]["macro_f1"],
        (row, "TF-IDF"): 100 * figures["macro_f1"],
        (row, "Seconds to train"): outcome.state.seconds,
    }


def _trials(setup: Setup) -> Iterator[Trial]:
    if setup.budget == "smoke":
        options = text.options(setup, kind_named("text").default_model, {})
        for row, several in (("One label", False), ("Several labels", True)):
            data = functools.partial(text.made_up, several=several)
            yield Trial(row, "table", data, options, functools.partial(_measure, row))
        return
    for row, source in _TABLES.items():
        yield Trial(
            row, "table", functools.partial(_table, *source), {}, functools.partial(_measure, row)
        )


EXPERIMENT = Experiment(
    name="text-tables",
    summary="Test macro-F1 (%) of the default model and of a linear one on TF-IDF",
    budgets={
        "smoke": Budget(1, "seconds"),
        "cpu": Budget(3, "about 30 minutes"),
        "paper": Budget(10, "about 100 minutes"),
    },
    trials=_trials,
    takes_vectors=True,
    differences=(
        "This is in no paper. It shows what `torchcaps train TABLE` gives without vectors.",
        "The tables are samples of AG's News, MR and Reuters. Each seed draws its own splits, and "
        "both models get the same ones.",
        "The rival's n-grams (1 or 2), C (1, 10 or 100) and thresholds are chosen on validation.",
    ),
)
