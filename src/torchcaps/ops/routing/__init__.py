"""Dynamic routing: picks the fused kernel or the reference, for whole inputs or windows."""

import math

import torch
from torch import Tensor

from torchcaps.ops.backend import full_precision, is_exporting, takes_fused
from torchcaps.ops.gpu import trial
from torchcaps.ops.routing import fused, reference
from torchcaps.ops.routing.settings import Settings
from torchcaps.ops.routing.windows import WHOLE, Window

_FUSED_FROM_VOTES = 1 << 15  # floats; below this the gain is under a millisecond
_FUSED_FROM_BATCH = 4  # with own weights, where examples fill 16 SIMD lanes; measured on AVX2
_FUSED_COUPLINGS_FROM_VOTES = 1 << 25  # this path is there to save memory, not time


def route(
    capsules: Tensor,
    weight: Tensor,
    settings: Settings,
    *,
    window: Window = WHOLE,
    mask: Tensor | None = None,
    vote_bias: Tensor | None = None,
    bias: Tensor | None = None,
    backend: str = "auto",
) -> Tensor:
    """Route (batch, *space, types, in_dim) to (batch, *windows, out_caps, out_dim).

    `mask` is (batch, *space, types). Shapes have been checked by the caller.
    """
    grid = (capsules.shape[0], *window.output_size(capsules.shape[1:-2]))
    children = math.prod(window.kernel_size) * capsules.shape[-2]
    votes = math.prod(grid) * children * weight.shape[-3] * weight.shape[-2]
    # On a GPU the kernels make fewer launches than the reference, so no size is too small.
    pays = trial.takes(capsules) or pays_on_cpu(votes, weight, grid[0])
    dtype = torch.promote_types(capsules.dtype, weight.dtype)
    capsules, gate, scale = _prepare(capsules, settings, window, mask)
    rest = (window, gate, scale, vote_bias, bias)
    if takes_fused(backend, pays, lambda: fused.obstacle(capsules, weight, *rest)) and votes:
        parents = fused.route(capsules, weight, settings, *rest)
    else:
        parents, _ = _plain(capsules, weight, settings, *rest)
    parents = parents if parents.dtype == dtype else parents.to(dtype)
    return parents.reshape(*grid, *parents.shape[1:]) if window.stride else parents


def couplings(
    capsules: Tensor,
    weight: Tensor,
    settings: Settings,
    *,
    mask: Tensor | None = None,
    vote_bias: Tensor | None = None,
    bias: Tensor | None = None,
    backend: str = "auto",
) -> list[Tensor]:
    """Each iteration's c_ij for (batch, in_caps, in_dim), as (batch, in_caps, out_caps)."""
    dtype = torch.promote_types(capsules.dtype, weight.dtype)
    votes = math.prod(capsules.shape[:2]) * weight.shape[-3] * weight.shape[-2]
    capsules, gate, scale = _prepare(capsules, settings, WHOLE, mask)
    pays = _reaches(votes, _FUSED_COUPLINGS_FROM_VOTES)
    rest = (gate, scale, vote_bias, bias)
    if takes_fused(backend, pays, lambda: fused.obstacle(capsules, weight, WHOLE, *rest)) and votes:
        with full_precision(capsules):
            found = fused.couplings(capsules, weight, settings, *rest)
    else:
        _, found = _plain(capsules, weight, settings, WHOLE, *rest)
    return [coupling.to(dtype) for coupling in found]


def pays_on_cpu(votes: int, weight: Tensor, batch: int) -> bool:
    """Whether the CPU kernels beat plain PyTorch where the votes come to so many floats."""
    return _reaches(votes, _FUSED_FROM_VOTES) and (weight.ndim == 3 or batch >= _FUSED_FROM_BATCH)


def count_scale(
    capsules: Tensor, mask: Tensor | None, window: Window, settings: Settings
) -> Tensor | None:
    """The factor on the summed votes of each window of padded `capsules`, if there is one."""
    if settings.count_scaling == "none":
        return None
    if mask is None:
        mask = torch.ones_like(capsules[..., 0], dtype=torch.bool)
    counts = window.unfold(mask.sum(-1, keepdim=True)).sum(-1)
    wide = torch.promote_types(capsules.dtype, torch.float32)
    return reference.count_scale(counts.to(wide), settings)


def _reaches(votes: int, least: int) -> bool:
    """An export has no kernels to choose, and a comparison would bound its dynamic sizes."""
    return not is_exporting() and votes >= least


def _prepare(
    capsules: Tensor, settings: Settings, window: Window, mask: Tensor | None
) -> tuple[Tensor, Tensor | None, Tensor | None]:
    """Pad the input, and reduce mask, amendment and count scaling to a gate and a scale."""
    mask = window.padded_mask(capsules, mask)
    wide = torch.promote_types(capsules.dtype, torch.float32)
    capsules, gate = reference.gated(window.pad(capsules), mask, settings.amend, wide)
    return capsules, gate, count_scale(capsules, mask, window, settings)


def _plain(
    capsules: Tensor,
    weight: Tensor,
    settings: Settings,
    window: Window,
    gate: Tensor | None,
    scale: Tensor | None,
    vote_bias: Tensor | None,
    bias: Tensor | None,
) -> tuple[Tensor, list[Tensor]]:
    wide = torch.promote_types(torch.promote_types(capsules.dtype, weight.dtype), torch.float32)
    children = window.unfold(capsules.to(wide))
    vote_bias, bias = (None if one is None else one.to(wide) for one in (vote_bias, bias))
    gate = None if gate is None else window.unfold(gate)
    with full_precision(capsules):
        return reference.route(children, weight.to(wide), settings, gate, scale, vote_bias, bias)
