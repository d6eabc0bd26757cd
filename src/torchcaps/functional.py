"""The capsule operations and losses as functions."""

from typing import Literal

from torch import Tensor

from torchcaps.errors import TorchcapsError
from torchcaps.ops import routing as _routing
from torchcaps.ops import squash as _squash
from torchcaps.ops.attention import reference as _attention
from torchcaps.ops.backend import Backend
from torchcaps.ops.routing import checks as _checks
from torchcaps.ops.routing.settings import CountScaling, RoutingSettings
from torchcaps.ops.targets import multi_hot, reduce_losses

__all__ = ["dynamic_routing", "margin_loss", "routing_coupling", "spread_loss", "squash", "votes"]

Reduction = Literal["mean", "sum", "none"]


def squash(total: Tensor, *, dim: int = -1, constant: float = 1.0) -> Tensor:
    """Shrink each capsule to a length below one, keeping its direction.

    Sabour, Frosst and Hinton (2017), Eq. 1: v = |s|^2 / (1 + |s|^2) * s / |s|. The result and
    its gradient are zero at s = 0.

    Args:
        total: The paper's s.
        dim: The axis of each capsule's components.
        constant: Replaces the 1. The released code of Zhao et al. (2018) uses 0.5.

    Example:
        >>> import torch
        >>> squash(torch.tensor([[0.0, 3.0]]))  # length 3 becomes 9/10
        tensor([[0.0000, 0.9000]])
    """
    _checks.check_floating(total, "total")
    if not constant > 0:
        raise TorchcapsError(f"constant must be positive; got {constant}")
    return _squash.squash(total, dim, constant)


def dynamic_routing(
    capsules: Tensor,
    weight: Tensor,
    *,
    iterations: int = 3,
    mask: Tensor | None = None,
    leaky: bool = False,
    amend: bool = False,
    vote_bias: Tensor | None = None,
    bias: Tensor | None = None,
    squash_constant: float = 1.0,
    count_scaling: CountScaling = "none",
    backend: Backend = "auto",
) -> Tensor:
    """Route children to parents by agreement: Sabour, Frosst and Hinton (2017), Procedure 1.

    The votes are û_ij = W_ij u_i and the logits b_ij start at zero. Each iteration takes the
    couplings c_ij = softmax_j(b_ij), the parents v_j = squash(sum_i c_ij û_ij), and then adds
    û_ij . v_j to b_ij. Every example is routed on its own.

    Args:
        capsules: The children u, (batch, in_caps, in_dim).
        weight: (in_caps, out_caps, out_dim, in_dim), or (out_caps, out_dim, in_dim) when shared.
        iterations: How often to route. One means uniform couplings.
        mask: Boolean (batch, in_caps), true for real children. The others may hold anything.
        leaky: Let children keep some coupling from all parents: exp(b_ij) / (1 + sum_k exp(b_ik)).
        amend: Multiply each coupling by its child's length, as Zhao et al. (2018) do.
        vote_bias: Added to the votes. The shape of `weight` without its last axis.
        bias: (out_caps, out_dim), added to the sum before each squash.
        squash_constant: The `constant` of `squash`.
        count_scaling: Divide the sum by the number of real children ("mean") or by its square
            root ("sqrt"), so that lengths stay comparable where that number varies.
        backend: "reference" is plain PyTorch. "fused" raises where its kernel cannot run.
            "auto" follows TORCHCAPS_BACKEND, and without it chooses by shape.

    Returns:
        The parents v, (batch, out_caps, out_dim).

    Example:
        >>> import torch
        >>> dynamic_routing(torch.randn(2, 32, 8), torch.randn(32, 10, 16, 8)).shape
        torch.Size([2, 10, 16])
    """
    settings = RoutingSettings(iterations, leaky, amend, squash_constant, count_scaling)
    return _routing.route(
        capsules, weight, settings, mask=mask, vote_bias=vote_bias, bias=bias, backend=backend
    )


def routing_coupling(
    capsules: Tensor,
    weight: Tensor,
    *,
    iterations: int = 3,
    mask: Tensor | None = None,
    leaky: bool = False,
    amend: bool = False,
    vote_bias: Tensor | None = None,
    bias: Tensor | None = None,
    squash_constant: float = 1.0,
    count_scaling: CountScaling = "none",
    backend: Backend = "auto",
) -> Tensor:
    """The last iteration's c_ij of `dynamic_routing`, as (batch, in_caps, out_caps).

    A child's couplings sum to one, or to less with `leaky` or `amend`, or to zero if masked.
    """
    settings = RoutingSettings(iterations, leaky, amend, squash_constant, count_scaling)
    return _routing.couplings(
        capsules, weight, settings, mask=mask, vote_bias=vote_bias, bias=bias, backend=backend
    )[-1]


def votes(
    capsules: Tensor,
    weight: Tensor,
    *,
    mask: Tensor | None = None,
    vote_bias: Tensor | None = None,
) -> Tensor:
    """û_ij = W_ij u_i as (batch, in_caps, out_caps, out_dim), for a routing of your own.

    The arguments are those of `dynamic_routing`. Masked children vote zero.
    """
    _checks.check_arguments(capsules, weight, vote_bias, None)
    mask = _checks.full_mask(mask, capsules)
    if vote_bias is not None:
        capsules, weight = _routing.reference.with_vote_bias(capsules, weight, vote_bias)
    if mask is not None:
        capsules = capsules.masked_fill(~mask[..., None], 0)
    return _attention.votes(capsules, weight)


def margin_loss(
    scores: Tensor,
    target: Tensor,
    *,
    positive_margin: float = 0.9,
    negative_margin: float = 0.1,
    negative_weight: float = 0.5,
    class_weight: Tensor | None = None,
    reduction: Reduction = "mean",
) -> Tensor:
    """Sabour, Frosst and Hinton (2017), Eq. 4, summed over the classes.

    L_k = T_k max(0, m+ - |v_k|)^2 + lambda (1 - T_k) max(0, |v_k| - m-)^2.

    Args:
        scores: Capsule lengths, (batch, classes).
        target: Class indices (batch,), or multi-hot (batch, classes).
        positive_margin: m+.
        negative_margin: m-.
        negative_weight: lambda.
        class_weight: (classes,). Multiplies each example's loss by the weight of its class, or
            by the mean weight of its classes.
        reduction: Over the batch: "mean", "sum" or "none".

    Example:
        >>> import torch
        >>> margin_loss(torch.tensor([[0.5, 0.3]]), torch.tensor([0]))  # 0.4^2 + 0.5 * 0.2^2
        tensor(0.1800)
    """
    present = multi_hot(target, scores)
    missed = (positive_margin - scores).relu().square()
    invented = (scores - negative_margin).relu().square()
    losses = (present * missed + negative_weight * (1 - present) * invented).sum(1)
    return reduce_losses(losses, present, class_weight, reduction)


def spread_loss(
    scores: Tensor,
    target: Tensor,
    *,
    margin: float | Tensor,
    class_weight: Tensor | None = None,
    reduction: Reduction = "mean",
) -> Tensor:
    """Hinton, Sabour and Frosst (2018): the sum over k != t of max(0, m - (a_t - a_k))^2.

    With a multi-hot target the sum runs over every pair of a present and an absent class. The
    other arguments are those of `margin_loss`. `margin` may be a tensor without axes, which a
    schedule can change in place under a CUDA graph.
    """
    if isinstance(margin, Tensor) and margin.ndim:
        raise TorchcapsError(f"margin must be a single number; got shape {tuple(margin.shape)}")
    present = multi_hot(target, scores)
    if target.ndim == 1:
        own = (scores * present).sum(1, keepdim=True)
        losses = ((margin - own + scores).relu().square() * (1 - present)).sum(1)
    else:
        gaps = (margin - scores[:, :, None] + scores[:, None]).relu().square()
        losses = (gaps * present[:, :, None] * (1 - present[:, None])).sum((1, 2))
    return reduce_losses(losses, present, class_weight, reduction)
