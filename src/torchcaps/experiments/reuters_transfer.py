"""Zhao et al. (2018): train on stories with one topic, and test on stories with several."""

import functools
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from torchcaps.data import Dataset
from torchcaps.data.named import text_set_folder
from torchcaps.data.named_texts import TEXT_SETS
from torchcaps.data.targets import multi_hot
from torchcaps.errors import TorchcapsError
from torchcaps.experiments import text
from torchcaps.experiments.experiment import Budget, Experiment, Setup, Trial, by_cell
from torchcaps.report.results import Cell
from torchcaps.training import Outcome

_THRESHOLD = 0.5
_LENGTH = 200
_WORD = re.compile(r"\b[a-z]\w{2,}")
_COLUMNS = [f"{test} {figure}" for test in ("Multi", "Full") for figure in ("ER", "P", "R", "F1")]
_LENIENT = {"negative_weight": 0.25}
_MODELS: dict[str, tuple[str, dict[str, Any]]] = text.MODELS | {
    "CNN-non-static, negative weight 0.25": ("text-cnn", _LENIENT),
    "Capsule-B, negative weight 0.25": ("capsule-b", _LENIENT),
}


def per_document(predicted: np.ndarray, actual: np.ndarray) -> list[float]:
    """Exact match, precision, recall and F1 in percent, each a mean over the documents."""
    hits, given, due = (predicted & actual).sum(1), predicted.sum(1), actual.sum(1)
    figures = (
        (predicted == actual).all(1),
        hits / given.clip(1),
        hits / due,
        2 * hits / (given + due),
    )
    return [100 * float(figure.mean()) for figure in figures]


@functools.cache
def _stories(stem: str) -> Dataset:
    """A file's stories as the paper's code keeps them: 200 words of three letters or more."""
    path = text_set_folder("reuters") / f"{stem}.tsv.gz"
    if not path.is_file():
        raise TorchcapsError(f"{path} is missing. {TEXT_SETS['reuters'].advice}")
    data = text.read(path)
    words = (_WORD.findall(story.lower())[:_LENGTH] for story in data.inputs)
    return replace(data, inputs=[" ".join(story) for story in words])


def _in_terms_of(
    labels: list[str], data: Dataset, *, several: bool
) -> tuple[list[str], np.ndarray]:
    """The stories with several labels, or with one, all among `labels`; and their multi-hot."""
    topics = multi_hot(data.targets, len(data.labels))
    known = topics @ (np.array(data.labels)[:, None] == np.array(labels))
    keep = (known.sum(1) == topics.sum(1)) & ((known.sum(1) > 1) == several)
    return [data.inputs[index] for index in np.flatnonzero(keep)], known[keep]


def _measure(row: str, smoke: bool, outcome: Outcome, data: Dataset) -> dict[Cell, float]:
    classifier, predicted, actual = outcome.classifier, [], []
    for stem, several in (("zhao_test", True), ("test", False)):
        stories = text.made_up(several=several) if smoke else _stories(stem)
        texts, topics = _in_terms_of(classifier.labels, stories, several=several)
        predicted.append(classifier.scores(texts).numpy() >= _THRESHOLD)
        actual.append(topics)
    figures = per_document(predicted[0], actual[0])
    figures += per_document(np.vstack(predicted), np.vstack(actual))
    return {(row, column): figure for column, figure in zip(_COLUMNS, figures, strict=True)}


def _trials(setup: Setup) -> Iterator[Trial]:
    smoke = setup.budget == "smoke"
    data = text.made_up if smoke else functools.partial(_stories, "zhao_train")
    for row, (model, arguments) in _MODELS.items():
        options = text.options(setup, model, arguments | {"loss": "margin"}) | {"test_fraction": 0}
        yield Trial(row, "Reuters", data, options, functools.partial(_measure, row, smoke))


EXPERIMENT = Experiment(
    name="reuters-transfer",
    summary="Trained on one topic per story, tested on several (%)",
    budgets={
        "smoke": Budget(1, "seconds"),
        "cpu": Budget(3, "about 40 minutes"),
        "paper": Budget(3, "days"),
    },
    trials=_trials,
    takes_vectors=True,
    differences=(
        *text.DIFFERENCES,
        "Multi is the stories with several topics; Full adds the test stories with one. ER is the "
        "share of exact matches.",
        "As in the paper's code, every model has the margin loss, a topic is predicted from a "
        "score of 0.5, and precision, recall and F1 are averaged over documents.",
        "The split follows the authors' rule, but is not their files. The epoch is chosen on "
        "validation stories, which have one topic each.",
    ),
    published=by_cell(
        _COLUMNS,
        {
            "LSTM": (23.3, 86.7, 54.7, 63.5, 62.5, 78.6, 72.6, 74.0),
            "BiLSTM": (26.4, 82.3, 55.9, 64.6, 65.8, 83.7, 75.4, 77.8),
            "CNN-rand": (22.5, 88.6, 56.4, 67.1, 63.4, 78.7, 71.5, 73.6),
            "CNN-static": (27.1, 91.1, 59.1, 69.7, 63.3, 78.5, 71.2, 73.3),
            "CNN-non-static": (27.4, 92.0, 59.7, 70.4, 64.1, 80.6, 72.7, 75.0),
            "Capsule-A": (57.2, 88.2, 80.1, 82.0, 66.0, 83.9, 80.5, 80.2),
            "Capsule-B": (60.3, 95.4, 82.0, 85.8, 67.7, 86.4, 80.1, 81.4),
        },
    ),
)
