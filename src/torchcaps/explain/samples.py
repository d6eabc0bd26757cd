"""The samples of a signal: as the model gets them, and as the user gave them."""

import os
import warnings
from collections.abc import Sequence

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from torch import Tensor

from torchcaps.data.formats.recordings import read_recording, without_gaps
from torchcaps.data.paths import as_path
from torchcaps.data.signals.alignment import RecordingForm
from torchcaps.errors import TorchcapsWarning
from torchcaps.explain.regions import Regions
from torchcaps.explain.scored import Examples
from torchcaps.inference.scoring import BATCH_SIZE, evaluating
from torchcaps.kinds.signal import spectrogram
from torchcaps.report import plots

_LONG = 4  # times the model's input. Beyond it, only windows are hidden.


class Samples(Regions):
    """Hidden samples, or frames of a spectrogram, take the training signals' mean.

    Attributes:
        own: The whole signal in the user's values, (channels, samples).
        start, step, unit: The time of its first sample, and from each to the next.
        room: The samples that the model takes at once, or those of `own` if they are more.
    """

    def __init__(self, example: Examples) -> None:
        super().__init__(example)
        fitted = self.preprocessing
        with warnings.catch_warnings(action="ignore", category=TorchcapsWarning):  # Given already.
            self.own = self._read(example.raw[0])
        encoded = fitted.encode(self.own)
        self.whole = encoded if fitted.any_length else fitted.unfold(self._inputs)[0].numpy()
        self.fills, self.present = 0 * self.whole[None], np.ones(self.whole.shape[1], bool)
        if len(self.present) > _LONG * fitted.length:
            self.rounds = 0

        self._frame, self._hop = fitted.frame or 1, fitted.frame // 4 or 1
        if fitted.audio:
            self._frame, self._hop, _ = spectrogram.sizes(fitted.rate)
        self.room = max(self.own.shape[1], (fitted.length - 1) * self._hop + self._frame)
        self.step: float = 1 / (fitted.rate or 1)
        self.unit = "seconds" if fitted.rate else "sample"
        self.start = example.starts[0] * self.step
        numbered = [f"no. {n + 1}" for n in range(len(self.own)) if len(self.own) > 1]
        self.names: Sequence[str] = fitted.names or numbered
        self._known: dict[int, Tensor] = {}

    def _read(self, raw: object) -> np.ndarray:
        fitted = self.preprocessing
        if isinstance(raw, str | os.PathLike):
            form = RecordingForm(fitted.rate, fitted.names, fitted.audio, fitted.uneven_clock)
            raw = form.apply(read_recording(as_path(raw, "A recording")), raw)
        given = np.atleast_2d(raw.double().numpy(force=True) if isinstance(raw, Tensor) else raw)  # type: ignore[call-overload]
        channels = fitted._recorded_channels
        turned = given.ndim == 2 and len(given) != channels == given.shape[1]
        values = (given.T if turned else given).reshape(channels, -1)
        return without_gaps(values.astype(float), "A signal")

    def fold(self, inputs: Tensor) -> Tensor:
        return self.preprocessing.fold(inputs)

    def scores(self, hidden: np.ndarray, turns: np.ndarray | None = None) -> Tensor:
        """A recording is scored as `predict` does it, but each distinct window only once."""
        if len(self.present) == self.preprocessing.length:
            return super().scores(hidden)
        found = []
        with evaluating(self.classifier.model, "scores", few=False) as run:

            def remembering(batch: Tensor) -> Tensor:
                keys = [hash(one.tobytes()) for one in batch.numpy()]
                if new := {key: row for row, key in enumerate(keys) if key not in self._known}:
                    self._known |= zip(new, run(batch[[*new.values()]]).cpu(), strict=True)
                return torch.stack([self._known[key] for key in keys])

            for some in np.array_split(hidden, len(hidden) * self.whole.size // 2**24 + 1):
                store = self.preprocessing.collect(self.whole * ~one for one in some)
                outputs = store.outputs(remembering, np.arange(len(some)), BATCH_SIZE)
                found += [scores for _, scores in outputs]
        return torch.cat(found)

    def spread(self, values: np.ndarray, count: int) -> np.ndarray:
        """The values of the model's samples or frames, at `count` even steps through `own`."""
        centres = np.arange(len(values)) * self._hop + self._frame / 2
        return np.interp((np.arange(count) + 0.5) * self.own.shape[1] / count, centres, values)

    def at_own_size(self, values: np.ndarray) -> np.ndarray:
        return self.spread(values, self.own.shape[1]) / self._hop

    def plot(self, values: np.ndarray, title: str, ax: Axes | None) -> Figure:
        times = self.start + self.step * np.arange(self.own.shape[1])
        return plots.values_behind_signal(values, self.own, times, (title, self.unit), ax)
