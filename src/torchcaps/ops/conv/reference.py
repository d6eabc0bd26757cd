"""Convolution in plain PyTorch. This defines the right answer."""

from collections.abc import Sequence

import torch
from torch import Tensor


def conv2d(
    images: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Sequence[int],
    padding: Sequence[int],
    relu: bool = False,
) -> Tensor:
    """`torch.conv2d` with zero padding, then a ReLU if asked. It takes volumes too."""
    convolve = torch.conv3d if weight.ndim == 5 else torch.conv2d
    out = convolve(images, weight, bias, list(stride), list(padding))
    return out.relu() if relu else out
