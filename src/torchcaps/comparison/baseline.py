"""The quick model that `train` holds its result against."""

import warnings
from typing import Any, NamedTuple

import numpy as np

from torchcaps.comparison import trees
from torchcaps.comparison.linear import adapted, fit_probe, linear_name, on_target_scale
from torchcaps.data import Dataset, Split
from torchcaps.kinds import Store
from torchcaps.kinds.matrices import MOST_SPELLED, flat_inputs, tfidf
from torchcaps.kinds.pretrained.features import FeatureStore
from torchcaps.tasks import task_of

# Each limit keeps it to some ten seconds. The first counts characters.
_MOST_READ = 20_000_000
_MOST_VALUES = 50_000_000
_PROBE_STRENGTHS = (1e-3, 3e-3, 0.01, 0.03, 0.1, 1.0)


class Baseline(NamedTuple):
    """A model's name, and its figures on the test split."""

    name: str
    figures: dict[str, float]


def quick_baseline(
    data: Dataset, split: Split, store: Store, rival: str | None = None
) -> Baseline | None:
    """None without a test split, or where it would not be quick. It trains on validation too.

    Args:
        rival: The `Kind.rival` of the data.
    """
    test = split["test"]
    if not len(test) or data.masks is not None:
        return None
    if isinstance(store, FeatureStore):
        name = f"{linear_name(task_of(data))} on the frozen encoder's features"
        answers = _probe_answers(data, split, store)
    elif rival == "trees":
        name, answers = trees.NAME, _trees_answers(data, split, store)
    elif store.has_one_shape():
        name, answers = (
            f"{linear_name(task_of(data))} on the inputs",
            _logistic_answers(data, split, store),
        )
    elif all(isinstance(text, str) for text in data.inputs):
        size = sum(map(len, data.inputs))
        characters = size <= MOST_SPELLED
        model = "linear SVM" if data.task == "classify" else linear_name(task_of(data))
        name = f"{model} on TF-IDF of words{' and characters' if characters else ''}"
        answers = svm_answers(data, split, characters=characters) if size <= _MOST_READ else None
    else:
        return None
    if answers is None:
        return None
    return Baseline(name, {"examples": len(test), **judge(answers, data, test)})


def judge(answers: np.ndarray, data: Dataset, rows: np.ndarray) -> dict[str, float]:
    """The figures of answers for these rows, which have the form of their targets."""
    return task_of(data).judge(answers, data.targets[rows])


def svm_answers(data: Dataset, split: Split, *, characters: bool = True) -> np.ndarray:
    """For the test texts, from TF-IDF of word 1- and 2-grams and of character 1- to 5-grams."""
    from sklearn.pipeline import make_pipeline
    from sklearn.svm import LinearSVC

    machine = LinearSVC(C=0.5, class_weight="balanced", random_state=0)
    machines = adapted(machine, task_of(data), binary=True)
    texts = np.array(data.inputs, dtype=object)
    return _answers(make_pipeline(tfidf(data, characters=characters), machines), texts, data, split)


def _probe_answers(data: Dataset, split: Split, store: FeatureStore) -> np.ndarray | None:
    """Its pooling and penalty are chosen on the validation split."""
    from sklearn.base import clone

    pooled, criterion = store.pooled(), task_of(data).criterion()
    if pooled["mean"].size > _MOST_VALUES:
        return None
    probe = fit_probe(pooled, data, split, criterion, strengths=_PROBE_STRENGTHS)
    return _answers(clone(probe.estimator), probe.features(pooled), data, split)


def _trees_answers(data: Dataset, split: Split, store: Store) -> np.ndarray | None:
    rows = np.arange(len(data))
    if len(rows) * store.batch(rows[:1]).numel() * len(data.labels) > _MOST_VALUES:
        return None
    model = trees.boosted_trees(task_of(data), len(split["train"]))
    return _answers(model, store.batch(rows).flatten(1).numpy(), data, split)


def _logistic_answers(data: Dataset, split: Split, store: Store) -> np.ndarray | None:
    from sklearn.linear_model import LogisticRegression

    if len(data) * flat_inputs(store, np.arange(1)).size > _MOST_VALUES:
        return None
    matrix = flat_inputs(store)
    matrix -= matrix[split["train"]].mean(0)
    matrix /= max(matrix[split["train"]].std(), 1e-12)
    model = LogisticRegression(C=0.05)  # Like scikit-learn's default on pixels from 0 to 1.
    return _answers(adapted(model, task_of(data)), matrix, data, split)


def _answers(estimator: Any, inputs: np.ndarray, data: Dataset, split: Split) -> np.ndarray:
    rows, test = np.concatenate([split["train"], split["validation"]]), split["test"]
    estimator = on_target_scale(estimator, task_of(data), data.targets[rows])
    # It may not converge, or training may lack a label: there is nothing for the user to mend.
    with warnings.catch_warnings(action="ignore"):
        answers = estimator.fit(inputs[rows], data.targets[rows]).predict(inputs[test])
    return answers.astype(data.targets.dtype).reshape(data.targets[test].shape)
