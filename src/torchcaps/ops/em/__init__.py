"""EM routing: lays out who sees whom, and picks the fused kernels or the reference.

Here poses are (batch, *space, types, 4, 4), and activations and the mask (batch, *space, types).
A dense layer has no spatial axes. Shapes have been checked by the caller.
"""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from torchcaps.ops.backend import full_precision, takes_kernel, widened
from torchcaps.ops.em import fused, reference
from torchcaps.ops.em.problem import SIDE, EMSettings, Operands, Wiring, reverse
from torchcaps.ops.routing.windows import WHOLE, Window

# Below these the gain is a few milliseconds, which does not pay for loading the kernels.
_FUSED_FROM_BATCH = 4
_FUSED_FROM_VOTES = 1 << 13


def route(
    operands: Operands, settings: EMSettings, *, backend: str = "auto", **placing: Any
) -> tuple[Tensor, Tensor]:
    """The parents' poses (batch, *windows, out_caps, 4, 4) and their activations.

    `placing` is as for `_prepare`. Windows outside `window.output_mask` compete for no child, and
    give zeros.
    """
    dtype = torch.promote_types(operands.poses.dtype, operands.weight.dtype)
    flat, wiring, grid, _ = _prepare(operands, **placing)
    batch = flat.poses.shape[0]
    votes = batch * wiring.places.numel() * flat.poses.shape[2] * flat.weight.shape[1]

    def pays() -> bool:
        return batch >= _FUSED_FROM_BATCH and votes >= _FUSED_FROM_VOTES

    if takes_kernel("EM routing", [*flat, wiring.norm], backend=backend, pays=pays) and votes:
        poses, activations = fused.route(flat, wiring, settings)
    else:
        with full_precision(flat.poses):
            poses, activations, _ = reference.route(flat, wiring, settings)
    absent = wiring.norm[..., None] == 0
    poses, activations = poses.masked_fill(absent[..., None], 0), activations.masked_fill(absent, 0)
    shape = (batch, *grid, flat.weight.shape[1])
    return poses.reshape(*shape, SIDE, SIDE).to(dtype), activations.reshape(shape).to(dtype)


def couplings(operands: Operands, settings: EMSettings, **placing: Any) -> list[Tensor]:
    """Each iteration's R_ij, as (batch, *windows, children, out_caps). Zero where masked."""
    dtype = torch.promote_types(operands.poses.dtype, operands.weight.dtype)
    flat, wiring, grid, real = _prepare(operands, **placing)
    with full_precision(flat.poses):
        found = reference.route(flat, wiring, settings)[2]
    keep = (real[:, wiring.places].flatten(2) & (wiring.norm[..., None] > 0))[..., None]
    shape = (keep.shape[0], *grid, *found[0].shape[2:])
    return [(one * keep).reshape(shape).to(dtype) for one in found]


def _prepare(
    operands: Operands,
    window: Window = WHOLE,
    mask: Tensor | None = None,
    prior: Tensor | None = None,
    coordinates: Tensor | None = None,
) -> tuple[Operands, Wiring, tuple[int, ...], Tensor]:
    """Silence masked children, pad and flatten the space, and widen all to float32 or more.

    `prior` and `coordinates` are described in `Wiring`; by default they are zero. Also returns the
    windows along each axis, and (batch, positions, types): false for masked children and padding.
    """
    grid = window.output_size(operands.activations.shape[1:-1])
    wide = widened(operands.poses, operands.weight)
    poses, activations, weight, beta_a, beta_u = (tensor.to(wide) for tensor in operands)
    real = window.pad(torch.ones_like(activations, dtype=torch.bool) if mask is None else mask)
    real = real.flatten(1, -2) if window.stride else real[:, None]
    batch, positions, types = real.shape
    alive = None
    if mask is not None:
        poses = poses.masked_fill(~mask[..., None, None], 0)
        activations = activations.masked_fill(~mask, 0)
        alive = window.output_mask(mask.any(-1)).flatten(1) if window.stride else None
    poses, activations = window.pad(poses), window.pad(activations)
    places = _places(window, activations.shape[1:-1], poses.device)
    slots = reverse(places, positions)
    if alive is None:
        alive = real.new_ones(batch, places.shape[0])
    wiring = Wiring(
        places,
        slots,
        _norm(real.to(wide), alive.to(wide), places, slots) * weight.shape[1],
        weight.new_zeros(weight.shape[:2]) if prior is None else prior.to(wide),
        weight.new_zeros(places.shape[1] * types, 2)
        if coordinates is None
        else coordinates.to(wide),
    )
    poses, activations = poses.reshape(*real.shape, SIDE, SIDE), activations.reshape(real.shape)
    return Operands(poses, activations, weight, beta_a, beta_u), wiring, grid, real


def _places(window: Window, space: torch.Size, device: torch.device) -> Tensor:
    """`Wiring.places`, for a space that has been padded."""
    places = torch.zeros(1, 1, dtype=torch.int64, device=device)
    for axis, (size, step) in enumerate(zip(window.kernel_size, window.stride, strict=True)):
        starts = torch.arange(0, space[axis] - size + 1, step, device=device)
        along = (starts[:, None] + torch.arange(size, device=device)) * math.prod(space[axis + 1 :])
        places = (places[:, None, :, None] + along[:, None]).flatten(2).flatten(0, 1)
    return places


def _norm(real: Tensor, alive: Tensor, places: Tensor, slots: Tensor) -> Tensor:
    """One over the children that fall to each window, if each divides itself evenly."""
    seers = pad(alive, (0, 1))[:, slots // places.shape[1]].sum(-1)  # (batch, positions)
    even = (real.sum(-1) / seers.clamp(min=1))[:, places].sum(-1) * alive
    return even.reciprocal().masked_fill(even == 0, 0)
