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
    usual = weight.is_cuda and weight.ndim == 4 and weight.dtype == torch.float32
    if usual and torch.is_autocast_enabled("cuda"):
        # One copy for both the type and the layout that tensor cores read. The stored weight stays
        # contiguous, as the optimisers' states and the run's files are.
        weight = weight.to(torch.get_autocast_dtype("cuda"), memory_format=torch.channels_last)
    convolve = torch.conv3d if weight.ndim == 5 else torch.conv2d
    out = convolve(images, weight, bias, list(stride), list(padding))
    return out.relu() if relu else out
