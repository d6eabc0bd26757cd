"""Dynamic routing: picks the fused kernel or the reference, for whole inputs or windows."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from torchcaps.ops.backend import full_precision, takes_kernel
from torchcaps.ops.gpu import trial
from torchcaps.ops.routing import fused, gpu_check, reference
from torchcaps.ops.routing.call import RouteCall
from torchcaps.ops.routing.checks import check_arguments, full_mask
from torchcaps.ops.routing.settings import RoutingSettings
from torchcaps.ops.routing.windows import WHOLE, Window
from torchcaps.ops.squash import Squash

_FUSED_FROM_VOTES = 1 << 15  # floats; below this the gain is under a millisecond
_FUSED_FROM_BATCH = 4  # with own weights, where examples fill 16 SIMD lanes; measured on AVX2
_COUPLINGS_FROM = 1 << 25  # votes; this path is there to save memory, not time


def route(
    capsules: Tensor,
    weight: Tensor,
    settings: RoutingSettings,
    *,
    window: Window = WHOLE,
    mask: Tensor | None = None,
    vote_bias: Tensor | None = None,
    bias: Tensor | None = None,
    squash: Squash | None = None,
    backend: str = "auto",
) -> Tensor:
    """Route (batch, *space, types, in_dim) to (batch, *windows, out_caps, out_dim).

    `mask` is (batch, *space, types), or the first axes of that.
    """
    check_arguments(capsules, weight, vote_bias, bias, window)
    grid = (capsules.shape[0], *window.output_size(capsules.shape[1:-2]))
    children = math.prod(window.kernel_size) * capsules.shape[-2]
    votes = math.prod(grid) * children * weight.shape[-3] * weight.shape[-2]
    dtype = torch.promote_types(capsules.dtype, weight.dtype)
    call = _prepare(capsules, weight, settings, window, mask, bias)

    def pays() -> bool:
        # On a GPU the kernels make fewer launches than the reference, so no size is too small.
        return trial.takes(capsules) or pays_on_cpu(votes, weight, grid[0])

    if _takes_kernel(call, vote_bias, squash, backend, pays) and votes:
        parents = fused.route(call, vote_bias)
    else:
        parents, _ = call.by_reference(vote_bias, squash)
    parents = parents if parents.dtype == dtype else parents.to(dtype)
    return parents.reshape(*grid, *parents.shape[1:]) if window.stride else parents


def couplings(
    capsules: Tensor,
    weight: Tensor,
    settings: RoutingSettings,
    *,
    mask: Tensor | None = None,
    vote_bias: Tensor | None = None,
    bias: Tensor | None = None,
    squash: Squash | None = None,
    backend: str = "auto",
) -> list[Tensor]:
    """Each iteration's c_ij for (batch, in_caps, in_dim), as (batch, in_caps, out_caps)."""
    check_arguments(capsules, weight, vote_bias, bias)
    dtype = torch.promote_types(capsules.dtype, weight.dtype)
    votes = math.prod(capsules.shape[:2]) * weight.shape[-3] * weight.shape[-2]
    call = _prepare(capsules, weight, settings, WHOLE, mask, bias)
    if _takes_kernel(call, vote_bias, squash, backend, lambda: votes >= _COUPLINGS_FROM) and votes:
        with full_precision(capsules):
            found = fused.couplings(call, vote_bias)
    else:
        _, found = call.by_reference(vote_bias, squash)
    return [coupling.to(dtype) for coupling in found]


def pays_on_cpu(votes: int, weight: Tensor, batch: int) -> bool:
    """Whether the CPU kernels beat plain PyTorch where the votes come to so many floats."""
    return votes >= _FUSED_FROM_VOTES and (weight.ndim == 3 or batch >= _FUSED_FROM_BATCH)


def count_scale(
    capsules: Tensor, mask: Tensor | None, window: Window, settings: RoutingSettings
) -> Tensor | None:
    """The factor on the summed votes of each window of padded `capsules`, if there is one."""
    if settings.count_scaling == "none":
        return None
    if mask is None:
        mask = torch.ones_like(capsules[..., 0], dtype=torch.bool)
    counts = window.unfold(mask.sum(-1, keepdim=True)).sum(-1)
    wide = torch.promote_types(capsules.dtype, torch.float32)
    return reference.count_scale(counts.to(wide), settings)


def _prepare(
    capsules: Tensor,
    weight: Tensor,
    settings: RoutingSettings,
    window: Window,
    mask: Tensor | None,
    bias: Tensor | None,
) -> RouteCall:
    """Pad the input, and reduce mask, amendment and count scaling to a gate and a scale."""
    mask = window.padded_mask(capsules, full_mask(mask, capsules))
    wide = torch.promote_types(capsules.dtype, torch.float32)
    capsules, gate = reference.gated(window.pad(capsules), mask, settings.amend, wide)
    return RouteCall(
        capsules,
        weight,
        gate,
        bias,
        scale=count_scale(capsules, mask, window, settings),
        kernel_size=window.kernel_size,
        stride=window.stride,
        iterations=int(settings.iterations),
        leaky=bool(settings.leaky),
        squash_constant=float(settings.squash_constant),
    )


def _takes_kernel(
    call: RouteCall,
    vote_bias: Tensor | None,
    squash: Squash | None,
    backend: str,
    pays: Callable[[], bool],
) -> bool:
    def obstacle() -> str | None:
        if squash is not None:
            return "the kernels have the usual squash built in"
        on_gpu = trial.takes(call.capsules)
        return gpu_check.obstacle(call, extended=vote_bias is not None) if on_gpu else None

    tensors = [call.capsules, call.weight, call.gate, vote_bias, call.bias]
    return takes_kernel(
        "routing", tensors, backend=backend, has_gpu_kernel=True, pays=pays, obstacle=obstacle
    )
