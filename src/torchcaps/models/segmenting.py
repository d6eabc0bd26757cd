"""What models of masks share: inputs of any size, losses over pixels, and a recipe."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import linear, pad

from torchcaps.errors import TorchcapsError
from torchcaps.models.base import Model
from torchcaps.models.recipe import Recipe
from torchcaps.ops.conv import conv2d
from torchcaps.ops.sizes import check_positive
from torchcaps.ops.torch_private import is_exporting

RECIPE = Recipe(
    lr=6e-3,
    batch_size=4,
    betas=(0.9, 0.99),
    muon=2.0,
    weight_decay=0.05,
    epochs=12,
    min_steps=1200,
    augment="rotate=20,scale=0.15,unwarped=0.3,brightness=0.1,contrast=0.15",
    max_validation=50,
    prefer_last=True,
)


class SegmentationModel(Model):
    """Scores (batch, classes, *space) for pictures or volumes (batch, channels, *space).

    A target is int64 (batch, *space), with -1 where the class is unknown. Class 0 is the
    background. `input_shape` is that of a training patch, and any other size will do too.

    Args:
        num_classes: With the background.
        input_shape: (channels, height, width) or (channels, depth, height, width).
        routing: `uniform` is one iteration.
        iterations: Routing iterations.
        decoder: Whether a head redraws the foreground in training.
        reconstruction_weight: The weight of the decoder's mean squared error.
        dice_weight: The weight of the soft Dice loss, which the paper lacks.

    Attributes:
        unit: Inputs are padded to a multiple of this.
        floats: Roughly those that training keeps for each pixel.
    """

    kind = "image"
    segments = convolves_volumes = True
    size_options = ("window", "batch_size")
    unit = 8
    floats: int

    def __init__(self, num_classes: int, input_shape: Sequence[int]) -> None:
        super().__init__()
        check_positive(num_classes=num_classes)
        self.input_shape, self.axes = tuple(input_shape), len(input_shape) - 1
        if self.axes not in (2, 3) or min(input_shape) < 1:
            raise TorchcapsError(
                "input_shape must be (channels, height, width) or (channels, depth, height, "
                f"width); got {input_shape}"
            )

    def _padded(self, inputs: Tensor) -> Tensor:
        """Channels-last, with zeros after each axis."""
        fits = inputs.ndim == 2 + self.axes and inputs.shape[1] == self.input_shape[0]
        if not (fits and inputs.is_floating_point()):
            raise TorchcapsError(
                f"this {type(self).__name__} expects floats (batch, {self.input_shape[0]}, and "
                f"{self.axes} sides); got {inputs.dtype} {tuple(inputs.shape)}"
            )
        gaps = [gap for side in reversed(inputs.shape[2:]) for gap in (0, -side % self.unit)]
        padded = pad(inputs.to(next(self.parameters()).dtype), gaps)
        return padded.movedim(1, -1).contiguous().movedim(-1, 1)

    def working_bytes(self, batch_size: int) -> int:
        return 4 * batch_size * self.floats * math.prod(self.input_shape[1:])


def cropped(maps: Tensor, inputs: Tensor) -> Tensor:
    """(batch, *space, channels) as (batch, channels, *space), without the padding of `inputs`."""
    inside = tuple(map(slice, (inputs.shape[0], *inputs.shape[2:])))
    return maps[inside].movedim(-1, 1)


def one_hot(target: Tensor, scores: Tensor) -> Tensor:
    """In the shape and type of `scores`. Where the class is unknown, all are zero."""
    classes = torch.arange(scores.shape[1], device=target.device)
    return (target[:, None] == classes.view(-1, *[1] * (target.ndim - 1))).to(scores.dtype)


def cross_entropy(scores: Tensor, present: Tensor) -> Tensor:
    return -(present * (scores + 1e-12).log()).sum() / present.sum().clamp(min=1)


def dice_loss(scores: Tensor, present: Tensor) -> Tensor:
    """One less the soft Dice of the whole batch, as a mean over the foreground classes."""
    axes, claimed = (0, *range(2, scores.ndim)), scores * present.sum(1, keepdim=True)
    dice = (2 * (scores * present).sum(axes) + 1) / ((claimed + present).sum(axes) + 1)
    return 1 - dice[1:].mean()


def redrawing_head(before: int, channels: int) -> nn.Module:
    """Three convolutions of one pixel, on channels-last maps."""
    layers = (nn.Linear(before, 64), nn.ReLU(), nn.Linear(64, 128), nn.ReLU())
    return nn.Sequential(*layers, nn.Linear(128, channels), nn.Sigmoid())


class Doubling(nn.Linear):
    """A transposed convolution of size and stride 2, as one product on channels-last maps."""

    def __init__(self, before: int, after: int, axes: int) -> None:
        super().__init__(before, after * 2**axes, bias=False)
        self.bias = nn.Parameter(torch.zeros(after))

    def forward(self, maps: Tensor, then: Tensor | None = None) -> Tensor:
        """Given a matrix, the result's product with it, which never has all the channels."""
        weight: Tensor
        bias: Tensor
        axes, weight, bias = maps.ndim - 2, self.weight, self.bias
        if then is not None:
            weight, bias = (then @ weight.unflatten(0, (2**axes, -1))).flatten(0, 1), then @ bias
        blocks = each_pixel(maps, weight, bias.repeat(2**axes))
        blocks = blocks.unflatten(-1, (*[2] * axes, len(bias)))
        order = [place for axis in range(1, 1 + axes) for place in (axis, axis + axes)]
        sides = [2 * side for side in maps.shape[1:-1]]
        return blocks.permute(0, *order, -1).reshape(maps.shape[0], *sides, len(bias))


def each_pixel(maps: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """`linear`, on the CPU as a convolution of one pixel, which has a kernel."""
    if not maps.is_cpu or is_exporting():
        return linear(maps, weight, bias)
    out = conv2d(maps.flatten(1, -3).movedim(-1, 1), weight[..., None, None], bias)
    return out.movedim(1, -1).unflatten(1, maps.shape[1:-2])
