"""Dynamic routing on a GPU where all children share one matrix per parent.

This is the attention of `cpu_shared`: the query W_j' V_j gives the logits, and s_j is W_j times
the pooled children. One program owns a window and runs every iteration, so forward is one launch.
It keeps s, V and the pooled children. Backward is one such launch too, which recomputes the
couplings, and one that sums the weights' gradient over the windows in parts.
"""

import triton
import triton.language as tl
from torch import Tensor
from triton.language import constexpr, tensor

from torchcaps.ops.gpu import launch
from torchcaps.ops.gpu.launch import Kernel
from torchcaps.ops.routing.gpu_common import dot, offsets, starts
from torchcaps.ops.routing.gpu_plan import Inputs, Plan, WindowLayout
from torchcaps.ops.squash.gpu import squash, squash_backward


def forward(
    plan: Plan, layout: WindowLayout, inputs: Inputs, iterations: int, leak: float, constant: float
) -> tuple[Tensor, Tensor, Tensor]:
    """The parents as (rows, out_caps, out_dim), then s and V, then the pooled children."""
    like, shape = inputs[0], (layout.rows, plan.out_caps)
    outputs = (
        launch.empty(like, *shape, plan.out_dim),
        launch.empty(like, 2 * iterations - 1, *shape, plan.out_dim),
        launch.empty(like, iterations, *shape, plan.in_dim),
    )
    _route(plan, (layout.rows, 1, 1), *inputs, *outputs, *layout, iterations, leak, constant)
    return outputs


def backward(
    plan: Plan,
    layout: WindowLayout,
    inputs: Inputs,
    saved: tuple[Tensor, Tensor, Tensor],
    iterations: int,
    leak: float,
    constant: float,
) -> tuple[Tensor, Tensor, Tensor | None, Tensor]:
    """Gradients of each window's children, the weight, each window's gate and the summed votes."""
    capsules, weight, gate, _, scale = inputs
    grad, state, pools = saved
    rows, children, _ = layout
    empty = launch.empty
    grads = empty(grad, iterations, rows, plan.out_caps, plan.out_dim)
    grad_queries = empty(grad, iterations - 1, rows, plan.out_caps, plan.in_dim)
    grad_children = empty(grad, rows, children, plan.in_dim)
    grad_gate = None if gate is None else empty(grad, rows, children)
    _route_backward(
        plan,
        (rows, 1, 1),
        capsules, weight, gate, scale, grad, state, grads, grad_queries,
        grad_children, grad_gate, *layout, iterations, leak, constant,
    )  # fmt: skip
    parts, tiles = launch.split(-(-rows // plan.ROWS), plan.out_caps)
    grad_weight = empty(grad, parts, *weight.shape)
    tensors = (state, pools, grads, grad_queries, grad_weight)
    _weight_backward(plan, (plan.out_caps, parts, 1), *tensors, rows, iterations, tiles)
    return grad_children, grad_weight.sum(0), grad_gate, grads


@triton.jit
def _block(size: constexpr, SIZE: constexpr, P: constexpr) -> tensor:
    """Offsets and mask of an (out_caps, size), as (PARENTS, SIZE)."""
    j, k = tl.arange(0, P.PARENTS)[:, None], tl.arange(0, SIZE)[None, :]
    return j * size + k, (j < P.out_caps) & (k < size)


@triton.jit
def _weights(weight_ptr: tensor, first: tensor, P: constexpr) -> tensor:
    """Some components' weights, then those components' offsets and mask among the parents."""
    j, e = tl.arange(0, P.PARENTS)[:, None], first + tl.arange(0, P.COMPONENTS)[None, :]
    at, inside = j * P.out_dim + e, (j < P.out_caps) & (e < P.out_dim)
    d = tl.arange(0, P.IN_DIM)[None, None, :]
    pointers = weight_ptr + at[:, :, None] * P.in_dim + d
    return tl.load(pointers, inside[:, :, None] & (d < P.in_dim), 0.0).to(tl.float32), at, inside


# All weights at once would not fit in registers, and a tile cannot be sliced. So in these two
# products the parents go through memory, where they have to be kept anyway.


@triton.jit
def _pulled_back(weight_ptr: tensor, parents_ptr: tensor, P: constexpr) -> tensor:
    """W_j' x_j, as (PARENTS, IN_DIM)."""
    tl.debug_barrier()
    total = tl.zeros((P.PARENTS, P.IN_DIM), tl.float32)
    for first in range(0, P.out_dim, P.COMPONENTS):
        weights, at, inside = _weights(weight_ptr, first, P)
        total += tl.sum(weights * tl.load(parents_ptr + at, inside, 0.0)[:, :, None], 1)
    return total


@triton.jit
def _pushed(weight_ptr: tensor, pooled: tensor, scratch_ptr: tensor, P: constexpr) -> tensor:
    """W_j x_j, as (PARENTS, OUT_DIM)."""
    for first in range(0, P.out_dim, P.COMPONENTS):
        weights, at, inside = _weights(weight_ptr, first, P)
        tl.store(scratch_ptr + at, tl.sum(weights * pooled[:, None, :], 2), inside)
    tl.debug_barrier()
    whole, real = _block(P.out_dim, P.OUT_DIM, P)
    total = tl.load(scratch_ptr + whole, real, 0.0)
    tl.debug_barrier()  # the caller writes there next
    return total


@triton.jit
def _children(capsules_ptr: tensor, where: tensor, real: tensor, P: constexpr) -> tensor:
    """(CHILDREN, IN_DIM)."""
    d = tl.arange(0, P.IN_DIM)[None, :]
    pointers = capsules_ptr + where[:, None] * P.in_dim + d
    return tl.load(pointers, real[:, None] & (d < P.in_dim), 0.0).to(tl.float32)


@triton.jit
def _softmax(u: tensor, query: tensor, leak: tensor, P: constexpr) -> tensor:
    """(CHILDREN, PARENTS)."""
    real = tl.arange(0, P.PARENTS)[None, :] < P.out_caps
    logits = tl.where(real, dot(u, tl.trans(query), None, P), -float("inf"))
    idle = tl.where(leak > 0, 0.0, -float("inf"))  # the logit of the leak
    top = tl.maximum(tl.max(logits, 1), idle)
    shares = tl.exp(logits - top[:, None])
    return shares * (1 / (tl.sum(shares, 1) + tl.exp(idle - top)))[:, None]


@Kernel
def _route(
    capsules_ptr: tensor,
    weight_ptr: tensor,
    gate_ptr: tensor,
    bias_ptr: tensor,
    scale_ptr: tensor,
    out_ptr: tensor,
    state_ptr: tensor,
    pools_ptr: tensor,
    rows: tensor,
    count: tensor,
    steps: tensor,
    iterations: tensor,
    leak: tensor,
    constant: tensor,
    P: constexpr,
) -> None:
    row = tl.program_id(0)
    start = starts(row, steps, P)
    own, slot = row.to(tl.int64) * P.out_caps, rows.to(tl.int64) * P.out_caps
    out_at, out_real = _block(P.out_dim, P.OUT_DIM, P)
    in_at, in_real = _block(P.in_dim, P.IN_DIM, P)
    running = tl.zeros((P.PARENTS, P.OUT_DIM), tl.float32)
    query = tl.zeros((P.PARENTS, P.IN_DIM), tl.float32)
    for step in range(iterations):
        pooled = tl.zeros((P.PARENTS, P.IN_DIM), tl.float32)
        for first in range(0, count, P.CHILDREN):
            child = first + tl.arange(0, P.CHILDREN)
            where, real = start + offsets(child, steps, P), child < count
            u = _children(capsules_ptr, where, real, P)
            couplings = _softmax(u, query, leak, P)
            if gate_ptr is not None:
                couplings *= tl.load(gate_ptr + where, real, 0.0)[:, None]
            pooled = dot(tl.trans(couplings), u, pooled, P)
        tl.store(pools_ptr + (step * slot + own) * P.in_dim + in_at, pooled, in_real)
        total_ptr = state_ptr + (step * slot + own) * P.out_dim
        total = _pushed(weight_ptr, pooled, total_ptr, P)
        if scale_ptr is not None:
            total *= tl.load(scale_ptr + row)
        if bias_ptr is not None:
            total += tl.load(bias_ptr + out_at, out_real, 0.0)
        tl.store(total_ptr + out_at, total, out_real)
        parents = squash(total, constant)
        if step + 1 == iterations:
            tl.store(out_ptr + own * P.out_dim + out_at, parents, out_real)
        else:
            running += parents
            running_ptr = total_ptr + iterations * slot * P.out_dim
            tl.store(running_ptr + out_at, running, out_real)
            query = _pulled_back(weight_ptr, running_ptr, P)


@Kernel
def _route_backward(
    capsules_ptr: tensor,
    weight_ptr: tensor,
    gate_ptr: tensor,
    scale_ptr: tensor,
    grad_ptr: tensor,
    state_ptr: tensor,
    grads_ptr: tensor,
    grad_queries_ptr: tensor,
    grad_children_ptr: tensor,
    grad_gate_ptr: tensor,
    rows: tensor,
    count: tensor,
    steps: tensor,
    iterations: tensor,
    leak: tensor,
    constant: tensor,
    P: constexpr,
) -> None:
    row = tl.program_id(0)
    start = starts(row, steps, P)
    own, slot = row.to(tl.int64) * P.out_caps, rows.to(tl.int64) * P.out_caps
    out_at, out_real = _block(P.out_dim, P.OUT_DIM, P)
    in_at, in_real = _block(P.in_dim, P.IN_DIM, P)
    d = tl.arange(0, P.IN_DIM)[None, :]
    incoming = tl.load(grad_ptr + own * P.out_dim + out_at, out_real, 0.0)
    for done in range(iterations):
        step = iterations - 1 - done
        here = (step * slot + own) * P.out_dim
        total = tl.load(state_ptr + here + out_at, out_real, 0.0)
        grad_total = squash_backward(incoming, total, constant)
        if scale_ptr is not None:
            grad_total *= tl.load(scale_ptr + row)
        tl.store(grads_ptr + here + out_at, grad_total, out_real)
        pull = _pulled_back(weight_ptr, grads_ptr + here, P)
        query = tl.zeros((P.PARENTS, P.IN_DIM), tl.float32)
        if step > 0:
            running_ptr = state_ptr + here + (iterations - 1) * slot * P.out_dim
            query = _pulled_back(weight_ptr, running_ptr, P)
        grad_query = tl.zeros((P.PARENTS, P.IN_DIM), tl.float32)
        for first in range(0, count, P.CHILDREN):
            child = first + tl.arange(0, P.CHILDREN)
            where, real = start + offsets(child, steps, P), child < count
            at, begun = row.to(tl.int64) * count + child, real & (done > 0)
            u = _children(capsules_ptr, where, real, P)
            couplings = _softmax(u, query, leak, P)
            slopes = dot(u, tl.trans(pull), None, P)
            mean = tl.sum(couplings * slopes, 1)
            if gate_ptr is not None:
                couplings *= tl.load(gate_ptr + where, real, 0.0)[:, None]
                tl.store(grad_gate_ptr + at, mean + tl.load(grad_gate_ptr + at, begun, 0.0), real)
            grad_logits = couplings * (slopes - mean[:, None])
            grad_u = dot(couplings, pull, _children(grad_children_ptr, at, begun, P), P)
            grad_u = dot(grad_logits, query, grad_u, P)
            pointers = grad_children_ptr + at[:, None] * P.in_dim + d
            tl.store(pointers, grad_u, real[:, None] & (d < P.in_dim))
            grad_query = dot(tl.trans(grad_logits), u, grad_query, P)
        if step > 0:
            before = (step - 1) * slot + own
            tl.store(grad_queries_ptr + before * P.in_dim + in_at, grad_query, in_real)
            # An iteration's parents are part of every later V, so the gradients of V add up.
            grad_running = _pushed(weight_ptr, grad_query, grads_ptr + before * P.out_dim, P)
            incoming = tl.where(done > 0, incoming, 0.0) + grad_running


@Kernel
def _weight_backward(
    state_ptr: tensor,
    pools_ptr: tensor,
    grads_ptr: tensor,
    grad_queries_ptr: tensor,
    grad_weight_ptr: tensor,
    rows: tensor,
    iterations: tensor,
    tiles: tensor,
    P: constexpr,
) -> None:
    """One parent's sum of grad_s pooled' and V grad_query', over some `tiles` of rows."""
    j, part = tl.program_id(0), tl.program_id(1)
    e, d = tl.arange(0, P.OUT_DIM)[:, None], tl.arange(0, P.IN_DIM)[None, :]
    size = rows.to(tl.int64) * P.out_caps
    total = tl.zeros((P.OUT_DIM, P.IN_DIM), tl.float32)
    for slot in range(2 * iterations - 1):
        left_ptr = tl.where(slot < iterations, grads_ptr, state_ptr) + slot * size * P.out_dim
        right_ptr = tl.where(slot < iterations, pools_ptr, grad_queries_ptr)
        right_ptr += slot % iterations * size * P.in_dim
        for tile in range(part * tiles, tl.minimum((part + 1) * tiles, tl.cdiv(rows, P.ROWS))):
            row = tile * P.ROWS + tl.arange(0, P.ROWS)
            capsule, real = row.to(tl.int64) * P.out_caps + j, row < rows
            pointers = left_ptr + capsule[None, :] * P.out_dim + e
            left = tl.load(pointers, real[None, :] & (e < P.out_dim), 0.0)
            total = dot(left, _children(right_ptr, capsule, real, P), total, P)
    pointers = grad_weight_ptr + ((part * P.out_caps + j) * P.out_dim + e) * P.in_dim + d
    tl.store(pointers, total, (e < P.out_dim) & (d < P.in_dim))
