"""Fitting signals to a model of images."""

import numpy as np

from torchcaps.data import Dataset
from torchcaps.errors import TorchcapsError, logger, option
from torchcaps.kinds.base import Fitted, InputOptions, Kind
from torchcaps.kinds.image.kind import enlarged_size
from torchcaps.kinds.signal.preprocessing import SignalPreprocessing, window_frame
from torchcaps.models import ModelSpec

_LEAST_SIDE = 16  # Of a folded signal, for a model that would take any size.


class SignalKind(Kind):
    """A signal's samples may be unlike columns, so only a recording's are moved unasked."""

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
        fitted = SignalPreprocessing.fit(dataset, train, side)
        if fitted.is_spectrogram:
            logger.info(
                f"Training on spectrograms of {fitted.channels} bands and {fitted.length} frames."
            )
        return Fitted.encode(fitted, dataset, train, model)

    def unasked_augmentation(self, dataset: Dataset, recipes: str) -> str:
        if window_frame(dataset):
            return "roll,noise=2"  # Otherwise it leans on a few bands, which a new speed moves.
        sound = dataset.reading.get("recordings", {}).get("audio")
        return "roll,scale=0.1,stretch=0.05" if sound or "window" in dataset.reading else "none"
