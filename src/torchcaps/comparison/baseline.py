"""The quick linear model that `train` holds its result against. Nothing about it is tuned."""

import warnings
from typing import Any, NamedTuple

import numpy as np
from torch.nn.functional import adaptive_avg_pool2d, adaptive_avg_pool3d

from torchcaps.data import Dataset, Split
from torchcaps.data.targets import multi_hot
from torchcaps.kinds import Store
from torchcaps.tasks import task_of

# Each limit keeps it to some ten seconds. The first two count characters.
_MOST_SPELLED, _MOST_READ = 2_000_000, 20_000_000
_MOST_VALUES = 50_000_000
_LARGEST_SIDE, _VOLUME_SIDE = 32, 12
_BATCH_VALUES = 2**20


class Baseline(NamedTuple):
    """A linear model's name, and its figures on the test split."""

    name: str
    figures: dict[str, float]


def quick_baseline(data: Dataset, split: Split, store: Store) -> Baseline | None:
    """None without a test split, or where it would not be quick. It trains on validation too."""
    test = split["test"]
    if not len(test):
        return None
    if store.has_one_shape():
        name, answers = (
            f"{task_of(data).linear_name} on the inputs",
            _logistic_answers(data, split, store),
        )
    elif all(isinstance(text, str) for text in data.inputs):
        size = sum(map(len, data.inputs))
        characters = size <= _MOST_SPELLED
        model = "linear SVM" if data.task == "classify" else task_of(data).linear_name
        name = f"{model} on TF-IDF of words{' and characters' if characters else ''}"
        answers = svm_answers(data, split, characters=characters) if size <= _MOST_READ else None
    else:
        return None
    if answers is None:
        return None
    return Baseline(name, {"examples": len(test), **judge(answers, data, test)})


def judge(answers: np.ndarray, data: Dataset, rows: np.ndarray) -> dict[str, float]:
    """The figures of answers for these rows, which have the form of their targets."""
    if data.task != "classify":
        return task_of(data).judge(answers, data.targets[rows])
    scores = multi_hot(answers, len(data.labels)).astype(np.float32)
    return task_of(data).summarise(scores, data.targets[rows])


def svm_answers(data: Dataset, split: Split, *, characters: bool = True) -> np.ndarray:
    """For the test texts, from TF-IDF of word 1- and 2-grams and of character 1- to 5-grams."""
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.pipeline import make_pipeline, make_union
    from sklearn.svm import LinearSVC

    parts = [TfidfVectorizer(ngram_range=(1, 2), token_pattern=r"\w+|[^\w\s]", sublinear_tf=True)]
    if characters:
        parts += [
            TfidfVectorizer(analyzer="char_wb", ngram_range=(1, 5), min_df=2, sublinear_tf=True)
        ]
    machines = task_of(data).one_by_one(LinearSVC(C=0.5, class_weight="balanced", random_state=0))
    texts = np.array(data.inputs, dtype=object)
    return _answers(make_pipeline(make_union(*parts), machines), texts, data, split)


def _logistic_answers(data: Dataset, split: Split, store: Store) -> np.ndarray | None:
    from sklearn.linear_model import LogisticRegression

    def values(rows: np.ndarray) -> np.ndarray:
        batch = store.batch(rows).float()
        if batch.ndim == 4 and min(batch.shape[2:]) > _LARGEST_SIDE:
            batch = adaptive_avg_pool2d(batch, _LARGEST_SIDE)
        if batch.ndim == 5:
            sides: Any = [min(side, _VOLUME_SIDE) for side in batch.shape[2:]]
            batch = adaptive_avg_pool3d(batch, sides)
        return batch.flatten(1).numpy()

    rows = np.arange(len(data))
    if len(rows) * values(rows[:1]).size > _MOST_VALUES:
        return None
    count = max(1, _BATCH_VALUES // store.batch(rows[:1]).numel())
    matrix = np.concatenate([values(rows[start : start + count]) for start in rows[::count]])
    matrix -= matrix[split["train"]].mean(0)
    matrix /= max(matrix[split["train"]].std(), 1e-12)
    model = LogisticRegression(C=0.05)  # Like scikit-learn's default on pixels from 0 to 1.
    return _answers(task_of(data).adapt_estimator(model), matrix, data, split)


def _answers(estimator: Any, inputs: np.ndarray, data: Dataset, split: Split) -> np.ndarray:
    rows, test = np.concatenate([split["train"], split["validation"]]), split["test"]
    # It may not converge, or training may lack a label: there is nothing for the user to mend.
    with warnings.catch_warnings(action="ignore"):
        answers = estimator.fit(inputs[rows], data.targets[rows]).predict(inputs[test])
    return answers.astype(data.targets.dtype).reshape(data.targets[test].shape)
