"""Signals and rows of features, (channels, length), as the input of an image model.

A model that can convolve along one row gets (channels, 1, length). For the others a signal is
folded into a small square. Either way no value is dropped, rounded or clipped. Sound and long
windows become spectrograms first.
"""

import math
import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from torchcaps.data import Item
from torchcaps.data.dataset import Dataset
from torchcaps.data.formats.recordings import check_channels, read_recording, without_gaps
from torchcaps.data.inputs import gather
from torchcaps.data.options import DataOptions
from torchcaps.data.paths import as_path
from torchcaps.data.reading import Reading
from torchcaps.data.signals.alignment import RecordingForm
from torchcaps.data.stored import StoredArrays
from torchcaps.errors import TorchcapsError, option
from torchcaps.kinds.amounts import parse_amounts
from torchcaps.kinds.preprocessing import Augmentation, Preprocessing
from torchcaps.kinds.signal import spectrogram
from torchcaps.kinds.signal.augment import AMOUNTS, SignalAugmentation
from torchcaps.kinds.signal.store import RecordingStore
from torchcaps.kinds.store import ArrayStore, Store

_FITTED_TO = 1000  # recordings
# One channel of up to this many values may well be a table's columns, each in units of its own.
_MOST_COLUMNS = 100
# A column that is nearly always the same has a tiny deviation, which would blow up its exceptions.
MOST_DEVIATIONS = 4


@dataclass(frozen=True, kw_only=True)
class SignalPreprocessing(Preprocessing):
    """Standardise, and lay out as an image.

    Attributes:
        mean, scale: Of the training signals. (channels, 1), or (1, length) for unlike columns.
        side: Of the square into which a signal is folded. None: it stays one row.
        any_length: Whether shorter signals are padded to `length`, and longer ones scored window
            by window. Otherwise they are refused.
        rate, names, uneven_clock: The `RecordingForm` to which a recording is brought.
        audio: Whether `channels` and `length` are the bands and frames of a spectrogram.
        frame: If not 0, they are those of `log_spectra` with frames of so many samples.
    """

    drawn_as = "signal"

    channels: int
    length: int
    mean: list[list[float]]
    scale: list[list[float]]
    side: int | None = None
    any_length: bool = False
    rate: float | None = None
    names: list[str] = field(default_factory=list)
    uneven_clock: bool = False
    audio: bool = False
    frame: int = 0

    @classmethod
    def fit(cls, dataset: Dataset, train: np.ndarray, side: int | None) -> Self:
        """Fit to the examples `train` of an array (examples, channels, length)."""
        check_channels(dataset.inputs.shape[1], dataset.source)
        if isinstance(dataset.inputs, StoredArrays):
            return cls._fit_recordings(dataset, train, side)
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
            scale = np.maximum(by_column, reach / MOST_DEVIATIONS)
        # Of a constant, the rounding of its mean is all that is left.
        scale = np.where(scale > 1e-12 * np.abs(mean), scale, 1.0)
        return cls(
            channels=channels, length=length, mean=mean.tolist(), scale=scale.tolist(), side=side
        )

    @classmethod
    def _fit_recordings(cls, dataset: Dataset, train: np.ndarray, side: int | None) -> Self:
        form = asdict(dataset.reading.recordings) if dataset.reading.recordings else {}
        rough = cls(channels=1, length=1, mean=[], scale=[], side=side, any_length=True, **form)
        rough = replace(rough, frame=window_frame(dataset))
        lengths = dataset.inputs.sizes[train, 0]
        # A few long ones should not make all others mostly padding.
        usual = lengths.max() <= 2 * np.median(lengths)
        length = int(lengths.max() if usual else np.quantile(lengths, 0.9, method="higher"))
        sample = train[:: len(train) // _FITTED_TO + 1]
        parts = (rough._features(dataset.inputs[row].astype(np.float64)) for row in sample)
        with np.errstate(over="ignore", invalid="ignore"):
            means, variances = np.stack([(one.mean(1), one.var(1)) for one in parts], 1)
            mean, scale = means.mean(0), np.sqrt(variances.mean(0) + means.var(0))
        if not np.isfinite(scale).all():
            raise TorchcapsError(f"The values of {dataset.source} are too large. Scale them down.")
        return replace(
            rough,
            channels=len(mean),
            length=rough._features(np.zeros((1, length))).shape[1],
            mean=mean[:, None].tolist(),
            scale=np.where(scale > 1e-12 * np.abs(mean), scale, 1.0)[:, None].tolist(),
        )

    @classmethod
    def restore(cls, settings: Mapping[str, Any], files: Mapping[str, bytes]) -> Self:
        restored = cls(**settings)
        shapes = ((2, restored.channels, 1), (2, 1, restored.length))
        moments = restored._moments
        if moments.shape not in shapes or not np.isfinite(moments).all() or moments[1].min() <= 0:
            raise ValueError("mean and scale do not fit the signals")
        if (restored.rate or 1) < 0 or (restored.audio and not 1 <= (restored.rate or 0) <= 1e7):
            raise ValueError("the rate is out of range")
        if restored.frame and (restored.frame < 4 or restored.channels % (restored.frame // 2)):
            raise ValueError("the frame does not fit the channels")
        return restored

    def export_metadata(self) -> dict[str, Any]:
        more = {"spectrogram": spectrogram.sizes(self.rate or 1)._asdict()} if self.audio else {}
        return {"preprocessing": self.settings() | more}

    def model_arguments(self) -> dict[str, Any]:
        if self.side is None:
            return {"input_shape": (self.channels, 1, self.length)}
        return {"input_shape": (self.channels * self._folding[1], self.side, self.side)}

    def augmentation(self, description: str) -> Augmentation | None:
        amounts = parse_amounts(description, AMOUNTS, "signals")
        if amounts.get("shift", 0) >= self.length:
            raise TorchcapsError(
                f"{option('augment')} shift={amounts['shift']} would move signals of "
                f"{self.length} samples out of sight. Choose a smaller shift."
            )
        varies = any(amounts.values())
        return SignalAugmentation(self.unfold, self.fold, **amounts) if varies else None

    def encode_dataset(self, dataset: Dataset) -> Store:
        if self.any_length:
            return self.collect(map(self._encode_recording, dataset.inputs))
        shape, inputs = (self.channels, self.length), dataset.inputs
        sizes = inputs.sizes[:, 0] if isinstance(inputs, StoredArrays) else inputs.shape[2:]
        found = (inputs.shape[1], int(max(sizes, key=lambda size: size != self.length)))
        if found != shape:
            raise TorchcapsError(
                f"The run takes signals of the shape (channels, length) = {shape}, but those of "
                f"{dataset.source} have {found}."
            )
        return ArrayStore(dataset.inputs, self._convert)

    def collect(self, encoded: Iterable[Any]) -> Store:
        if self.any_length:
            return RecordingStore(encoded, self.length, self.fold)
        return super().collect(list(encoded))

    def encode(self, raw: Any) -> np.ndarray:
        if isinstance(raw, str | os.PathLike):
            form = RecordingForm(self.rate, self.names, self.audio, self.uneven_clock)
            raw = form.apply(read_recording(as_path(raw, "A recording")), raw)
        values = _numbers(raw)
        if self.any_length:
            return self._encode_recording(values)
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

    def _encode_recording(self, values: np.ndarray) -> np.ndarray:
        channels, values = self._recorded_channels, np.atleast_2d(values)
        if values.ndim == 2 and len(values) != channels:
            values = values.T
        if values.ndim != 2 or len(values) != channels:
            raise TorchcapsError(
                f"A signal must have the shape ({channels}, length); got {values.shape[::-1]}."
            )
        mean, scale = self._moments
        with np.errstate(over="ignore"):
            features = self._features(without_gaps(values, "A signal"))
            encoded = ((features - mean) / scale).astype(np.float32)
        if not np.isfinite(encoded).all():
            raise TorchcapsError("A signal holds a huge value. Replace it.")
        return encoded

    def _features(self, values: np.ndarray) -> np.ndarray:
        if self.frame:
            return spectrogram.log_spectra(values, self.frame)
        return spectrogram.log_mel(values[0], self.rate or 1) if self.audio else values

    def separate(self, inputs: Any) -> Iterable[Any]:
        if isinstance(inputs, str | os.PathLike):
            return [inputs]
        inputs = list(inputs) if isinstance(inputs, Iterator) else inputs
        if isinstance(inputs, list | tuple) and (
            any(isinstance(one, str | os.PathLike) for one in inputs)
            or (self.any_length and len({np.shape(one) for one in inputs}) > 1)
        ):
            return inputs
        values = _numbers(inputs)
        several = values.ndim > 1 and (values.shape[1:] in self._shapes or values.ndim > 2)
        if self.any_length and values.ndim == 2:
            several = self._recorded_channels == 1 and values.shape[1] > 1
        return values if several or values.shape == (0,) else [values]

    def gather(self, argument: str, options: DataOptions, reading: Reading) -> Iterator[Item]:
        return gather(argument, options, reading, "signal", separate=self.separate)

    @property
    def is_spectrogram(self) -> bool:
        return self.audio or self.frame > 0

    @property
    def _recorded_channels(self) -> int:
        return 1 if self.audio else self.channels // (self.frame // 2 or 1)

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


def window_frame(dataset: Dataset) -> int:
    """The `frame` for this data: 0 for sound, and unless it was cut into long windows."""
    if dataset.reading.recordings and dataset.reading.recordings.audio:
        return 0
    return spectrogram.frame_for(dataset.reading.window or 0, dataset.inputs.shape[1])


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
