"""Fitting signals, or rows of features, to an image model."""

import logging
from typing import Any

import numpy as np

from torchcaps.data import Dataset
from torchcaps.data.signals import SignalPreprocessing
from torchcaps.errors import TorchcapsError
from torchcaps.models import choose_image_size, model_class, resolve_arguments
from torchcaps.training.fitted import Fitted
from torchcaps.training.options import TrainOptions, flag

logger = logging.getLogger("torchcaps")

_LEAST_SIDE = 16  # Of a folded signal, for a model that would take any size.


def fit_signals(
    dataset: Dataset, train: np.ndarray, name: str, arguments: dict[str, Any], options: TrainOptions
) -> Fitted:
    """Standardise by the examples `train`, and fold the signals if the model needs a square."""
    for option in ("vectors", "max_length", "image_size"):
        if getattr(options, option) is not None:
            raise TorchcapsError(
                f"{flag(option)} is not for signals, which {dataset.source} holds. Leave it out."
            )
    model, resolved = model_class(name), resolve_arguments(name, arguments)
    if "decoder" in resolved:
        if options.set.get("decoder"):
            raise TorchcapsError(
                "A decoder draws values from 0 to 1, and so no signals. Leave it out of --set."
            )
        arguments = {**arguments, "decoder": False}
    side = None
    if not model.convolves_rows:
        side, _ = choose_image_size(name, (_LEAST_SIDE, _LEAST_SIDE), arguments)
        logger.info("%s takes images only; folding each signal into %dx%d.", name, side, side)
    preprocessing = SignalPreprocessing.fit(dataset, train, side)
    derived = model.derive(resolved, (), dataset.multi_label)
    return Fitted(preprocessing, preprocessing.encode_dataset(dataset), {**derived, **arguments})
