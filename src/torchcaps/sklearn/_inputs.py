"""From scikit-learn's `X`, `y` and `groups` to examples, targets and groups of ours."""

import math
from dataclasses import dataclass
from numbers import Integral
from typing import Any, Self

import numpy as np
import torch
from scipy.sparse import issparse
from sklearn.utils import check_array, check_consistent_length, column_or_1d
from sklearn.utils.multiclass import check_classification_targets, type_of_target

from torchcaps.data import Dataset
from torchcaps.data.images.array_files import has_channels_last
from torchcaps.data.sources import IN_MEMORY
from torchcaps.errors import TorchcapsError

GROUPS = "groups"
_NAME = "CapsuleClassifier"
# From this ratio of its two axes on, an example is taken for channels of a signal, and no image.
_SIGNAL_RATIO = 3


def read_examples(X: Any) -> np.ndarray | list[str]:
    """Texts as a list, and all else as a finite array of numbers with at least two axes."""
    if isinstance(X, torch.Tensor):
        X = (X.float() if X.dtype == torch.bfloat16 else X).numpy(force=True)
    if isinstance(X, str | bytes):
        raise TorchcapsError("X is one string. Give a list of texts, such as [text].")
    if (texts := _texts(X)) is not None:
        return texts
    # Objects become floats. Other types stay, since images of bytes would grow eightfold.
    values = check_array(X, allow_nd=True, estimator=_NAME, input_name="X")
    if values.dtype.kind not in "buif":
        values = check_array(values, dtype=np.float64, allow_nd=True, estimator=_NAME)
    if values.size == 0 or values.ndim > 4:
        raise TorchcapsError(
            "Each example of X must be a row, a signal or an image, with one to three axes and "
            f"at least one value; got X of shape {values.shape}."
        )
    return values


def _texts(X: Any) -> list[str] | None:
    """None if `X` holds no strings. The columns of a row are joined, as those of a table are."""
    if issparse(X):
        return None
    if isinstance(X, list | tuple):
        if not any(isinstance(row, str) or _holds_text(row) for row in X):
            return None
        cells = np.array(X, dtype=object)  # As `str`, each text would be padded to the longest.
    else:
        cells = np.asarray(X)
    if cells.ndim not in (1, 2) or cells.dtype.kind not in "OUT" or not _holds_text(cells.flat):
        return None
    rows = cells.reshape(len(cells), -1).tolist()
    for number, row in enumerate(rows):
        if others := [cell for cell in row if not isinstance(cell, str)]:
            raise TorchcapsError(
                f"X mixes texts with other values: row {number} has {others[0]!r:.40}. Give only "
                'numbers or only strings, with "" for a missing text.'
            )
    return ["\n".join(filter(None, row)) for row in rows]


def _holds_text(cells: Any) -> bool:
    listed = isinstance(cells, list | tuple | np.flatiter)
    return listed and any(isinstance(cell, str) for cell in cells)


@dataclass(frozen=True)
class Layout:
    """How the examples of an `X` are read.

    Attributes:
        kind: As in `Dataset`.
        given: The shape of one example in `X`.
        shape: What it is reshaped to.
        channels_last: Whether the channels are the last axis of `shape`, and not the first.
    """

    kind: str
    given: tuple[int, ...] = ()
    shape: tuple[int, ...] = ()
    channels_last: bool = False

    @classmethod
    def of(cls, examples: np.ndarray | list[str], input_shape: Any) -> Self:
        if isinstance(examples, list):
            if input_shape is not None:
                raise TorchcapsError("input_shape is for numbers, but X holds texts. Leave it out.")
            return cls("text")
        given = examples.shape[1:]
        shape = given if input_shape is None else _checked_shape(input_shape, given)
        if len(shape) == 1:
            return cls("signal", given, (1, *shape))
        if len(shape) == 2 and (min(shape) == 1 or max(shape) >= _SIGNAL_RATIO * min(shape)):
            return cls("signal", given, shape, shape[1] < shape[0])
        if len(shape) == 2:
            return cls("image", given, (1, *shape))
        if shape[1] == 1:
            return cls("signal", given, shape[::2])
        return cls("image", given, shape, has_channels_last(shape))

    def arrange(self, examples: np.ndarray | list[str]) -> Any:
        """The examples as `Dataset.inputs`."""
        if isinstance(examples, list) != (self.kind == "text"):
            found, fitted = ("numbers", "texts") if self.kind == "text" else ("texts", "numbers")
            raise TorchcapsError(f"X holds {found}, but {_NAME} was fitted to {fitted}.")
        if isinstance(examples, list):
            return examples
        if examples.shape[1:] != self.given:
            raise TorchcapsError(
                f"The examples of X have the shape {examples.shape[1:]}, but {_NAME} was fitted "
                f"to {self.given}."
            )
        values = examples.reshape(len(examples), *self.shape)
        if self.channels_last:
            values = np.moveaxis(values, -1, 1)
        if self.kind == "image" and values.dtype != np.uint8:
            with np.errstate(over="ignore"):
                values = check_array(values, dtype=np.float32, allow_nd=True, input_name="X")
        return values


def _checked_shape(input_shape: Any, given: tuple[int, ...]) -> tuple[int, ...]:
    sides = list(input_shape) if np.iterable(input_shape) else [input_shape]
    if not (1 <= len(sides) <= 3 and all(isinstance(s, Integral) and int(s) > 0 for s in sides)):
        raise TorchcapsError(
            "input_shape must be (length,), (channels, length), (height, width) or "
            f"(channels, height, width); got {input_shape!r}."
        )
    shape = tuple(map(int, sides))
    own, wanted = ([side for side in one if side > 1] for one in (given, shape))
    # Reshaping (length, channels) to (channels, length) would succeed, and scramble it.
    if math.prod(shape) != math.prod(given) or (len(own) > 1 and own != wanted):
        raise TorchcapsError(
            f"input_shape {shape} does not fit the examples of X, of shape {given}. It must "
            "have their axes in their order or, if they are flat, as many values."
        )
    return shape


@dataclass(frozen=True)
class Labels:
    """What `y` says.

    Attributes:
        classes: For `classes_`.
        names: Of the classes, in a run folder.
        targets: As in `Dataset`.
        dtype: Of `y`, in which an indicator matrix is answered.
    """

    classes: np.ndarray
    names: tuple[str, ...]
    targets: np.ndarray
    dtype: np.dtype

    @classmethod
    def of(cls, y: Any) -> Self:
        if y is None:
            raise TorchcapsError(f"{_NAME} requires y to be passed, but the target y is None.")
        headings = [str(name) for name in getattr(y, "columns", ())]
        y = y.toarray() if issparse(y) else y
        y = check_array(y, ensure_2d=False, dtype=None, estimator=_NAME, input_name="y")
        if y.ndim == 2 and y.shape[1] > 1:
            if type_of_target(y) != "multilabel-indicator" or not np.isin(y, (0, 1)).all():
                raise TorchcapsError(
                    "Unknown label type: y must hold one label per example, or a column of 0 and "
                    f"1 for each label; got other values in shape {y.shape}."
                )
            classes = np.arange(y.shape[1])
            names = headings if len(set(headings)) == len(classes) else map(str, classes)
            return cls(classes, tuple(names), y.astype(bool), y.dtype)
        y = column_or_1d(y, warn=True)
        try:
            check_classification_targets(y)
            classes, targets = np.unique(y, return_inverse=True)
        except TypeError as error:
            raise TorchcapsError(
                f"The labels in y must be all strings or all numbers, with none missing: {error}."
            ) from error
        if len(classes) == 1:
            raise TorchcapsError(f"y has only one class, {classes[0]}. Give at least two.")
        return cls(classes, tuple(map(str, classes)), targets.astype(np.int64), y.dtype)


def make_dataset(kind: str, inputs: Any, labels: Labels, groups: Any) -> Dataset:
    """All examples as the training split, from which only validation is drawn."""
    check_consistent_length(inputs, labels.targets, groups)
    columns = {}
    if groups is not None:
        numbers: dict[Any, int] = {}  # As text, groups that differ only in case would be merged.
        keys = column_or_1d(np.asarray(groups, dtype=object)).tolist()
        columns[GROUPS] = [str(numbers.setdefault(key, len(numbers))) for key in keys]
    return Dataset(
        kind=kind,
        source=IN_MEMORY,
        inputs=inputs,
        targets=labels.targets,
        labels=labels.names,
        splits={"train": np.arange(len(inputs))},
        names=[f"X[{index}]" for index in range(len(inputs))],
        columns=columns,
        reading={"fixed_range": True} if kind == "image" else {},
    )
