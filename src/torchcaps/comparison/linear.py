"""Logistic regression on TF-IDF or on frozen features: the rivals that are not networks."""

import copy
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from torchcaps.data import Dataset, Split
from torchcaps.tasks import Regression, SeveralLabels, Task, task_of
from torchcaps.tasks.target_scale import TargetScale

_TFIDF_STRENGTHS = (1, 10, 100)
_PROBE_STRENGTHS = tuple(np.logspace(-4, 2, 13))
Pooled = Mapping[str, np.ndarray]
"""What `FeatureStore.pooled` gives."""


@dataclass(frozen=True)
class Linear:
    """A fitted model.

    Attributes:
        features: From texts, or from pooled features, to the matrix that `estimator` takes.
        settings: What validation chose.
        task: With the thresholds that validation chose, if it has any.
    """

    features: Callable[[Any], Any]
    estimator: Any
    task: Task
    settings: dict[str, Any]

    def scores(self, inputs: Sequence[str] | Pooled) -> np.ndarray:
        """Probabilities of shape (examples, classes)."""
        return self.matrix_scores(self.features(inputs))

    def matrix_scores(self, matrix: Any) -> np.ndarray:
        """The same from `features(inputs)`. A class that training lacked scores zero."""
        if not hasattr(self.estimator, "predict_proba"):  # A number is the second's lead.
            return self.estimator.predict(matrix)[:, None] * (0, 1)
        found, classes = self.estimator.predict_proba(matrix), len(self.task.labels)
        if found.shape[1] >= classes:  # A single column of labels counts as two classes.
            return found[:, -classes:]
        scores = np.zeros((len(found), classes))
        scores[:, self.estimator.classes_] = found
        return scores

    @property
    def parameters(self) -> int:
        parts = getattr(self.estimator, "estimators_", [self.estimator])
        return sum(
            one.coef_.size + np.size(one.intercept_) for one in parts if hasattr(one, "coef_")
        )


def linear_name(task: Task) -> str:
    return "ridge regression" if isinstance(task, Regression) else "logistic regression"


def adapted(estimator: Any, task: Task, *, binary: bool = False) -> Any:
    """A linear classifier of scikit-learn, made to take this task's targets.

    `binary` says that it tells only two classes apart.
    """
    from sklearn.linear_model import Ridge
    from sklearn.multiclass import OneVsRestClassifier

    if isinstance(task, Regression):
        return Ridge(1 / estimator.C, random_state=0)
    one_by_one = binary or isinstance(task, SeveralLabels)
    return OneVsRestClassifier(estimator) if one_by_one else estimator


def on_target_scale(estimator: Any, task: Task, targets: np.ndarray) -> Any:
    """With the transform that a network gets for these targets, if they are long-tailed numbers."""
    from sklearn.compose import TransformedTargetRegressor

    if not isinstance(task, Regression) or (scale := TargetScale.fit(targets)).transform == "none":
        return estimator
    return TransformedTargetRegressor(
        estimator,
        func=scale.transformed,
        inverse_func=lambda values: scale.untransformed(torch.from_numpy(values)).numpy(),
        check_inverse=False,
    )


def pooled_rows(pooled: Pooled, rows: np.ndarray) -> Pooled:
    return {name: values[rows] for name, values in pooled.items()}


def fit_tfidf(
    data: Dataset,
    split: Split,
    criterion: str,
    *,
    balance: bool = False,
    tokeniser: Callable[[str], list[str]] | None = None,
) -> Linear:
    """Choose the n-grams, C and thresholds by a validation figure of `Task.summarise`.

    Args:
        tokeniser: Default: scikit-learn's, which keeps runs of two or more letters or digits.
    """
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.linear_model import LogisticRegression

    train, held = ([data.inputs[row] for row in split[name]] for name in ("train", "validation"))
    cutting = {"tokenizer": tokeniser, "token_pattern": None} if tokeniser else {}
    weights = "balanced" if balance else None

    def candidates() -> Iterator[tuple[Linear, Any]]:
        for longest in (1, 2):
            tfidf = TfidfVectorizer(ngram_range=(1, longest), sublinear_tf=True, **cutting)
            matrix, held_matrix = tfidf.fit_transform(train), held and tfidf.transform(held)
            for strength in _TFIDF_STRENGTHS if held else [10]:
                model = LogisticRegression(
                    C=strength, solver="liblinear", class_weight=weights, random_state=0
                )
                model = adapted(model, task_of(data), binary=True)
                model.fit(matrix, data.targets[split["train"]])
                settings = {"ngrams": longest, "C": strength}
                yield Linear(tfidf.transform, model, task_of(data), settings), held_matrix

    return best_on_validation(candidates(), data.targets[split["validation"]], criterion, balance)


def fit_probe(
    pooled: Pooled,
    data: Dataset,
    split: Split,
    criterion: str,
    *,
    balance: bool = False,
    strengths: Iterable[float] = _PROBE_STRENGTHS,
) -> Linear:
    """Choose the pooling, C and thresholds by a validation figure of `Task.summarise`."""
    from sklearn.linear_model import LogisticRegression

    train, held = split["train"], split["validation"]
    weights = "balanced" if balance else None

    def candidates() -> Iterator[tuple[Linear, Any]]:
        for name, values in pooled.items():
            features = _standardiser(name, values[train])
            matrix = features(pooled)
            model = LogisticRegression(max_iter=1000, warm_start=True, class_weight=weights)
            for strength in strengths if len(held) else [0.1]:
                model.set_params(C=strength)
                fitted = adapted(model, task_of(data))
                fitted.fit(matrix[train], data.targets[train])
                settings = {"pooling": name, "C": float(strength)}
                linear = Linear(features, copy.deepcopy(fitted), task_of(data), settings)
                yield linear, matrix[held]

    return best_on_validation(candidates(), data.targets[held], criterion, balance)


def _standardiser(name: str, train: np.ndarray) -> Callable[[Pooled], np.ndarray]:
    centre = train.mean(0)
    scale = max((train - centre).std(), 1e-12)
    return lambda pooled: (pooled[name] - centre) / scale


def best_on_validation(
    candidates: Iterator[tuple[Linear, Any]], targets: np.ndarray, criterion: str, balance: bool
) -> Linear:
    """Of models, each with its matrix of the validation examples, the first that does best."""

    def judged(model: Linear, matrix: Any) -> tuple[float, Linear]:
        if not len(targets):
            return 0.0, model
        scores = model.matrix_scores(matrix)
        if isinstance(task := model.task, SeveralLabels):
            task = task.tuned(scores, targets, balance)
        return task.summarise(scores, targets)[criterion], replace(model, task=task)

    with warnings.catch_warnings():
        # Of an extreme C that does not converge, or a label that training lacks: nothing to mend.
        warnings.filterwarnings("ignore", category=UserWarning, module="sklearn")
        return max((judged(*one) for one in candidates), key=lambda pair: pair[0])[1]
