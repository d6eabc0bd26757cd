"""Zhao et al. (2018): train on stories with one topic, and test on stories with several."""

import functools
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from torchcaps.data import DataOptions, Dataset
from torchcaps.data.named import text_set_folder
from torchcaps.data.named_texts import TEXT_SETS
from torchcaps.data.targets import multi_hot
from torchcaps.errors import TorchcapsError
from torchcaps.experiments import text
from torchcaps.experiments.experiment import (
    Budget,
    Experiment,
    Findings,
    Picture,
    Record,
    Setup,
    Trial,
    by_cell,
    mean_curves,
)
from torchcaps.inference.scoring import apply_model
from torchcaps.kinds import Preprocessing
from torchcaps.models import Model
from torchcaps.report.results import Cell
from torchcaps.tasks.splits import draw_split
from torchcaps.training import Outcome
from torchcaps.training.objective import Objective

_THRESHOLD = 0.5
_LENGTH = 200
_WORD = re.compile(r"\b[a-z]\w{2,}")
_COLUMNS = [f"{test} {figure}" for test in ("Multi", "Full") for figure in ("ER", "P", "R", "F1")]
_KEYS = {column: column.lower().replace(" ", "_") for column in _COLUMNS}  # In the history.
_BY_SINGLE, _BY_TEST = "Multi F1, by single topics", "Multi F1, by the test set"
_EPOCHS = 6
_MODELS: dict[str, tuple[str, dict[str, Any]]] = text.MODELS | {
    "CNN-non-static, negative weight 0.25": ("text-cnn", {"negative_weight": 0.25}),
    # The best weights on joined pairs, of those from 0.05 to 0.25 that were tried.
    "Capsule-B, negative weight 0.1": ("capsule-b", {"negative_weight": 0.1}),
    "CNN-non-static, negative weight 0.05": ("text-cnn", {"negative_weight": 0.05}),
}
Stories = tuple[list[str], np.ndarray]
"""Texts, and their topics as multi-hot rows."""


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


def _in_terms_of(labels: list[str], data: Dataset, *, several: bool) -> Stories:
    """The stories with several labels, or with one, all among `labels`."""
    topics = multi_hot(data.targets, len(data.labels))
    known = topics @ (np.array(data.labels)[:, None] == np.array(labels))
    keep = (known.sum(1) == topics.sum(1)) & ((known.sum(1) > 1) == several)
    return [data.inputs[index] for index in np.flatnonzero(keep)], known[keep]


def joined_pairs(texts: Sequence[str], topics: np.ndarray) -> Stories:
    """Made-up stories with two topics: the openings of two stories with one.

    Every pair of topics is as likely as any other, since nothing is known of real pairs.
    """
    rng = np.random.default_rng(0)
    members = [rows for topic in topics.T if len(rows := np.flatnonzero(topic))]
    pairs = np.array(
        [
            [rng.choice(members[topic]) for topic in rng.choice(len(members), 2, replace=False)]
            for _ in texts
        ]
    )
    openings = [" ".join(story.split()[: _LENGTH // 2]) for story in texts]
    return [f"{openings[one]} {openings[other]}" for one, other in pairs], topics[pairs].any(1)


@functools.cache
def _training_stories(smoke: bool) -> Dataset:
    """With one validation split for all models and seeds."""
    data = text.made_up() if smoke else _stories("zhao_train")
    return replace(data, splits=draw_split(data, DataOptions(test_fraction=0), 0))


class _Watching(Objective):
    """Scores the joined pairs and the test stories after every epoch."""

    def __init__(self, smoke: bool) -> None:
        self._smoke = smoke

    def figures(self, model: Model, preprocessing: Preprocessing) -> dict[str, float]:
        data = _training_stories(self._smoke)
        labels, held = list(data.labels), data.splits["validation"]

        def judged(texts: list[str], topics: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            store = preprocessing.collect([preprocessing.encode(story) for story in texts])
            scores = apply_model(model, store, np.arange(len(texts)))
            return scores.numpy() >= _THRESHOLD, topics

        def tested(stem: str, several: bool) -> tuple[np.ndarray, np.ndarray]:
            stories = text.made_up(several=several) if self._smoke else _stories(stem)
            return judged(*_in_terms_of(labels, stories, several=several))

        topics = multi_hot(data.targets[held], len(labels))
        joined = judged(*joined_pairs([data.inputs[row] for row in held], topics))
        multi, single = tested("zhao_test", True), tested("test", False)
        full = map(np.vstack, zip(multi, single, strict=True))
        figures = zip(_KEYS.values(), per_document(*multi) + per_document(*full), strict=True)
        return {"joined_f1": per_document(*joined)[-1], **dict(figures)}


def by_rule(history: Sequence[Mapping[str, float]]) -> dict[str, float]:
    """The figures of the epoch that joined pairs choose, and Multi F1 by the two other rules."""

    def chosen(key: str) -> Mapping[str, float]:
        return max(reversed(history), key=lambda epoch: epoch[key])

    return {
        **{column: chosen("joined_f1")[key] for column, key in _KEYS.items()},
        _BY_SINGLE: chosen("val_accuracy")["multi_f1"],
        _BY_TEST: chosen("multi_f1")["multi_f1"],
    }


def _measure(row: str, outcome: Outcome, data: Dataset) -> dict[Cell, float]:
    return {(row, column): figure for column, figure in by_rule(outcome.state.history).items()}


def _findings(records: Sequence[Record]) -> Findings:
    from torchcaps.report.sheets import epoch_curves

    panels = {
        title: mean_curves(records, key)
        for title, key in (("Multi (test)", "multi_f1"), ("Joined pairs (validation)", "joined_f1"))
    }
    caption = "F1 after each epoch, as the mean over the seeds."
    return Findings(pictures=[Picture("curves", caption, epoch_curves(panels, "F1 (%)"))])


def _trials(setup: Setup) -> Iterator[Trial]:
    smoke = setup.budget == "smoke"
    data = functools.partial(_training_stories, smoke)
    for row, (model, arguments) in _MODELS.items():
        recipe = "code" if model.startswith("capsule") else "paper"
        options = text.options(setup, model, arguments | {"loss": "margin"}, recipe)
        if setup.budget == "cpu":
            options["epochs"] = _EPOCHS
        yield Trial(
            row, "Reuters", data, options, functools.partial(_measure, row), _Watching(smoke)
        )


EXPERIMENT = Experiment(
    name="reuters-transfer",
    summary="Trained on one topic per story, tested on several (%)",
    budgets={
        "smoke": Budget(1, "seconds"),
        "cpu": Budget(1, "about 35 minutes"),
        "paper": Budget(3, "days"),
    },
    trials=_trials,
    takes_vectors=True,
    findings=_findings,
    differences=(
        text.VECTORS_NOTE,
        "The capsule models have `--recipe code`, the authors' released program, and the others "
        f"`--recipe paper`: the same rate and batch. The `cpu` budget stops after {_EPOCHS} of the "
        "20 epochs. The capsules' loss weighs absent topics by 0.25, unless a row names a weight.",
        "Multi is the stories with several topics; Full adds the test stories with one. ER is the "
        "share of exact matches.",
        "As in the paper's code, every model has the margin loss, a topic is predicted from a "
        "score of 0.5, and precision, recall and F1 are averaged over documents.",
        "The split follows the authors' rule, but is not their files.",
        "The epoch is chosen by F1 on joined pairs: the first 100 words of two validation stories "
        "with different topics. The last two columns choose it otherwise: by accuracy on the "
        "validation stories themselves, and **on the test set, which is no fair result**.",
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
