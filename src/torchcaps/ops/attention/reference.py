"""One step of attention between children and parents, in plain PyTorch.

Given a query q_j for each parent, the couplings are c_ij = softmax_j(û_ij . q_j), and the result
is s_j = sum_i c_ij û_ij. Where children share their matrices no votes are formed, since
û_ij . q_j = u_i . (W_j' q_j) and s_j = W_j sum_i c_ij u_i.
"""

import torch
from torch import Tensor


def votes(capsules: Tensor, weight: Tensor) -> Tensor:
    """û_ij = W_ij u_i, as (batch, in_caps, out_caps, out_dim)."""
    pattern = "bid,ijed->bije" if weight.ndim == 4 else "bid,jed->bije"
    return torch.einsum(pattern, capsules, weight)


def couple(capsules: Tensor, weight: Tensor, query: Tensor) -> Tensor:
    """The couplings (batch, in_caps, out_caps) for a `query` of (batch, out_caps, out_dim)."""
    if weight.ndim == 4:
        return (votes(capsules, weight) * query[:, None]).sum(-1).softmax(2)
    return (capsules @ torch.einsum("bje,jed->bdj", query, weight)).softmax(2)


def attend(capsules: Tensor, weight: Tensor, query: Tensor | None) -> Tensor:
    """s, as (batch, out_caps, out_dim). Without a query the couplings are uniform."""
    if query is None and weight.ndim == 4:
        return torch.einsum("bid,ijed->bje", capsules, weight) / weight.shape[1]
    if query is None:
        return torch.einsum("bd,jed->bje", capsules.sum(1), weight) / weight.shape[0]
    if weight.ndim == 3:
        return pool(capsules, weight, couple(capsules, weight, query))
    cast = votes(capsules, weight)
    return ((cast * query[:, None]).sum(-1, keepdim=True).softmax(2) * cast).sum(1)


def pool(capsules: Tensor, weight: Tensor, coupling: Tensor) -> Tensor:
    """s for shared matrices and given couplings, (in_caps, out_caps) with or without a batch."""
    return torch.einsum("bjd,jed->bje", coupling.mT @ capsules, weight)
