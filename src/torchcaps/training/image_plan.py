"""Fitting the size of the images to the data and to the model."""

import logging
from collections.abc import Mapping
from typing import Any

import numpy as np

from torchcaps.data import Dataset, ImagePreprocessing
from torchcaps.data.images.stored import StoredImages
from torchcaps.errors import TorchcapsError
from torchcaps.models import (
    check_memory,
    choose_image_size,
    model_class,
    resolve_arguments,
    smallest_image_size,
)
from torchcaps.training.fitted import Fitted
from torchcaps.training.options import TrainOptions, flag

logger = logging.getLogger("torchcaps")

WORKING_SIDE = 64  # The longest side at which a model trains, unless the user gives a size.


def working_size(own: tuple[int, int], longest: int) -> tuple[int, int]:
    """`own`, shrunk in proportion if a side is above `longest`.

    Example:
        >>> working_size((348, 464), 64), working_size((28, 20), 64)
        ((48, 64), (28, 20))
    """
    scale = min(1, longest / max(own))
    return max(1, round(own[0] * scale)), max(1, round(own[1] * scale))


def image_size(
    name: str, arguments: Mapping[str, Any], own: tuple[int, int], asked: tuple[int, int] | None
) -> tuple[int, int]:
    """The size at which a model trains on images of size `own`."""
    smallest = smallest_image_size(name, arguments)
    if asked is None:
        height, width = choose_image_size(name, own, arguments)
        # Enlarged in proportion, a thin strip would get a thousand pixels on its other side.
        longest = max(WORKING_SIDE, min(height, width))
        return min(height, longest), min(width, longest)
    return max(asked[0], smallest), max(asked[1], smallest)


def fit_images(
    dataset: Dataset, train: np.ndarray, name: str, arguments: dict[str, Any], options: TrainOptions
) -> Fitted:
    for option in ("vectors", "max_length"):
        if getattr(options, option) is not None:
            raise TorchcapsError(
                f"{flag(option)} is for text, but {dataset.source} holds images. Leave it out."
            )
    channels = dataset.inputs.shape[1]
    own, uniform = _usual_size(dataset, train)
    wanted = options.image_size or working_size(own, WORKING_SIDE)
    resolved = resolve_arguments(name, {**arguments, "input_shape": (channels, *wanted)})
    size = image_size(name, resolved, wanted, options.image_size)
    if size != wanted and (options.image_size or wanted == own):
        logger.info(
            "Images of %dx%d are below the %d pixels a side on which %s trains; "
            "enlarging them to %dx%d.",
            *(*wanted, smallest_image_size(name, resolved), name, *size),
        )
    if not uniform or wanted != own:
        logger.info(
            "Resizing images from %s%dx%d to %dx%d (height x width); --image-size overrides.",
            *("" if uniform else "several sizes around ", *own, *size),
        )
    elif size == own and options.image_size is None:
        logger.info("Keeping the images' own size, %dx%d; --image-size overrides.", *own)
    derived = model_class(name).derive(resolved, (), dataset.multi_label)
    arguments = {**derived, **arguments}
    # The real batch is checked later. This is before any image is made at that size.
    check_memory(name, {**arguments, "input_shape": (channels, *size)}, batch_size=1)
    preprocessing = ImagePreprocessing.fit(dataset, train, size)
    return Fitted(preprocessing, preprocessing.encode_dataset(dataset), arguments)


def _usual_size(dataset: Dataset, train: np.ndarray) -> tuple[tuple[int, int], bool]:
    """The size with the images' median area and aspect ratio, and whether they all have it."""
    if not isinstance(dataset.inputs, StoredImages):
        return dataset.inputs.shape[2:], True
    sizes = dataset.inputs.sizes
    heights, widths = np.log(sizes[train]).T
    # In logarithms, so that as many upright as lying photos give a square.
    area, aspect = np.median(heights + widths), np.median(heights - widths)
    height, width = (max(1, round(np.exp((area + sign * aspect) / 2))) for sign in (1, -1))
    return (height, width), bool((sizes == (height, width)).all())
