"""Muon (Jordan et al. 2024): momentum whose singular values are all brought near one.

`torch.optim.Muon` takes no convolutions, and works in bfloat16, which most CPUs emulate.
"""

import math
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from torchcaps.ops.product import product

_POLYNOMIAL = (3.4445, -4.775, 2.0315)
_ITERATIONS = 5
_ADAM_RMS = 0.2  # A typical entry of Adam's update, so that the two take rates of one size.


def orthogonalise(matrices: Tensor) -> Tensor:
    """U V' of each (rows, columns) matrix, roughly: singular values end within 0.65 to 1.25."""
    tall = matrices.shape[1] > matrices.shape[2]
    x = matrices.mT if tall else matrices
    x = x / (torch.linalg.matrix_norm(x, keepdim=True) + 1e-12)
    precision = torch.backends.mkldnn.matmul.fp32_precision  # type: ignore[attr-defined]
    if not x.is_cpu or precision not in ("none", "ieee"):
        x = x.bfloat16() if x.is_cuda else x
        for _ in range(_ITERATIONS):
            x = torch.baddbmm(x, _higher_terms(x @ x.mT), x, beta=_POLYNOMIAL[0])
    else:  # Only full float32 is exact enough to follow the small Gram matrix, and change x once.
        gram = product(x, x.mT)
        whole = factor = _factor(gram)
        for _ in range(_ITERATIONS - 1):
            gram = factor @ gram @ factor
            factor = _factor(gram)
            whole = factor @ whole
        x = product(whole, x)
    return (x.mT if tall else x).to(matrices.dtype)


def _higher_terms(gram: Tensor) -> Tensor:
    return torch.baddbmm(gram, gram, gram, beta=_POLYNOMIAL[1], alpha=_POLYNOMIAL[2])


def _factor(gram: Tensor) -> Tensor:
    """What one iteration multiplies x by, from x x'."""
    factor = _higher_terms(gram)
    factor.diagonal(dim1=1, dim2=2).add_(_POLYNOMIAL[0])
    return factor


class Muon(torch.optim.Optimizer):
    """Each weight is a matrix of its first axis by all the others. `lr` may be a tensor."""

    def __init__(self, groups: Iterable[dict[str, Any]], momentum: float = 0.9) -> None:
        super().__init__(groups, {})
        self._momentum = momentum

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            by_shape = defaultdict(list)
            for weight in group["params"]:
                if weight.grad is not None:
                    by_shape[weight.shape].append(weight)
            for weights in by_shape.values():
                self._update(weights, group["lr"], group["weight_decay"])

    def _update(self, weights: list[Any], lr: float | Tensor, decay: float) -> None:
        for weight in weights:
            if not self.state[weight]:
                self.state[weight]["momentum"] = torch.zeros_like(weight)
        grads = torch.stack([weight.grad for weight in weights])
        momenta = [self.state[weight]["momentum"] for weight in weights]
        torch._foreach_lerp_(momenta, grads.unbind(), 1 - self._momentum)
        update = orthogonalise(grads.lerp_(torch.stack(momenta), self._momentum).flatten(2))
        update = update.mul_(_ADAM_RMS * math.sqrt(max(update.shape[1:]))).reshape(grads.shape)
        update = update.add_(torch.stack(weights), alpha=decay).mul_(lr)
        torch._foreach_sub_(weights, update.unbind())
