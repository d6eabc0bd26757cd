"""Fitting the size of the images to the data and to the model."""

import logging
from collections.abc import Mapping
from typing import Any

import numpy as np

from torchcaps.data import Dataset, ImagePreprocessing
from torchcaps.errors import TorchcapsError
from torchcaps.models import choose_image_size, resolve_arguments, smallest_image_size
from torchcaps.training.fitted import Fitted
from torchcaps.training.options import TrainOptions, flag

logger = logging.getLogger("torchcaps")


def image_size(
    name: str, arguments: Mapping[str, Any], own: tuple[int, int], asked: tuple[int, int] | None
) -> tuple[int, int]:
    """The size at which a model trains on images of size `own`."""
    if asked is None:
        return choose_image_size(name, own, arguments)
    smallest = smallest_image_size(name, arguments)
    return max(asked[0], smallest), max(asked[1], smallest)


def fit_images(
    dataset: Dataset, train: np.ndarray, name: str, arguments: dict[str, Any], options: TrainOptions
) -> Fitted:
    for option in ("vectors", "max_length"):
        if getattr(options, option) is not None:
            raise TorchcapsError(
                f"{flag(option)} is for text, but {dataset.source} holds images. Leave it out."
            )
    shape = dataset.inputs.shape[1:]
    resolved = resolve_arguments(name, {**arguments, "input_shape": shape})
    size = image_size(name, resolved, shape[1:], options.image_size)
    wanted = options.image_size or shape[1:]
    if size[0] > wanted[0] or size[1] > wanted[1]:
        logger.info(
            "Images of %dx%d are too small for the kernels of %s; enlarging them to %dx%d.",
            *(*wanted, name, *size),
        )
    elif size != wanted:
        logger.info("Resizing images from %dx%d to %dx%d; --image-size overrides.", *wanted, *size)
    preprocessing = ImagePreprocessing.fit(dataset, train, size)
    return Fitted(preprocessing, preprocessing.encode_dataset(dataset), arguments)
