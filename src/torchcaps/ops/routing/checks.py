"""Argument checks for routing, with errors that name the shape expected and the one received."""

import math

import torch
from torch import Tensor

from torchcaps.errors import TorchcapsError
from torchcaps.ops.routing.windows import WHOLE, Window


def check_arguments(
    capsules: Tensor,
    weight: Tensor,
    vote_bias: Tensor | None,
    bias: Tensor | None,
    window: Window = WHOLE,
) -> None:
    """Check capsules against their weights. The kernels trust these shapes with raw pointers."""
    if capsules.ndim != 3 + len(window.kernel_size):
        raise TorchcapsError(
            f"capsules must be (batch, in_caps, in_dim); got {tuple(capsules.shape)}"
        )
    in_caps, in_dim = math.prod(window.kernel_size) * capsules.shape[-2], capsules.shape[-1]
    fits = weight.ndim == 3 or (weight.ndim == 4 and weight.shape[0] == in_caps)
    if not fits or weight.shape[-1] != in_dim:
        raise TorchcapsError(
            f"for capsules of shape {tuple(capsules.shape)}, weight must be "
            f"({in_caps}, out_caps, out_dim, {in_dim}), or (out_caps, out_dim, {in_dim}) when "
            f"shared; got {tuple(weight.shape)}"
        )
    if 0 in weight.shape[-3:]:
        raise TorchcapsError(
            f"out_caps, out_dim and in_dim must be positive; got {tuple(weight.shape[-3:])}"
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
    if not isinstance(mask, Tensor) or mask.dtype != torch.bool:
        found = mask.dtype if isinstance(mask, Tensor) else type(mask).__name__
        raise TorchcapsError(f"mask must be boolean, a tensor true for real capsules; got {found}")
    leading = capsules.shape[:-1]
    if mask.ndim == 0 or mask.shape != leading[: mask.ndim]:
        raise TorchcapsError(
            f"mask must be {tuple(leading)}, or the first axes of that; got {tuple(mask.shape)}"
        )
    return mask.reshape(*mask.shape, *[1] * (len(leading) - mask.ndim)).expand(leading)
