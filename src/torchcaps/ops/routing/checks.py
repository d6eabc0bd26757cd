"""Argument checks for routing, with errors that name the shape expected and the one received."""

import torch
from torch import Tensor

from torchcaps.errors import TorchcapsError


def check_arguments(
    capsules: Tensor, weight: Tensor, vote_bias: Tensor | None, bias: Tensor | None
) -> None:
    """Check (batch, in_caps, in_dim) capsules against their weights."""
    if capsules.ndim != 3:
        raise TorchcapsError(
            f"capsules must be (batch, in_caps, in_dim); got {tuple(capsules.shape)}"
        )
    _, in_caps, in_dim = capsules.shape
    fits = weight.ndim == 3 or (weight.ndim == 4 and weight.shape[0] == in_caps)
    if not fits or weight.shape[-1] != in_dim:
        raise TorchcapsError(
            f"for capsules of shape {tuple(capsules.shape)}, weight must be "
            f"({in_caps}, out_caps, out_dim, {in_dim}), or (out_caps, out_dim, {in_dim}) when "
            f"shared; got {tuple(weight.shape)}"
        )
    check_floating(capsules, "capsules")
    check_floating(weight, "weight")
    for name, tensor, shape in (
        ("vote_bias", vote_bias, weight.shape[:-1]),
        ("bias", bias, weight.shape[-3:-1]),
    ):
        if tensor is not None and tensor.shape != shape:
            raise TorchcapsError(f"{name} must be {tuple(shape)}; got {tuple(tensor.shape)}")


def check_floating(tensor: Tensor, name: str) -> None:
    if not tensor.is_floating_point():
        raise TorchcapsError(f"{name} must be a floating-point tensor; got {tensor.dtype}")


def full_mask(mask: Tensor | None, capsules: Tensor) -> Tensor | None:
    """Expand a mask over the leading axes of (batch, ..., dim) to one entry per capsule."""
    if mask is None:
        return None
    if mask.dtype != torch.bool:
        raise TorchcapsError(f"mask must be boolean, true for real capsules; got {mask.dtype}")
    leading = capsules.shape[:-1]
    if mask.ndim == 0 or mask.shape != leading[: mask.ndim]:
        raise TorchcapsError(
            f"mask must be {tuple(leading)}, or the first axes of that; got {tuple(mask.shape)}"
        )
    return mask.reshape(*mask.shape, *[1] * (len(leading) - mask.ndim)).expand(leading)
