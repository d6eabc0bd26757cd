"""For each kind of input: its parts, and how the model scores it with some of them hidden."""

import functools
import warnings
import zlib
from abc import ABC, abstractmethod
from dataclasses import replace
from itertools import compress
from typing import Any, ClassVar

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from torch import Tensor
from torch.nn.functional import interpolate

from torchcaps.data.images.decoding import decode_image
from torchcaps.data.scans.files import read_volume
from torchcaps.errors import TorchcapsError, TorchcapsWarning
from torchcaps.explain.scored import Examples
from torchcaps.inference.scoring import apply_model
from torchcaps.kinds.scan.volume import resized
from torchcaps.kinds.store import ArrayStore, Store
from torchcaps.report import pictures, plots

_REGION_TRIALS = 96
# A large encoder hardly notices that a third of a photo is gone. So more is hidden until a few
# trials move the log-odds.
_HIDDEN_SHARES, _PILOT_TRIALS, _NOTICED = (0.3, 0.6, 0.85), 6, 0.5
_INK = 0.1  # A pixel that differs this much from a plain background is part of the object.
# On strokes, small windows did better than random regions: see the guide's measurements.
_STROKES_COVER, _WINDOWS_ACROSS = 1 / 3, 7
_TOKEN_TRIALS = 128
_PICTURE_SIDE = 160


class Parts(ABC):
    """The pixels, samples or tokens of one example.

    `hidden` is always bool (trials, *shape), where `shape` is that of `present`.

    Attributes:
        present: The parts that there is anything to hide in: not background, or a special token.
    """

    present: np.ndarray

    def __init__(self, example: Examples) -> None:
        self.classifier = example.classifier
        self.preprocessing: Any = example.classifier.preprocessing
        self._inputs = example.inputs().cpu()

    @abstractmethod
    def trials(self) -> np.ndarray:
        """What to hide, in order to learn what matters."""

    @abstractmethod
    def share_out(self, hidden: np.ndarray, losses: np.ndarray) -> np.ndarray:
        """Each part's share of the trials' `losses` (trials, labels). Shape (labels, *shape)."""

    @abstractmethod
    def plot(self, values: np.ndarray, title: str, ax: Axes | None) -> Figure:
        """The example, coloured by `values`."""

    @abstractmethod
    def _without(self, hidden: np.ndarray) -> Store: ...

    def scores(self, hidden: np.ndarray) -> Tensor:
        """Shape (trials, classes)."""
        return apply_model(self.classifier.model, self._without(hidden), np.arange(len(hidden)))

    def losses(self, hidden: np.ndarray) -> tuple[np.ndarray, Tensor]:
        """How far each trial lowers each class's log-odds, and the whole input's probabilities."""
        scores = self.scores(np.concatenate([np.zeros((1, *self.present.shape), bool), hidden]))
        odds = self.classifier.calibration.evidence(scores).numpy()
        return np.nan_to_num(odds[0] - odds[1:]), self.classifier.calibration(scores[:1])[0]

    def random_values(self, count: int) -> np.ndarray:
        """Maps that mean nothing, but are as smooth as real ones. Each input has its own."""
        return self._noise(count, np.random.default_rng(zlib.crc32(self._inputs.numpy().tobytes())))

    def _noise(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return rng.standard_normal((count, *self.present.shape))

    def at_own_size(self, values: np.ndarray) -> np.ndarray:
        """From the parts that the model gets to those that the user gave."""
        return values


class _Regions(Parts):
    """Hides random regions, and fits a linear model to what they cost.

    Attributes:
        contrast: How much there is to hide in each part.
        knots: The random numbers along each axis between which a region's outline is drawn.
        ridge: The fit's penalty, relative to the trials' variance. More gives smoother maps.
    """

    contrast: np.ndarray
    knots: tuple[int, ...]
    ridge: ClassVar[float]

    def trials(self) -> np.ndarray:
        # Each part is hidden equally often, or chance would draw a pattern of its own.
        noise = self._noise(_REGION_TRIALS, np.random.default_rng(0))
        *milder, last = np.quantile(noise, 1 - np.array(_HIDDEN_SHARES), axis=0)
        for level in milder:
            losses, whole = self.losses(noise[:_PILOT_TRIALS] > level)
            if np.abs(losses[:, whole.argmax()]).mean() >= _NOTICED:
                return noise > level
        return noise > last

    def _noise(self, count: int, rng: np.random.Generator) -> np.ndarray:
        coarse = torch.from_numpy(rng.standard_normal((count, 1, *self.knots), np.float32))
        size = np.atleast_2d(self.present).shape
        smooth = interpolate(
            coarse, size, mode="trilinear" if size[2:] else "bicubic", align_corners=True
        )
        return smooth.numpy().reshape(count, *self.present.shape)

    def share_out(self, hidden: np.ndarray, losses: np.ndarray) -> np.ndarray:
        # Ridge regression in its dual form, as there are far fewer trials than parts.
        removed = (hidden * self.contrast).reshape(len(hidden), -1)
        ridge = self.ridge * removed.var(0).sum() + 1e-12
        weights = np.linalg.solve(removed @ removed.T + ridge * np.eye(len(hidden)), losses)
        return (weights.T @ removed).reshape(-1, *self.contrast.shape) * self.contrast


class Pixels(_Regions):
    """Hidden pixels take the colour of a plain background, and otherwise turn grey."""

    ridge = 3  # At a tenth of this, the maps of photos are speckled.

    def __init__(self, example: Examples) -> None:
        super().__init__(example)
        self._example, self._image = example, self._inputs[0].numpy()
        background = self.preprocessing.background
        if background is None:
            self._fill, self.knots = 0.5, (6, 6)
            self.contrast = np.ones(self._image.shape[1:], np.float32)
        else:  # Only the object's part of a region counts, so regions can be finer.
            self._fill, self.knots = background, (12, 12)
            self.contrast = np.abs(self._image - background).mean(0)
        self.present = self.contrast > _INK

    def trials(self) -> np.ndarray:
        if not 0 < self.present.mean() < _STROKES_COVER:
            return super().trials()
        rows, columns = map(_windows, self.present.shape)
        windows = (rows[:, None, :, None] & columns[None, :, None]).reshape(-1, *self.present.shape)
        return windows[(windows & self.present).any((1, 2))]

    @functools.cached_property
    def _own(self) -> np.ndarray:
        with warnings.catch_warnings(action="ignore", category=TorchcapsWarning):  # Given already.
            return decode_image(self._example.raw[0], self.preprocessing.channels)

    def picture(self) -> np.ndarray:
        """(channels, height, width) in 0–1. A photo is sharper than the model gets it."""
        side = max(self.present.shape)
        scale = min(_PICTURE_SIDE, *self._own.shape[1:]) / side
        if scale <= 1:
            return self._image
        height, width = (round(scale * one) for one in self.present.shape)
        with warnings.catch_warnings(action="ignore", category=TorchcapsWarning):
            return replace(self.preprocessing, height=height, width=width).encode(self._own)

    def at_own_size(self, values: np.ndarray) -> np.ndarray:
        grid, size = torch.from_numpy(values)[None, None], self._own.shape[1:]
        resized = interpolate(grid, size, mode="bilinear", antialias=True)[0, 0].numpy()
        return resized * (values.size / resized.size)

    def plot(self, values: np.ndarray, title: str, ax: Axes | None) -> Figure:
        return plots.values_over_image(values, self.picture(), title, ax)

    def _without(self, hidden: np.ndarray) -> Store:
        fill = np.float32(self._fill)
        return ArrayStore(
            hidden, lambda some: torch.from_numpy(np.where(some[:, None], fill, self._image))
        )


class Samples(_Regions):
    """Hidden samples take the training signals' mean, in all channels."""

    ridge = 0.3

    def __init__(self, example: Examples) -> None:
        super().__init__(example)
        self.signal = self.preprocessing.unfold(self._inputs)[0].numpy()
        self.contrast = np.abs(self.signal).mean(0)
        self.present = np.ones(len(self.contrast), bool)
        self.knots = (1, min(len(self.contrast), 64))  # So a table's columns are hidden singly.
        self.traces = self.signal
        if self.preprocessing.is_spectrogram:  # Its loudness, in place of a trace for each band.
            self.traces = self.signal.mean(0, keepdims=True)

    def plot(self, values: np.ndarray, title: str, ax: Axes | None) -> Figure:
        return plots.values_behind_signal(values, self.traces, title, ax)

    def _without(self, hidden: np.ndarray) -> Store:
        fold = self.preprocessing.fold
        return ArrayStore(hidden, lambda some: fold(torch.from_numpy(self.signal * ~some[:, None])))


class Voxels(_Regions):
    """Hidden voxels take the volume's median. Pictures show a slice along each axis."""

    ridge = 3
    knots = (4, 4, 4)

    def __init__(self, example: Examples) -> None:
        super().__init__(example)
        self._example, self._volume = example, self.preprocessing.unfold(self._inputs)[0].numpy()
        self._fill = np.float32(np.median(self._volume))
        self.contrast = np.abs(self._volume - self._fill).mean(0)
        self.present = self.contrast > _INK
        self._views = pictures.fullest_slices(self.present)

    def sliced(self, values: np.ndarray) -> np.ndarray:
        """(depth, height, width) as three square slices side by side."""
        square, planes = [max(values.shape)] * 2, (values[view] for view in self._views)
        tiles = [interpolate(torch.from_numpy(one.copy())[None, None], square) for one in planes]
        return torch.cat(tiles, -1)[0, 0].numpy()

    def picture(self) -> np.ndarray:
        return self.sliced(self._volume.mean(0))[None]

    def at_own_size(self, values: np.ndarray) -> np.ndarray:
        size = read_volume(self._example.raw[0], self.preprocessing.channels).shape[1:]
        own = resized(torch.from_numpy(values)[None], size)[0].numpy()
        return own * (values.size / own.size)

    def plot(self, values: np.ndarray, title: str, ax: Axes | None) -> Figure:
        working = resized(torch.from_numpy(values)[None], self.present.shape)[0].numpy()
        return plots.values_over_image(self.sliced(working), self.picture(), title, ax)

    def _without(self, hidden: np.ndarray) -> Store:
        def batch(some: np.ndarray) -> Tensor:
            volumes = np.where(some[:, None], self._fill, self._volume)
            return self.preprocessing.fold(torch.from_numpy(volumes))

        return ArrayStore(hidden, batch)


class Tokens(Parts):
    """Cuts each token out of the text in turn; of a long text, each run of neighbours.

    What is left is encoded afresh, so a model's n-grams and sub-words go with the token.
    """

    def __init__(self, example: Examples) -> None:
        super().__init__(example)
        (self.text,) = example.raw
        self.spans: list[tuple[int, int]] = self.preprocessing.spans(self.text)
        self.present = np.array([end > start for start, end in self.spans], bool)
        # Or words beyond the model's limit would move up in place of the hidden ones.
        self._read = self.text[: max((end for _, end in self.spans), default=0)]

    def trials(self) -> np.ndarray:
        tokens = int(self.present.sum())
        count = min(tokens, _TOKEN_TRIALS)
        run = (self.present.cumsum() - 1) * count // max(tokens, 1)
        return (run == np.arange(count)[:, None]) & self.present

    def share_out(self, hidden: np.ndarray, losses: np.ndarray) -> np.ndarray:
        return losses.T @ (hidden / hidden.sum(1, keepdims=True))

    def plot(self, values: np.ndarray, title: str, ax: Axes | None) -> Figure:
        if not self.present.any():
            raise TorchcapsError("The text has no tokens to plot.")
        words = [self.text[start:end] for start, end in compress(self.spans, self.present)]
        return plots.signed_bars(values[self.present], words, title, ax)

    def _without(self, hidden: np.ndarray) -> Store:
        return self.preprocessing.collect(
            [self.preprocessing.encode(self._cut(one)) for one in hidden]
        )

    def _cut(self, hidden: np.ndarray) -> str:
        pieces, position = [], 0
        for start, end in compress(self.spans, hidden):
            pieces.append(self._read[position:start])
            position = max(position, end)
        pieces.append(self._read[position:])
        return " ".join(piece.strip(" ") for piece in pieces if piece.strip(" "))


_PARTS: dict[str | None, type[Parts]] = {
    "image": Pixels,
    "signal": Samples,
    "text": Tokens,
    "volume": Voxels,
}


def parts_of(example: Examples) -> Parts:
    """Those of one example."""
    found = _PARTS.get(example.classifier.preprocessing.drawn_as)
    if found is None:
        name = example.classifier.run.config.kind
        raise TorchcapsError(
            f"Importance is for images, texts, signals and volumes, and not for {name}s."
        )
    return found(example)


def _windows(side: int) -> np.ndarray:
    """Stretches of one axis that overlap by half. Shape (windows, side)."""
    half = np.arange(side) * 2 * _WINDOWS_ACROSS // side
    last = np.arange(2 * _WINDOWS_ACROSS + 1)[:, None]
    return (half == last) | (half == last - 1)
