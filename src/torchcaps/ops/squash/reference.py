"""Squash in plain PyTorch. This defines the right answer."""

from collections.abc import Callable

import torch
from torch import Tensor

from torchcaps.errors import TorchcapsError


def squash(total: Tensor, dim: int = -1, constant: float = 1.0) -> Tensor:
    """v = s |s| / (constant + |s|^2): Sabour, Frosst and Hinton (2017), Eq. 1."""
    # The square of a half-precision length overflows from 256 on.
    wide = total.to(torch.promote_types(total.dtype, torch.float32))
    square = (wide * wide).sum(dim, keepdim=True)
    # At an all-zero capsule, such as a window of padding gives, the root's derivatives are NaN.
    # So are the second derivatives of vector_norm.
    empty = square == 0
    length = square.masked_fill(empty, 1).sqrt().masked_fill(empty, 0)
    return (wide * (length / (constant + square))).to(total.dtype)


def own_squash(function: Callable[[Tensor], Tensor], total: Tensor) -> Tensor:
    """A user's function in the place of `squash`, over the last axis."""
    capsules = function(total)
    if not isinstance(capsules, Tensor) or capsules.shape != total.shape:
        got = tuple(capsules.shape) if isinstance(capsules, Tensor) else type(capsules).__name__
        raise TorchcapsError(f"squash must keep the shape {tuple(total.shape)}; it gave {got}")
    return capsules


def exponential_squash(total: Tensor) -> Tensor:
    """v = (1 - exp(-|s|)) s / |s| over the last axis: Mazzia, Salvetti and Chiaberge (2021)."""
    wide = total.to(torch.promote_types(total.dtype, torch.float32))
    square = (wide * wide).sum(-1, keepdim=True)
    empty = square == 0
    length = square.masked_fill(empty, 1).sqrt()
    # 1 - exp(-x) is 2t / (1 + t) for t = tanh(x / 2): exact for short capsules, and unlike
    # expm1 known to ONNX. At zero the factor is its limit, so the gradient there is right.
    half = (length / 2).tanh()
    return (wide * (2 * half / (1 + half) / length).masked_fill(empty, 1)).to(total.dtype)


def with_length(capsules: Tensor, length: Tensor) -> Tensor:
    """Capsules of the same directions and of the lengths (..., 1). Zero capsules stay zero."""
    square = (capsules * capsules).sum(-1, keepdim=True)
    return capsules * (length * square.masked_fill(square == 0, 1).rsqrt())
