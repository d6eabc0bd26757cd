"""What models of images share."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from torchcaps.errors import TorchcapsError
from torchcaps.functional import margin_loss
from torchcaps.models.base import Model, Output
from torchcaps.models.decoder import Decoder


class ImageModel(Model):
    """A model of float images of one shape, (channels, height, width)."""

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
    """Class capsules trained by the margin loss, and by redrawing the image if it has a decoder."""

    decoder: Decoder | None
    reconstruction_weight: float
    redrawn_share = 1.0

    def _output(self, capsules: Tensor, target: Tensor | None) -> Output:
        scores = torch.linalg.vector_norm(capsules, dim=-1)
        if target is None or self.decoder is None:
            return Output(scores, capsules)
        if self.training and self.redrawn_share < 1:
            count = math.ceil(len(capsules) * self.redrawn_share)
            return Output(scores, capsules, self.decoder(capsules[:count], target[:count]))
        return Output(scores, capsules, self.decoder(capsules, target))

    def loss(
        self,
        out: Output,
        inputs: Tensor,
        target: Tensor,
        progress: float = 1.0,
        *,
        class_weight: Tensor | None = None,
    ) -> Tensor:
        loss = margin_loss(out.scores, target, class_weight=class_weight)
        if out.reconstruction is None:
            return loss
        count = len(out.reconstruction)
        error = (out.reconstruction - inputs[:count]).square().sum() / count
        return loss + self.reconstruction_weight * error

    def decode(self, capsules: Tensor, classes: Tensor | None = None) -> Tensor:
        """Images from (batch, classes, dim). By default each example's longest capsule is drawn."""
        if self.decoder is None:
            raise TorchcapsError("this model was built with decoder=False, so it cannot decode")
        return self.decoder(capsules, classes)
