"""Fitting signals to a model of images."""

import numpy as np

from torchcaps.data import Dataset
from torchcaps.errors import TorchcapsError, logger, option
from torchcaps.kinds.base import Fitted, InputOptions, Kind
from torchcaps.kinds.image.kind import enlarged_size
from torchcaps.kinds.signal.preprocessing import SignalPreprocessing, window_frame
from torchcaps.kinds.store import Store
from torchcaps.models import ModelSpec, Recipe

_LEAST_SIDE = 16  # Of a folded signal, for a model that would take any size.


def for_signals(model: ModelSpec, options: InputOptions) -> tuple[ModelSpec, int | None]:
    """The model without a decoder, and the side of the square that it needs in place of a row."""
    if options.set.get("decoder"):
        raise TorchcapsError(
            "A decoder draws values from 0 to 1, and so no signals or features. "
            f"Leave it out of {option('set')}."
        )
    model = model.with_arguments(decoder=False)
    if model.model_class.convolves_rows or model.model_class.kind == "signal":
        return model, None
    side, _ = enlarged_size(model, (_LEAST_SIDE, _LEAST_SIDE))
    logger.info(f"{model.name} takes images only; folding each example into {side}x{side}.")
    return model, side


class SignalKind(Kind):
    """A signal's samples may be unlike columns, so only a recording's are moved unasked."""

    name = "signal"
    preprocessing = SignalPreprocessing
    default_model = "mff-capsnet"
    other_models = ("image",)
    baseline_model = "cnn"
    by_columns = True

    def fit(
        self, dataset: Dataset, train: np.ndarray, model: ModelSpec, options: InputOptions
    ) -> Fitted:
        model, side = for_signals(model, options)
        fitted = SignalPreprocessing.fit(dataset, train, side)
        if fitted.is_spectrogram:
            logger.info(
                f"Training on spectrograms of {fitted.channels} bands and {fitted.length} frames."
            )
        return Fitted.encode(fitted, dataset, train, model)

    def choose_augmentation(
        self, recipe: Recipe, dataset: Dataset, store: Store, train: np.ndarray
    ) -> str:
        if window_frame(dataset):
            return "roll,noise=2"  # Otherwise it leans on a few bands, which a new speed moves.
        sound = dataset.reading.recordings and dataset.reading.recordings.audio
        return "roll,scale=0.1,stretch=0.05" if sound or dataset.reading.window else "none"
