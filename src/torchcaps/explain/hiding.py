"""For each kind of input: its parts, and how the model scores it with some of them hidden."""

import functools
import warnings
from collections.abc import Sequence
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.ndimage import gaussian_filter
from torch import Tensor
from torch.nn.functional import interpolate

from torchcaps.data.features import is_blank
from torchcaps.data.formats.images import decode_image
from torchcaps.data.formats.volumes import read_volume
from torchcaps.errors import TorchcapsError, TorchcapsWarning
from torchcaps.explain.parts import Parts
from torchcaps.explain.regions import VISIBLE, Regions
from torchcaps.explain.samples import Samples
from torchcaps.explain.scored import Examples
from torchcaps.kinds.store import Store
from torchcaps.report import pictures, plots

# An image is a drawing or a cut-out if this share of it is exactly the background.
_DRAWN_FROM, _EXACT = 0.1, 0.002
_TOKEN_TRIALS = 128
_PICTURE_SIDE = 160


def _fills(whole: np.ndarray, plain: float) -> np.ndarray:
    """A plain colour, and the input blurred over an eighth of each side."""
    blurred = gaussian_filter(whole, [0, *np.divide(whole.shape[1:], 8)], mode="nearest")
    return np.stack([np.full_like(whole, plain), blurred])


class Pixels(Regions):
    """Hidden pixels take the colour of a plain background, or turn grey. Grey photos are blurred.

    A plain patch in a photo is itself something to see. But only that hides a colour, or the
    strokes and outline of what is drawn on one exact shade.
    """

    def __init__(self, example: Examples) -> None:
        super().__init__(example)
        self._example, self.whole = example, self._inputs[0].numpy()
        background = self.preprocessing.background
        self.fills = _fills(self.whole, 0.5 if background is None else background)
        self.present = (np.abs(self.whole - self.fills[0]).mean(0) > VISIBLE) | (background is None)
        is_drawn = (np.abs(self.whole - self.fills[0]) < _EXACT).mean() > _DRAWN_FROM
        if not (is_drawn or np.ptp(self.whole, axis=0).any()):
            self.fills = self.fills[1:]

    def fold(self, inputs: Tensor) -> Tensor:
        return inputs

    @functools.cached_property
    def _own(self) -> np.ndarray:
        with warnings.catch_warnings(action="ignore", category=TorchcapsWarning):  # Given already.
            return decode_image(self._example.raw[0], self.preprocessing.channels)

    def picture(self) -> np.ndarray:
        """(channels, height, width) in 0–1. A photo is sharper than the model gets it."""
        side = max(self.present.shape)
        scale = min(_PICTURE_SIDE, *self._own.shape[1:]) / side
        if scale <= 1:
            return self.whole
        height, width = (round(scale * one) for one in self.present.shape)
        with warnings.catch_warnings(action="ignore", category=TorchcapsWarning):
            return replace(self.preprocessing, height=height, width=width).encode(self._own)

    def at_own_size(self, values: np.ndarray) -> np.ndarray:
        grid, size = torch.from_numpy(values)[None, None], self._own.shape[1:]
        resized = interpolate(grid, size, mode="bilinear", antialias=True)[0, 0].numpy()
        return resized * (values.size / resized.size)

    def plot(self, values: np.ndarray, title: str, ax: Axes | None) -> Figure:
        return plots.values_over_image(values, self.picture(), title, ax)


class Voxels(Regions):
    """Hidden voxels take the volume's median. Pictures show a slice along each axis."""

    def __init__(self, example: Examples) -> None:
        super().__init__(example)
        self._example, self.whole = example, self.preprocessing.unfold(self._inputs)[0].numpy()
        self.fills = _fills(self.whole, float(np.median(self.whole)))
        self.present = np.abs(self.whole - self.fills[0]).mean(0) > VISIBLE
        self._views = pictures.fullest_slices(self.present)
        self._working: np.ndarray | None = None  # What `at_own_size` was given.

    def fold(self, inputs: Tensor) -> Tensor:
        return self.preprocessing.fold(inputs)

    def look_at(self, values: np.ndarray) -> None:
        if values.max() > 0:
            peak = np.unravel_index(values.argmax(), values.shape)
            self._views = [(*[slice(None)] * axis, int(at)) for axis, at in enumerate(peak)]

    def sliced(self, values: np.ndarray) -> np.ndarray:
        """(depth, height, width) as three square slices side by side."""
        square, planes = [max(values.shape)] * 2, (values[view] for view in self._views)
        tiles = [interpolate(torch.from_numpy(one.copy())[None, None], square) for one in planes]
        return torch.cat(tiles, -1)[0, 0].numpy()

    def picture(self) -> np.ndarray:
        return self.sliced(self.whole.mean(0))[None]

    def at_own_size(self, values: np.ndarray) -> np.ndarray:
        self._working = values
        volume = read_volume(self._example.raw[0], self.preprocessing.channels)
        own = self.preprocessing.on_grid_of(volume, values)
        return own * (np.abs(values).sum() / (np.abs(own).sum() or 1))

    def plot(self, values: np.ndarray, title: str, ax: Axes | None) -> Figure:
        working = values if self._working is None else self._working
        self.look_at(working)
        return plots.values_over_image(self.sliced(working), self.picture(), title, ax)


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

    def values(self, classes: Sequence[int]) -> np.ndarray:
        tokens = int(self.present.sum())
        count = min(tokens, _TOKEN_TRIALS)
        run = (self.present.cumsum() - 1) * count // max(tokens, 1)
        hidden = (run == np.arange(count)[:, None]) & self.present
        return self.losses(hidden)[:, classes].T @ (hidden / hidden.sum(1, keepdims=True))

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


def _spelled(cell: Any) -> str:
    return "blank" if is_blank(cell) else f"{cell:g}" if type(cell) is float else str(cell)


class Cells(Parts):
    """Leaves each column of a row blank in turn, so that it takes the column's typical value.

    Attributes:
        text, spans: The row written out, and where each column lies in that.
    """

    def __init__(self, example: Examples) -> None:
        super().__init__(example)
        self._cells = self.preprocessing.cells(example.raw[0])
        self.present = np.ones(len(self._cells), bool)
        self._shown = [
            f"{name} = {_spelled(cell)}"
            for name, cell in zip(self.preprocessing.names, self._cells, strict=True)
        ]
        self.text = ", ".join(self._shown)
        ends = np.cumsum([len(one) + 2 for one in self._shown]) - 2
        self.spans = [(end - len(one), end) for one, end in zip(self._shown, ends, strict=True)]

    def values(self, classes: Sequence[int]) -> np.ndarray:
        return self.losses(np.eye(len(self._cells), dtype=bool))[:, classes].T

    def plot(self, values: np.ndarray, title: str, ax: Axes | None) -> Figure:
        return plots.signed_bars(values, self._shown, title, ax)

    def _without(self, hidden: np.ndarray) -> Store:
        encode = self.preprocessing.encode
        whole, blank = encode(self._cells), encode([None] * len(self._cells))
        return self.preprocessing.collect(
            np.where(hidden[:, self.preprocessing.owners], blank, whole)
        )


_PARTS: dict[str | None, type[Parts]] = {
    "image": Pixels,
    "row": Cells,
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
            f"Importance is for images, texts, signals, volumes and features, and not for {name}s."
        )
    return found(example)
