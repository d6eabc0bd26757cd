"""Our relative of the residual trunk that learns images in less time."""

from collections.abc import Mapping, Sequence
from typing import ClassVar

import torch
from torch import Tensor

from torchcaps.models.residual import Trunk

_LIKENESS, _PIXEL_VARIANCE, _NOISE_VARIANCE = 0.9, 0.06, 5e-4


class QuickTrunk(Trunk):
    """Its stem is wider, halves once more, and starts as `whitening_filters`.

    Its blocks start near the identity.
    """

    stem_channels = 32
    longest_side: ClassVar[Mapping[int, int]] = {2: 24}

    @torch.no_grad()
    def _initialise(self, input_channels: int, residual: bool) -> None:
        self.get_parameter("stem.0.weight").copy_(
            whitening_filters(self.stem_channels, input_channels)
        )
        for name, weight in self.stages.named_parameters():
            if residual and name.endswith("conv2.weight"):
                weight.mul_(0.1)


def trunk_class(input_shape: Sequence[int], quick: bool) -> type[Trunk]:
    """`QuickTrunk` is for images alone: not for signals or volumes."""
    return QuickTrunk if quick and len(input_shape) == 3 and input_shape[1] > 1 else Trunk


def whitening_filters(count: int, channels: int) -> Tensor:
    """3x3 filters, and then their negatives, whose outputs on photos are uncorrelated and alike.

    They are the leading components of patches, if likeness falls by a tenth with each pixel of
    distance, and between colours.
    """
    steps = torch.arange(3, dtype=torch.float64, device="cpu")
    line = _LIKENESS ** (steps - steps[:, None]).abs()
    colours = _LIKENESS + (1 - _LIKENESS) * torch.eye(channels, dtype=line.dtype, device="cpu")
    (by_colour, tints), (by_place, shapes) = map(torch.linalg.eigh, (colours, line.kron(line)))
    variances = _PIXEL_VARIANCE * torch.outer(by_colour, by_place).flatten()
    leading = variances.argsort(descending=True, stable=True).repeat(count)[: count // 2]
    filters = tints.T[leading // 9, :, None] * shapes.T[leading % 9, None]
    filters = filters / (variances[leading, None, None] + _NOISE_VARIANCE).sqrt()
    return torch.cat([filters, -filters]).unflatten(2, (3, 3))
