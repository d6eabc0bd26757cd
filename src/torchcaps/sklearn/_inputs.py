"""scikit-learn's own checks of `X`, `y` and `groups`, whose messages its tools expect."""

from typing import Any

import numpy as np
from scipy.sparse import issparse
from sklearn.utils import check_array, column_or_1d
from sklearn.utils.multiclass import check_classification_targets

from torchcaps.data.example_shape import ExampleShape
from torchcaps.data.features import frame_features
from torchcaps.data.load.memory import as_array, as_texts
from torchcaps.errors import TorchcapsError, reporting

Layout = ExampleShape  # For `_migrate`: the oldest pickles look for it here.
_NAME = "CapsuleClassifier"


def checked_examples(X: Any, kind: str | None = None) -> np.ndarray | list[str]:
    """Texts as a list, a frame of features as rows, and all else as numbers with two axes or more.

    Args:
        kind: That of a fitted estimator's examples.
    """
    if (rows := frame_features(X, kind)) is not None:
        return rows
    if not issparse(X) and (texts := as_texts(X := as_array(X))) is not None:
        return texts
    # Objects become floats. Other types stay, since images of bytes would grow eightfold.
    checks = {"allow_nd": True, "ensure_all_finite": "allow-nan", "estimator": _NAME}
    values = check_array(X, **checks, input_name="X")
    if values.dtype.kind not in "buif":
        values = check_array(values, dtype=np.float64, **checks)
    return values


def checked_labels(y: Any) -> tuple[np.ndarray, np.ndarray]:
    """`y` as a label per example or an indicator matrix, and `classes_`."""
    if y is None:
        raise TorchcapsError(f"{_NAME} requires y to be passed, but the target y is None.")
    y = check_array(as_array(y), ensure_2d=False, dtype=None, estimator=_NAME, input_name="y")
    if y.ndim == 2 and y.shape[1] > 1:
        return y, np.arange(y.shape[1])
    y = column_or_1d(y, warn=True)
    problem = "The labels in y must be all strings or all numbers, with none missing"
    with reporting(problem, of=TypeError):
        check_classification_targets(y)
        classes = np.unique(y)
    if len(classes) == 1:
        raise TorchcapsError(f"y has only one class, {classes[0]}. Give at least two.")
    return y, classes


def group_cells(groups: Any) -> list[str]:
    """Numbered, since as text two groups that differ only in case would be merged."""
    numbers: dict[Any, int] = {}
    keys = column_or_1d(np.asarray(groups, dtype=object)).tolist()
    return [str(numbers.setdefault(key, len(numbers))) for key in keys]
