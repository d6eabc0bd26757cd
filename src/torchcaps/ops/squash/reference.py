"""Squash in plain PyTorch. This defines the right answer."""

import torch
from torch import Tensor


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
