"""Primary capsules: a convolution whose channels are grouped into capsules and squashed."""

import math
from typing import ClassVar

import torch
from torch import Tensor, nn

from torchcaps.errors import TorchcapsError
from torchcaps.functional import squash
from torchcaps.ops.conv import conv2d
from torchcaps.ops.conv.volumes import conv3d
from torchcaps.ops.sizes import AXIS_NAMES, Size, check_fits, check_positive, make_window
from torchcaps.ops.squash import Squash, check_own_squash
from torchcaps.ops.squash.reference import own_squash


class _PrimaryCaps(nn.Module):
    """Takes (batch, in_channels, *space) and returns (batch, *space, out_types, out_dim).

    `weight` and `bias` are those of an ordinary convolution, whose channel out_dim * t + k is
    component k of type t.

    Args:
        in_channels: Channels of the input.
        out_types: Capsules at each position.
        out_dim: Components of a capsule.
        kernel_size: As for a convolution.
        stride: As for a convolution.
        padding: Zeros on each side.
        bias: Learn a bias.
        scale: Compute squash(scale * convolution + bias). Initial weights make up for it, so its
            effect is to slow their learning, which keeps a large kernel from saturating.
        squash_constant: The `constant` of `squash`.
        squash: A function or module that takes the place of the paper's, on (..., out_dim).
    """

    _axes: ClassVar[int]

    def __init__(
        self,
        in_channels: int,
        out_types: int,
        out_dim: int,
        kernel_size: Size,
        stride: Size = 1,
        padding: Size = 0,
        *,
        bias: bool = True,
        scale: float = 1.0,
        squash_constant: float = 1.0,
        squash: Squash | None = None,
    ) -> None:
        super().__init__()
        check_positive(in_channels=in_channels, out_types=out_types, out_dim=out_dim)
        if not (scale > 0 and squash_constant > 0):
            raise TorchcapsError(
                f"scale and squash_constant must be positive; got {scale} and {squash_constant}"
            )
        self.in_channels, self.out_types, self.out_dim = in_channels, out_types, out_dim
        self.scale, self.squash_constant = scale, squash_constant
        self.squash = check_own_squash(squash, squash_constant)
        self._window = make_window(self._axes, kernel_size, stride, padding)
        self.kernel_size, self.stride, self.padding = self._window
        self.weight = nn.Parameter(torch.empty(out_types * out_dim, in_channels, *self.kernel_size))
        self.bias = nn.Parameter(torch.empty(out_types * out_dim)) if bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw weights such that inputs of mean square 1/2, a ReLU's, give lengths near 1/2."""
        if self.weight.is_meta:
            return
        terms = self.in_channels * math.prod(self.kernel_size) * self.out_dim
        nn.init.normal_(self.weight, std=math.sqrt(2 * self.squash_constant / terms) / self.scale)
        if self.bias is not None:
            nn.init.zeros_(self.bias)

    def forward(self, x: Tensor) -> Tensor:
        if x.ndim != 2 + self._axes or x.shape[1] != self.in_channels:
            raise TorchcapsError(
                f"{type(self).__name__} expects (batch, {self.in_channels}, "
                f"{AXIS_NAMES[self._axes]}); got {tuple(x.shape)}"
            )
        check_fits(self, self._window, x.shape[2:])
        total = self._convolve(x, None if self.bias is None else self.bias / self.scale)
        total = total.movedim(1, -1).unflatten(-1, (self.out_types, self.out_dim))
        if self.squash is not None:
            return own_squash(self.squash, total * self.scale)
        # The same as squashing `total * scale`, without a pass over memory each way.
        return squash(total, constant=self.squash_constant / self.scale**2)

    def _convolve(self, x: Tensor, bias: Tensor | None) -> Tensor:
        if self._axes == 3:
            out = conv3d(x, self.weight, self.stride, self.padding)
            return out if bias is None else out + bias.to(out.dtype)[:, None, None, None]
        if self._axes == 2:
            return conv2d(x, self.weight, bias, self.stride, self.padding)
        row, weight = x[:, :, None], self.weight[:, :, None]
        return conv2d(row, weight, bias, (1, *self.stride), (0, *self.padding)).squeeze(2)

    def extra_repr(self) -> str:
        return (
            f"{self.in_channels}, {self.out_types}, {self.out_dim}, "
            f"kernel_size={self.kernel_size}, stride={self.stride}, padding={self.padding}"
        )


class PrimaryCaps1d(_PrimaryCaps):
    __doc__ = f"Primary capsules over signals or texts.\n\n    {_PrimaryCaps.__doc__}"
    _axes = 1


class PrimaryCaps2d(_PrimaryCaps):
    __doc__ = f"Primary capsules over images.\n\n    {_PrimaryCaps.__doc__}"
    _axes = 2


class PrimaryCaps3d(_PrimaryCaps):
    __doc__ = f"Primary capsules over volumes.\n\n    {_PrimaryCaps.__doc__}"
    _axes = 3
