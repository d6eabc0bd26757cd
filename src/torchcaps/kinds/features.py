"""Tables whose columns are quantities or categories of their own, and go by name."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from torchcaps.data import DataOptions, Dataset, Item
from torchcaps.data.features import frame_rows, is_blank
from torchcaps.data.formats.arrays import is_array_file
from torchcaps.data.formats.words import name_key
from torchcaps.data.inputs import gather
from torchcaps.data.labels import label_key
from torchcaps.data.messages import counted, some
from torchcaps.data.paths import as_path
from torchcaps.data.reading import Reading
from torchcaps.data.rows import listed_features
from torchcaps.errors import TorchcapsError, logger
from torchcaps.kinds.base import Fitted, InputOptions, Kind
from torchcaps.kinds.preprocessing import Augmentation, Preprocessing
from torchcaps.kinds.signal.kind import for_signals
from torchcaps.kinds.signal.preprocessing import MOST_DEVIATIONS, SignalPreprocessing
from torchcaps.kinds.store import ArrayStore, Store
from torchcaps.models import ModelSpec

_MOST_CATEGORIES = 100


@dataclass(frozen=True, kw_only=True)
class FeaturePreprocessing(Preprocessing):
    """A number is standardised, and a word becomes a 0 or 1 for each category of its column.

    Attributes:
        names: Of the columns, in the order of the model's inputs.
        numbers: For each column of numbers, the value of a blank, the mean and the scale.
        categories: For each column of words, their keys. A blank is the first, the commonest.
        side: Of the square into which a row is folded, for a model that takes images alone.
    """

    drawn_as = "row"

    names: list[str]
    numbers: dict[str, list[float]]
    categories: dict[str, list[str]]
    side: int | None

    @classmethod
    def fit(cls, rows: np.ndarray, side: int | None) -> Self:
        from sklearn.impute import SimpleImputer
        from sklearn.preprocessing import StandardScaler

        names, numbers, categories = list(rows.dtype.names or ()), {}, {}
        for name in names:
            if rows.dtype[name].hasobject:
                words, counts = np.unique([_word(one) for one in rows[name]], return_counts=True)
                ranked = words[np.argsort(-counts, kind="stable")].tolist()
                categories[name] = [word for word in ranked if word][:_MOST_CATEGORIES] or [""]
                continue
            imputer = SimpleImputer(strategy="median", keep_empty_features=True)
            filled = imputer.fit_transform(rows[name][:, None])
            with np.errstate(all="ignore"):
                scaler = StandardScaler().fit(filled)
            if not np.isfinite(scaler.var_).all():
                raise TorchcapsError(
                    f"The values of the column {name!r} are too large. Scale them."
                )
            scale = max(scaler.scale_[0], np.abs(filled - scaler.mean_).max() / MOST_DEVIATIONS)
            numbers[name] = [float(one) for one in (*imputer.statistics_, *scaler.mean_, scale)]
        return cls(names=names, numbers=numbers, categories=categories, side=side)

    @classmethod
    def restore(cls, settings: Mapping[str, Any], files: Mapping[str, bytes]) -> Self:
        found = cls(**settings)
        if not (
            sorted(found.names) == sorted([*found.numbers, *found.categories])
            and all(found.categories.values())
            and all(len(one) == 3 and one[2] > 0 for one in found.numbers.values())
        ):
            raise ValueError("its columns do not fit their values")
        return found

    @cached_property
    def owners(self) -> np.ndarray:
        """For each of the model's input values, the place of its column."""
        widths = [len(self.categories.get(name, [0])) for name in self.names]
        return np.arange(len(widths)).repeat(widths)

    @cached_property
    def _as_signal(self) -> SignalPreprocessing:
        """Lays a row out for a model, which may be one of images."""
        plain: dict[str, Any] = {"channels": 1, "mean": [[0.0]], "scale": [[1.0]]}
        return SignalPreprocessing(**plain, length=len(self.owners), side=self.side)

    def fold(self, values: np.ndarray) -> Tensor:
        """The model's input, from (examples, values)."""
        return self._as_signal.fold(torch.from_numpy(values)[:, None])

    def model_arguments(self) -> dict[str, Any]:
        return self._as_signal.model_arguments()

    def augmentation(self, description: str) -> Augmentation | None:
        return self._as_signal.augmentation(description)

    def encode_dataset(self, dataset: Dataset) -> Store:
        rows = dataset.inputs
        columns = self.columns_of({name: rows[name] for name in rows.dtype.names}, dataset.source)
        return ArrayStore(self._values(columns), self.fold)

    def collect(self, encoded: Iterable[Any]) -> Store:
        return ArrayStore(np.stack(list(encoded)), self.fold)

    def encode(self, raw: Any) -> np.ndarray:
        return self._values([np.array([cell], object) for cell in self.cells(raw)])[0]

    def cells(self, raw: Any) -> list[Any]:
        """One row's values in the order of `names`. A row without names must be in that order."""
        if names := getattr(getattr(raw, "dtype", None), "names", None):
            raw = dict(zip(names, raw.item(), strict=True))
        if not hasattr(raw, "items"):
            values = raw.flatten().tolist() if isinstance(raw, Tensor) else np.array(raw, object)
            raw = {str(place): one for place, one in enumerate(np.ravel(values), 1)}
        return self.columns_of({str(name): one for name, one in raw.items()}, "A row")

    def columns_of(self, given: Mapping[str, Any], source: str) -> list[Any]:
        """By name. By position if the names differ, and either side has only numbers for them."""
        if {*given} != {*self.names} and (_numbered(given) or _numbered(self.names)):
            if len(given) != len(self.names):
                raise TorchcapsError(
                    f"{source} has {counted(len(given), 'feature')}, but the run takes "
                    f"{len(self.names):,}: {some(self.names)}."
                )
            return list(given.values())
        keys = [name_key(name) for name in given]
        loosely = {key: name for key, name in zip(keys, given, strict=True) if keys.count(key) == 1}
        found = [one if one in given else loosely.get(name_key(one)) for one in self.names]
        if missing := [name for name, one in zip(self.names, found, strict=True) if one is None]:
            raise TorchcapsError(f"{source} lacks the run's column {some(missing)}.")
        return [given[name or ""] for name in found]

    def _values(self, columns: list[np.ndarray]) -> np.ndarray:
        parts = []
        for name, cells in zip(self.names, columns, strict=True):
            if categories := self.categories.get(name):
                words = np.array([_word(cell) or categories[0] for cell in cells], object)
                parts.append(words[:, None] == np.array(categories, object))
                continue
            blank, mean, scale = self.numbers[name]
            if cells.dtype.hasobject:
                cells = np.array([_number(cell, name) for cell in cells])
            parts.append((np.where(np.isnan(cells), blank, cells)[:, None] - mean) / scale)
        with np.errstate(over="ignore"):
            values = np.concatenate(parts, 1, dtype=np.float32)
        if not np.isfinite(values).all():
            name = self.names[self.owners[np.isfinite(values).all(0).argmin()]]
            raise TorchcapsError(f"The column {name!r} holds infinity or a huge value. Replace it.")
        return values

    def separate(self, inputs: Any) -> Iterable[Any]:
        if hasattr(inputs, "columns"):
            return frame_rows(inputs)
        if hasattr(inputs, "items") or isinstance(inputs, np.void):
            return [inputs]
        rows = list(inputs) if isinstance(inputs, Iterable) and not isinstance(inputs, str) else [0]
        is_row = rows and not (
            hasattr(rows[0], "items") or isinstance(rows[0], np.void) or np.ndim(rows[0])
        )
        return [inputs if isinstance(inputs, str) else rows] if is_row else rows

    def gather(self, argument: str, options: DataOptions, reading: Reading) -> Iterator[Item]:
        path = as_path(argument, "INPUT")
        if is_array_file(path):
            return gather(argument, options, reading, "signal", separate=self.separate)
        if path.is_dir():
            raise TorchcapsError(f"{path} is a folder, and this run reads tables. Name each one.")
        rows = listed_features(path, options, reading, self.names, self.categories)
        return (Item(argument, cells, row.problem, row) for row, cells in rows)


def _numbered(names: Iterable[str]) -> bool:
    listed = list(names)
    return any(listed == [str(n + first) for n in range(len(listed))] for first in (0, 1))


def _word(cell: Any) -> str:
    """Spellings are merged as those of labels are. Another file may hold the word as a number."""
    return "" if is_blank(cell) else _word_key(str(cell))


@lru_cache(4096)
def _word_key(word: str) -> str:
    return label_key(word).rstrip(".") or word


def _number(cell: Any, column: str) -> float:
    try:
        return math.nan if is_blank(cell) else float(cell)
    except (TypeError, ValueError):
        raise TorchcapsError(
            f"The column {column!r} holds numbers, but has {cell!r:.40} here."
        ) from None


class FeatureKind(Kind):
    """Models of images and signals take its rows too."""

    name = "features"
    preprocessing = FeaturePreprocessing
    default_model = "feature-capsnet"
    other_models = ("image", "signal")
    rival = "trees"
    recipe_row = "signal"
    by_columns = True

    def fit(
        self, dataset: Dataset, train: np.ndarray, model: ModelSpec, options: InputOptions
    ) -> Fitted:
        side = None
        if model.model_class.kind != self.name:
            model, side = for_signals(model, options)
        fitted = FeaturePreprocessing.fit(dataset.inputs[train], side)
        words = f"; the words of {some(list(fitted.categories))} are categories"
        logger.info(
            f"Training on {counted(len(fitted.names), 'feature')}: {some(fitted.names)}"
            f"{words if fitted.categories else ''}."
        )
        return Fitted.encode(fitted, dataset, train, model)
