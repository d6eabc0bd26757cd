"""Squash in plain PyTorch. This defines the right answer."""

import torch
from torch import Tensor


def squash(total: Tensor, dim: int = -1, constant: float = 1.0) -> Tensor:
    """v = s |s| / (constant + |s|^2): Sabour, Frosst and Hinton (2017), Eq. 1."""
    # The square of a half-precision length overflows from 256 on.
    wide = total.to(torch.promote_types(total.dtype, torch.float32))
    # At an all-zero capsule vector_norm has gradient zero, where a square root has NaN.
    length = torch.linalg.vector_norm(wide, dim=dim, keepdim=True)
    return (wide * (length / (constant + length.square()))).to(total.dtype)
