"""Signals and rows of features, (channels, length), as the input of an image model.

A model that can convolve along one row gets (channels, 1, length). For the others a signal is
folded into a small square. Either way no value is dropped, rounded or clipped.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from torchcaps.data import Item
from torchcaps.data.dataset import DataOptions, Dataset
from torchcaps.data.images.array_files import is_array_file, list_arrays
from torchcaps.data.paths import as_path
from torchcaps.errors import TorchcapsError, logger, option
from torchcaps.kinds.amounts import BELOW_ONE, parse_amounts
from torchcaps.kinds.base import Fitted, InputOptions, Kind
from torchcaps.kinds.image.kind import enlarged_size
from torchcaps.kinds.preprocessing import Augmentation, Preprocessing, uniform
from torchcaps.kinds.store import ArrayStore, Store
from torchcaps.models import ModelSpec

_LEAST_SIDE = 16  # Of a folded signal, for a model that would take any size.
# One channel of up to this many values may well be a table's columns, each in units of its own.
_MOST_COLUMNS = 100
# A column that is nearly always the same has a tiny deviation, which would blow up its exceptions.
_MOST_DEVIATIONS = 4
_AMOUNTS = {
    "shift": (2, 1e12, "a whole number of samples"),
    "scale": (0.1, BELOW_ONE, "a share from 0 to below 1"),
    "noise": (0.1, 1e12, "a number of standard deviations"),
}


@dataclass(frozen=True, kw_only=True)
class SignalPreprocessing(Preprocessing):
    """Standardise, and lay out as an image.

    Attributes:
        mean, scale: Of the training signals. (channels, 1), or (1, length) for unlike columns.
        side: Of the square into which a signal is folded. None: it stays one row.
    """

    drawn_as = "signal"

    channels: int
    length: int
    mean: list[list[float]]
    scale: list[list[float]]
    side: int | None = None

    @classmethod
    def fit(cls, dataset: Dataset, train: np.ndarray, side: int | None) -> Self:
        """Fit to the examples `train` of an array (examples, channels, length)."""
        signals = dataset.inputs[train]
        _, channels, length = signals.shape
        with np.errstate(over="ignore", invalid="ignore"):
            mean = signals.mean((0, 2), dtype=np.float64)[:, None]
            scale = signals.std((0, 2), dtype=np.float64)[:, None]
            by_column = signals.std(0, dtype=np.float64)
        if not np.isfinite(scale).all():
            raise TorchcapsError(f"The values of {dataset.source} are too large. Scale them down.")
        if channels == 1 and (length <= _MOST_COLUMNS or np.median(by_column) < scale.item() / 10):
            mean = signals.mean(0, dtype=np.float64)
            reach = np.maximum(signals.max(0) - mean, mean - signals.min(0))
            scale = np.maximum(by_column, reach / _MOST_DEVIATIONS)
        # Of a constant, the rounding of its mean is all that is left.
        scale = np.where(scale > 1e-12 * np.abs(mean), scale, 1.0)
        return cls(
            channels=channels, length=length, mean=mean.tolist(), scale=scale.tolist(), side=side
        )

    @classmethod
    def restore(cls, settings: Mapping[str, Any], files: Mapping[str, bytes]) -> Self:
        restored = cls(**settings)
        shapes = ((2, restored.channels, 1), (2, 1, restored.length))
        moments = restored._moments
        if moments.shape not in shapes or not np.isfinite(moments).all() or moments[1].min() <= 0:
            raise ValueError("mean and scale do not fit the signals")
        return restored

    def model_arguments(self) -> dict[str, Any]:
        if self.side is None:
            return {"input_shape": (self.channels, 1, self.length)}
        return {"input_shape": (self.channels * self._folding[1], self.side, self.side)}

    def augmentation(self, description: str) -> Augmentation | None:
        amounts = parse_amounts(description, _AMOUNTS, "signals")
        if amounts.get("shift", 0) >= self.length:
            raise TorchcapsError(
                f"{option('augment')} shift={amounts['shift']} would move signals of "
                f"{self.length} samples out of sight. Choose a smaller shift."
            )
        return _Augmentation(self.unfold, self.fold, **amounts) if any(amounts.values()) else None

    def encode_dataset(self, dataset: Dataset) -> Store:
        if (found := dataset.inputs.shape[1:]) != (shape := (self.channels, self.length)):
            raise TorchcapsError(
                f"The run takes signals of the shape (channels, length) = {shape}, but those of "
                f"{dataset.source} have {found}."
            )
        return ArrayStore(dataset.inputs, self._convert)

    def encode(self, raw: Any) -> np.ndarray:
        values = _numbers(raw)
        shape = (self.channels, self.length)
        if values.shape == shape[::-1] != shape:
            values = values.T
        if values.shape not in self._shapes:
            raise TorchcapsError(
                f"A signal must have the shape (channels, length) = {shape}; got {values.shape}."
            )
        encoded = self._convert(values.reshape(1, *shape))[0]
        if not encoded.isfinite().all():
            raise TorchcapsError("A signal holds NaN, infinity or a huge value. Replace those.")
        return encoded.numpy()

    def separate(self, inputs: Any) -> Iterable[Any]:
        values = _numbers(inputs)
        several = values.ndim > 1 and (values.shape[1:] in self._shapes or values.ndim > 2)
        return values if several or values.shape == (0,) else [values]

    def gather(
        self, argument: str, options: DataOptions, reading: Mapping[str, Any]
    ) -> Iterator[Item]:
        path = as_path(argument, "INPUT")
        arrays = list_arrays(path) if is_array_file(path) else []
        if len(arrays) != 1:
            problem = "is no file of one array" if path.exists() else "does not exist"
            raise TorchcapsError(f"{path} {problem}. Save the signals as .npy, one in each row.")
        for row, signal in enumerate(self.separate(arrays[0].read()), 1):
            yield Item(argument, signal, row=row)

    @property
    def _shapes(self) -> set[tuple[int, ...]]:
        """Those in which one signal may come."""
        channels, length = self.channels, self.length
        return {(channels * length,), (channels, length), (length, channels), (channels, 1, length)}

    @cached_property
    def _moments(self) -> np.ndarray:
        return np.array([self.mean, self.scale], dtype=np.float64)

    @property
    def _folding(self) -> tuple[int, int]:
        """How many pixels a sample fills, and how many samples share a pixel as its channels."""
        pixels = (self.side or 1) ** 2
        return max(1, pixels // self.length), math.ceil(self.length / pixels)

    def _convert(self, signals: np.ndarray) -> Tensor:
        mean, scale = self._moments
        with np.errstate(over="ignore"):  # In float64, lest a large offset swallow the variation.
            standard = ((signals - mean) / scale).astype(np.float32, order="C")
        return self.fold(torch.from_numpy(standard))

    def fold(self, signals: Tensor) -> Tensor:
        """From (batch, channels, length). Time runs through the pixels in reading order."""
        if self.side is None:
            return signals[:, :, None]
        repeats, depth = self._folding
        line = signals.repeat_interleave(repeats, dim=2)
        line = pad(line, (0, self.side**2 * depth - line.shape[2]))
        square = line.unflatten(2, (self.side, self.side, depth))
        return square.movedim(4, 2).flatten(1, 2).contiguous()

    def unfold(self, images: Tensor) -> Tensor:
        if self.side is None:
            return images[:, :, 0]
        repeats, depth = self._folding
        line = images.unflatten(1, (self.channels, depth)).movedim(2, 4).flatten(2)
        return line[..., : self.length * repeats : repeats]


class SignalKind(Kind):
    """A signal's samples may be unlike columns, so none is shifted unless the user asks."""

    name = "signal"
    preprocessing = SignalPreprocessing
    default_model = "mff-capsnet"
    other_models = ("image",)
    baseline_model = "cnn"

    def fit(
        self, dataset: Dataset, train: np.ndarray, model: ModelSpec, options: InputOptions
    ) -> Fitted:
        if options.set.get("decoder"):
            raise TorchcapsError(
                "A decoder draws values from 0 to 1, and so no signals. "
                f"Leave it out of {option('set')}."
            )
        model, side = model.with_arguments(decoder=False), None
        if not (model.model_class.convolves_rows or model.model_class.kind == self.name):
            side, _ = enlarged_size(model, (_LEAST_SIDE, _LEAST_SIDE))
            logger.info(f"{model.name} takes images only; folding each signal into {side}x{side}.")
        return Fitted.encode(SignalPreprocessing.fit(dataset, train, side), dataset, train, model)


@dataclass(frozen=True)
class _Augmentation:
    """Each standardised signal gets its own amounts.

    Attributes:
        shift: Up to so many samples each way. The gap is filled with the mean.
        scale: The share by which the amplitude may grow or shrink.
        noise: The deviation of added Gaussian noise.
    """

    unfold: Callable[[Tensor], Tensor] = field(compare=False)
    fold: Callable[[Tensor], Tensor] = field(compare=False)
    shift: int = 0
    scale: float = 0.0
    noise: float = 0.0

    def __call__(self, images: Tensor, generator: torch.Generator) -> Tensor:
        signals = self.unfold(images)
        batch, _, length = signals.shape
        draw: dict[str, Any] = {"generator": generator, "device": generator.device}
        if self.shift:
            starts = torch.randint(2 * self.shift + 1, (batch,), **draw).to(signals.device)
            windows = pad(signals, (self.shift, self.shift)).unfold(2, length, 1)
            signals = windows[torch.arange(batch, device=signals.device), :, starts]
        if self.scale:
            gain = uniform((batch, 1, 1), generator, signals) * 2 - 1
            signals = signals * (1 + gain * self.scale)
        if self.noise:
            signals = signals + self.noise * torch.randn(signals.shape, **draw).to(signals)
        return self.fold(signals)


def _numbers(raw: Any) -> np.ndarray:
    if isinstance(raw, Tensor):
        raw = raw.detach().cpu().double()
    try:
        values = np.asarray(list(raw) if isinstance(raw, Iterator) else raw)
    except ValueError as error:
        raise TorchcapsError("Signals must all have the same length. Cut or pad them.") from error
    if values.dtype.kind not in "buif":
        raise TorchcapsError(f"A signal must be an array of numbers; got {values.dtype}.")
    return values
