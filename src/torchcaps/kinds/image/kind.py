"""Fitting the size of the images to the data and to the model."""

import math
from typing import Any, ClassVar

import numpy as np

from torchcaps.data import Dataset
from torchcaps.data.stored import StoredArrays
from torchcaps.data.targets import multi_hot
from torchcaps.errors import logger, option
from torchcaps.kinds.base import Fitted, InputOptions, Kind
from torchcaps.kinds.image.preprocessing import ImagePreprocessing
from torchcaps.kinds.image.suiting import suited
from torchcaps.kinds.store import Store
from torchcaps.models import ModelSpec, Recipe
from torchcaps.models.pretrained.architectures import SUGGESTED

WORKING_SIDE = 64  # The longest side at which a model trains, unless the user gives a size.


class ImageKind(Kind):
    """All images are stretched to one size."""

    name = "image"
    preprocessing = ImagePreprocessing
    default_model = "mff-capsnet"  # docs/reference/results.md has the measurements behind this.
    options = ("image_size",)
    baseline_model: ClassVar[str | None] = "cnn"

    def fit(
        self, dataset: Dataset, train: np.ndarray, model: ModelSpec, options: InputOptions
    ) -> Fitted:
        own, uniform = _usual_size(dataset, train)
        asked = options.image_size
        wanted = asked or working_size(own, WORKING_SIDE)
        size = _image_size(model, wanted, asked)
        if size != wanted and (asked or wanted == own):
            logger.info(
                f"Images of {_shown(wanted)} are below the {model.image_sides()[0]} pixels a side "
                f"on which {model.name} trains; enlarging them to {_shown(size)}."
            )
        overrides = f"{option('image_size')} overrides"
        if not uniform or wanted != own:
            before = _shown(own) if uniform else f"several sizes around {_shown(own)}"
            logger.info(
                f"Resizing images from {before} to {_shown(size)} (height x width); {overrides}."
            )
        elif size == own and asked is None:
            logger.info(f"Keeping the images' own size, {_shown(own)}; {overrides}.")
        # The real batch is checked later. This is before any image is made at that size.
        model.with_arguments(input_shape=(dataset.inputs.shape[1], *size)).check_memory(1)
        return Fitted.encode(ImagePreprocessing.fit(dataset, train, size), dataset, train, model)

    def suggested_backbone(self, dataset: Dataset) -> str | None:
        return SUGGESTED[self.name] if dataset.inputs.shape[1] in (1, 3) else None

    def choose_augmentation(
        self, recipe: Recipe, dataset: Dataset, store: Store, train: np.ndarray
    ) -> str:
        if not recipe.augment_if_suited:
            return recipe.augment
        present = multi_hot(dataset.targets, len(dataset.labels))
        parts = [
            *recipe.augment.split(","),
            *suited(recipe.augment_if_suited, store, train, present),
        ]
        return ",".join(dict.fromkeys(part for part in parts if part != "none")) or "none"

    def image_sizes(self, fitted: Any, model: ModelSpec, asked: tuple[int, int]) -> tuple[str, str]:
        own = (fitted.height, fitted.width)
        return _shown(_image_size(model, own, asked)), _shown(own)


def working_size(own: tuple[int, int], longest: int) -> tuple[int, int]:
    """`own`, shrunk in proportion if a side is above `longest`.

    Example:
        >>> working_size((348, 464), 64), working_size((28, 20), 64)
        ((48, 64), (28, 20))
    """
    scale = min(1, longest / max(own))
    return max(1, round(own[0] * scale)), max(1, round(own[1] * scale))


def enlarged_size(model: ModelSpec, size: tuple[int, int]) -> tuple[int, int]:
    """`size`, enlarged in proportion if it is too small for the model."""
    least, roomy = model.image_sides()
    if min(size) >= least:
        return size
    height, width = (math.ceil(side * roomy / min(size)) for side in size)
    return height, width


def _image_size(
    model: ModelSpec, own: tuple[int, int], asked: tuple[int, int] | None
) -> tuple[int, int]:
    """The size at which a model trains on images of size `own`."""
    if asked is not None:
        least, _ = model.image_sides()
        return max(asked[0], least), max(asked[1], least)
    height, width = enlarged_size(model, own)
    # Enlarged in proportion, a thin strip would get a thousand pixels on its other side.
    longest = max(WORKING_SIDE, min(height, width))
    return min(height, longest), min(width, longest)


def _shown(size: tuple[int, int]) -> str:
    return f"{size[0]}x{size[1]}"


def _usual_size(dataset: Dataset, train: np.ndarray) -> tuple[tuple[int, int], bool]:
    """The size with the images' median area and aspect ratio, and whether they all have it."""
    if not isinstance(dataset.inputs, StoredArrays):
        return dataset.inputs.shape[2:], True
    sizes = dataset.inputs.sizes
    heights, widths = np.log(sizes[train]).T
    # In logarithms, so that as many upright as lying photos give a square.
    area, aspect = np.median(heights + widths), np.median(heights - widths)
    height, width = (max(1, round(np.exp((area + sign * aspect) / 2))) for sign in (1, -1))
    return (height, width), bool((sizes == (height, width)).all())
