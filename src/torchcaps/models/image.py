"""What models of images share."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from torchcaps.errors import TorchcapsError
from torchcaps.models.base import Batch, Margins, Model, Output
from torchcaps.models.decoder import Decoder

# Smaller images train enlarged to the second size: the recipes' shifts would be most of them.
IMAGE_SIDES = (16, 24)


class ImageModel(Model):
    """A model of float images of one shape, (channels, height, width).

    Args:
        num_classes: The number of scores.
        input_shape: With a depth after the channels, for a model that `convolves_volumes`.
    """

    kind = "image"
    size_options = ("image_size", "batch_size")

    def __init__(self, input_shape: Sequence[int]) -> None:
        super().__init__()
        self.input_shape = tuple(input_shape)
        if (
            not 3 <= len(self.input_shape) <= 3 + self.convolves_volumes
            or min(self.input_shape) < 1
        ):
            raise TorchcapsError(
                f"input_shape must be (channels, height, width); got {input_shape}"
            )

    @classmethod
    def image_sides(cls, arguments: Mapping[str, Any]) -> tuple[int, int]:
        return IMAGE_SIDES

    def _check_sides(self, least: int) -> None:
        _, height, width = self.input_shape
        if min(height, width) < least:
            raise TorchcapsError(
                f"images of {height}x{width} are too small for the kernels; "
                f"the smallest that fits is {least}x{least}"
            )

    def _checked(self, inputs: Tensor) -> Tensor:
        """The images in the type of the weights, and in the layout that the device likes."""
        if inputs.shape[1:] != self.input_shape or not inputs.is_floating_point():
            raise TorchcapsError(
                f"this {type(self).__name__} expects float images "
                f"(batch, {str(self.input_shape)[1:-1]}); got {inputs.dtype} {tuple(inputs.shape)}"
            )
        dtype = next(self.parameters()).dtype
        # Tensor cores read channels-last, and each layer passes the layout on.
        if inputs.is_cuda and inputs.ndim == 4:
            return torch.empty_like(inputs, dtype=dtype, memory_format=torch.channels_last).copy_(
                inputs
            )
        return inputs.to(dtype)


class ReconstructingModel(ImageModel):
    """Class capsules trained by the margin loss, and by redrawing the image if it has a decoder.

    Args:
        primary_dim: Components of a primary capsule.
        class_dim: Components of a class capsule.
        routing: The routing algorithm.
        iterations: Routing iterations.
        decoder: Whether the model has a decoder.
        reconstruction_weight: The weight of the summed squared pixel error in the loss.
        positive_margin, negative_margin, negative_weight: The margin loss's m+, m- and lambda.
    """

    decoder: Decoder | None
    reconstruction_weight: float
    redrawn_share = 1.0
    adapts = True  # False keeps a publication's initial weights.

    def __init__(
        self,
        input_shape: Sequence[int],
        *,
        positive_margin: float = 0.9,
        negative_margin: float = 0.1,
        negative_weight: float = 0.5,
    ) -> None:
        super().__init__(input_shape)
        self.loss_margins = Margins(positive_margin, negative_margin, negative_weight)

    def _output(self, capsules: Tensor, target: Tensor | None) -> Output:
        scores = torch.linalg.vector_norm(capsules, dim=-1)
        if target is None or self.decoder is None:
            return Output(scores, capsules)
        if self.training and self.redrawn_share < 1:
            count = math.ceil(len(capsules) * self.redrawn_share)
            return Output(scores, capsules, self.decoder(capsules[:count], target[:count]))
        return Output(scores, capsules, self.decoder(capsules, target))

    def _batch_loss(self, out: Output, batch: Batch) -> Tensor:
        loss = super()._batch_loss(out, batch)
        if out.reconstruction is None:
            return loss
        count = len(out.reconstruction)
        error = (out.reconstruction - batch.inputs[:count]).square().sum() / count
        return loss + self.reconstruction_weight * error

    def start_decoder(self, inputs: Tensor) -> None:
        """Suit a fresh decoder's weights to a batch of the images that it is to draw."""
        if isinstance(self.decoder, Decoder) and self.adapts:
            self.decoder.start_at(inputs.mean((0, 2, 3)))

    def can_decode(self) -> bool:
        return self.decoder is not None

    def decode(self, capsules: Tensor, classes: Tensor | None = None) -> Tensor:
        """Images from (batch, classes, dim). By default each example's longest capsule is drawn."""
        if self.decoder is None:
            raise TorchcapsError("this model was built with decoder=False, so it cannot decode")
        return self.decoder(capsules, classes)
