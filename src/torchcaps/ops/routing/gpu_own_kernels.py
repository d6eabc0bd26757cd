"""The Triton kernels of `gpu_own`, whose docstring has the plan.

A tile is ROWS windows by CHILDREN children. With the children's components side by side, one
parent's matrices for the tile are a single (out_dim, CHILDREN * in_dim) matrix, so all arithmetic
with the weights is in matrix products, and the number of parents is only a loop count.
"""

import triton
import triton.language as tl
from triton.language import constexpr, tensor

from torchcaps.ops.gpu.launch import Kernel
from torchcaps.ops.routing.gpu_common import dot, offsets, starts
from torchcaps.ops.squash.gpu import squash, squash_backward


@triton.jit
def _children(capsules_ptr: tensor, where: tensor, real: tensor, P: constexpr) -> tensor:
    """(ROWS, CHILDREN, IN_DIM)."""
    d = tl.arange(0, P.IN_DIM)[None, None, :]
    pointers = capsules_ptr + where[:, :, None] * P.in_dim + d
    return tl.load(pointers, real[:, :, None] & (d < P.in_dim), 0.0).to(tl.float32)


@triton.jit
def _matrices(weight_ptr: tensor, j: tensor, child: tensor, count: tensor, P: constexpr) -> tensor:
    """Parent j's weights, as (OUT_DIM, CHILDREN * IN_DIM)."""
    e = tl.arange(0, P.OUT_DIM)[:, None, None]
    d = tl.arange(0, P.IN_DIM)[None, None, :]
    i = child[None, :, None]
    matrix = i.to(tl.int64) * (0 if P.shared else P.out_caps) + j
    pointers = weight_ptr + matrix * (P.out_dim * P.in_dim) + (e * P.in_dim + d)
    weights = tl.load(pointers, (e < P.out_dim) & (i < count) & (d < P.in_dim), 0.0)
    return tl.reshape(weights.to(tl.float32), (P.OUT_DIM, P.CHILDREN * P.IN_DIM))


@triton.jit
def _parents(slot: tensor, j: tensor, row: tensor, rows: tensor, P: constexpr) -> tensor:
    """Offsets and mask of parent j in a (slots, rows, out_caps, out_dim), as (ROWS, OUT_DIM)."""
    e = tl.arange(0, P.OUT_DIM)[None, :]
    # The first term is one number, and the second is the same in every turn of a caller's loop.
    first = (tl.cast(slot, tl.int64) * rows * P.out_caps + j) * P.out_dim
    within = row[:, None].to(tl.int64) * (P.out_caps * P.out_dim) + e
    return first + within, (row[:, None] < rows) & (e < P.out_dim)


@triton.jit
def _pulled_back(
    parents_ptr: tensor,
    slot: tensor,
    j: tensor,
    row: tensor,
    rows: tensor,
    matrices: tensor,
    P: constexpr,
) -> tensor:
    """W_ij' x_j, as (ROWS, CHILDREN, IN_DIM). Its dot product with u_i is x_j . û_ij."""
    at, inside = _parents(slot, j, row, rows, P)
    product = dot(tl.load(parents_ptr + at, inside, 0.0), matrices, None, P)
    return tl.reshape(product, (P.ROWS, P.CHILDREN, P.IN_DIM))


@triton.jit
def _tile(
    row: tensor, child: tensor, rows: tensor, count: tensor, steps: tensor, P: constexpr
) -> tensor:
    """Each child's place among the capsules and in a record, and whether it exists."""
    where = starts(row, steps, P)[:, None] + offsets(child, steps, P)[None, :]
    entry = child[None, :].to(tl.int64) * rows + row[:, None]
    return where, entry, (row[:, None] < rows) & (child[None, :] < count)


@triton.jit
def _own_tile(rows: tensor, P: constexpr) -> tensor:
    """The rows and children of a program that owns one tile."""
    tiles = tl.cdiv(rows, P.ROWS)
    row = tl.program_id(0) % tiles * P.ROWS + tl.arange(0, P.ROWS)
    return row, tl.program_id(0) // tiles * P.CHILDREN + tl.arange(0, P.CHILDREN)


@triton.jit
def _gated(factors: tensor, gate_ptr: tensor, where: tensor, real: tensor) -> tensor:
    if gate_ptr is not None:
        factors *= tl.load(gate_ptr + where, real, 0.0)
    return factors


@Kernel
def couple(
    capsules_ptr: tensor,
    weight_ptr: tensor,
    state_ptr: tensor,
    records_ptr: tensor,
    norms_ptr: tensor,
    rows: tensor,
    count: tensor,
    steps: tensor,
    step: tensor,
    iterations: tensor,
    leak: tensor,
    P: constexpr,
) -> None:
    """Record a tile's softmax over the parents, and keep the logarithm of its denominator."""
    row, child = _own_tile(rows, P)
    where, entry, real = _tile(row, child, rows, count, steps, P)
    plane = rows.to(tl.int64) * count
    u = _children(capsules_ptr, where, real, P)
    total = tl.zeros((P.ROWS, P.CHILDREN), tl.float32) + leak
    top = tl.where(total > 0, 0.0, -float("inf"))
    for j in range(P.out_caps):
        matrices = _matrices(weight_ptr, j, child, count, P)
        query = _pulled_back(state_ptr, iterations + step - 1, j, row, rows, matrices, P)
        logit = tl.sum(query * u, 2)
        tl.store(records_ptr + j * plane + entry, logit, real)
        higher = tl.maximum(top, logit)
        total = total * tl.exp(top - higher) + tl.exp(logit - higher)
        top = higher
    norm = top + tl.log(total)
    tl.store(norms_ptr + (step - 1) * plane + entry, norm, real)
    tl.debug_barrier()  # other threads wrote the logits
    for first in range(0, P.out_caps, P.PARENTS):
        some = first + tl.arange(0, P.PARENTS)[:, None, None]
        pointers = records_ptr + some * plane + entry[None, :, :]
        inside = (some < P.out_caps) & real[None, :, :]
        tl.store(pointers, tl.exp(tl.load(pointers, inside, 0.0) - norm[None, :, :]), inside)


@Kernel
def couple_backward(
    capsules_ptr: tensor,
    weight_ptr: tensor,
    gate_ptr: tensor,
    state_ptr: tensor,
    norms_ptr: tensor,
    grads_ptr: tensor,
    records_ptr: tensor,
    grad_children_ptr: tensor,
    grad_gate_ptr: tensor,
    rows: tensor,
    count: tensor,
    steps: tensor,
    step: tensor,
    iterations: tensor,
    leak: tensor,
    P: constexpr,
) -> None:
    """Record a tile's softmax c and its logits' gradient, and add to the children's gradient.

    With p_j the gradient of c_j, that of logit j is c_j (p_j - mean), where mean = sum_k c_k p_k.
    The part with the mean is summed apart, so that one pass over the weights is enough.
    """
    row, child = _own_tile(rows, P)
    where, entry, real = _tile(row, child, rows, count, steps, P)
    plane = rows.to(tl.int64) * count
    u = _children(capsules_ptr, where, real, P)
    grad_u = tl.zeros((P.ROWS, P.CHILDREN, P.IN_DIM), tl.float32)
    mean = tl.zeros((P.ROWS, P.CHILDREN), tl.float32)
    if step == 0:
        for j in range(P.out_caps):
            matrices = _matrices(weight_ptr, j, child, count, P)
            grad_u += _pulled_back(grads_ptr, 0, j, row, rows, matrices, P)
        grad_u *= 1 / (P.out_caps + leak)
        mean = tl.sum(grad_u * u, 2)
    else:
        shares_ptr = records_ptr + (step - 1) * plane * P.out_caps
        slopes_ptr = shares_ptr + (iterations - 1) * plane * P.out_caps
        norm = tl.load(norms_ptr + (step - 1) * plane + entry, real, 0.0)
        queries = tl.zeros((P.ROWS, P.CHILDREN, P.IN_DIM), tl.float32)
        for j in range(P.out_caps):
            matrices = _matrices(weight_ptr, j, child, count, P)
            query = _pulled_back(state_ptr, iterations + step - 1, j, row, rows, matrices, P)
            pull = _pulled_back(grads_ptr, step, j, row, rows, matrices, P)
            # A huge logit may round differently than it did in `couple`.
            share = tl.exp(tl.minimum(tl.sum(query * u, 2) - norm, 0.0))
            slope = tl.sum(pull * u, 2)
            tl.store(shares_ptr + j * plane + entry, share, real)
            tl.store(slopes_ptr + j * plane + entry, slope, real)
            mean += share * slope
            grad_u += share[:, :, None] * (pull + slope[:, :, None] * query)
            queries += share[:, :, None] * query
        grad_u -= mean[:, :, None] * queries
        tl.debug_barrier()  # other threads wrote the records
        for first in range(0, P.out_caps, P.PARENTS):
            some = first + tl.arange(0, P.PARENTS)[:, None, None]
            at = some * plane + entry[None, :, :]
            inside = (some < P.out_caps) & real[None, :, :]
            centred = tl.load(slopes_ptr + at, inside, 0.0) - mean[None, :, :]
            tl.store(slopes_ptr + at, tl.load(shares_ptr + at, inside, 0.0) * centred, inside)

    own = row[:, None].to(tl.int64) * count + child[None, :]
    begun = real & (step + 1 < iterations)
    if gate_ptr is not None:
        grad_u *= tl.load(gate_ptr + where, real, 0.0)[:, :, None]
        tl.store(grad_gate_ptr + own, mean + tl.load(grad_gate_ptr + own, begun, 0.0), real)
    grad_u += _children(grad_children_ptr, own, begun, P)
    d = tl.arange(0, P.IN_DIM)[None, None, :]
    pointers = grad_children_ptr + own[:, :, None] * P.in_dim + d
    tl.store(pointers, grad_u, real[:, :, None] & (d < P.in_dim))


@triton.jit
def _factors(
    records_ptr: tensor,
    record: tensor,
    j: tensor,
    entry: tensor,
    real: tensor,
    plane: tensor,
    leak: tensor,
    P: constexpr,
) -> tensor:
    """Parent j's part of a record. Record -1 is the first iteration's uniform softmax."""
    pointers = records_ptr + (tl.cast(record, tl.int64) * P.out_caps + j) * plane + entry
    factors = tl.load(pointers, real & (record >= 0), 0.0)
    return factors + tl.where(record >= 0, 0.0, 1 / (P.out_caps + leak))


@Kernel
def gather(
    capsules_ptr: tensor,
    weight_ptr: tensor,
    gate_ptr: tensor,
    records_ptr: tensor,
    sums_ptr: tensor,
    rows: tensor,
    count: tensor,
    steps: tensor,
    record: tensor,
    first_slot: tensor,
    tiles: tensor,
    leak: tensor,
    P: constexpr,
) -> None:
    """Sum the votes for one parent over some `tiles` of children, each times its record."""
    row = tl.program_id(0) * P.ROWS + tl.arange(0, P.ROWS)
    j, part = tl.program_id(1), tl.program_id(2)
    plane = rows.to(tl.int64) * count
    total = tl.zeros((P.ROWS, P.OUT_DIM), tl.float32)
    for tile in range(part * tiles, tl.minimum((part + 1) * tiles, tl.cdiv(count, P.CHILDREN))):
        child = tile * P.CHILDREN + tl.arange(0, P.CHILDREN)
        where, entry, real = _tile(row, child, rows, count, steps, P)
        factors = _factors(records_ptr, record, j, entry, real, plane, leak, P)
        factors = _gated(factors, gate_ptr, where, real)
        scaled = _children(capsules_ptr, where, real, P) * factors[:, :, None]
        scaled = tl.reshape(scaled, (P.ROWS, P.CHILDREN * P.IN_DIM))
        total = dot(scaled, tl.trans(_matrices(weight_ptr, j, child, count, P)), total, P)
    at, inside = _parents(first_slot + part, j, row, rows, P)
    tl.store(sums_ptr + at, total, inside)


@Kernel
def settle(
    sums_ptr: tensor,
    bias_ptr: tensor,
    scale_ptr: tensor,
    state_ptr: tensor,
    out_ptr: tensor,
    rows: tensor,
    parts: tensor,
    step: tensor,
    iterations: tensor,
    constant: tensor,
    backward: tensor,
    P: constexpr,
) -> None:
    """Add up partial sums for some parents, and take them through the squash.

    Forward, this keeps s and the next V, or at the end writes the parents to `out_ptr`. Backward,
    it writes the gradient of the summed votes to slot `step` there.
    """
    capsule = tl.program_id(0).to(tl.int64) * P.PARENTS + tl.arange(0, P.PARENTS)[:, None]
    e = tl.arange(0, P.OUT_DIM)[None, :]
    size = rows.to(tl.int64) * (P.out_caps * P.out_dim)
    at = capsule * P.out_dim + e
    real = capsule < rows.to(tl.int64) * P.out_caps
    inside = real & (e < P.out_dim)
    sums = tl.zeros((16, P.PARENTS, P.OUT_DIM), tl.float32)
    for first in range(0, parts, 16):
        part = first + tl.arange(0, 16)[:, None, None]
        wanted = (part < parts) & inside[None, :, :]
        sums += tl.load(sums_ptr + part * size + at[None, :, :], wanted, 0.0)
    total = tl.sum(sums, 0)
    if scale_ptr is not None:  # both directions are linear in it
        total *= tl.load(scale_ptr + capsule // P.out_caps, real, 0.0)
    if backward:
        kept = tl.load(state_ptr + step * size + at, inside, 0.0)
        tl.store(out_ptr + step * size + at, squash_backward(total, kept, constant), inside)
    else:
        if bias_ptr is not None:
            total += tl.load(bias_ptr + capsule % P.out_caps * P.out_dim + e, inside, 0.0)
        tl.store(state_ptr + step * size + at, total, inside)
        parents = squash(total, constant)
        if step + 1 == iterations:
            tl.store(out_ptr + at, parents, inside)
        else:
            running_ptr = state_ptr + (iterations + step) * size + at
            parents += tl.load(running_ptr - size, inside & (step > 0), 0.0)
            tl.store(running_ptr, parents, inside)


@Kernel
def weight_backward(
    capsules_ptr: tensor,
    gate_ptr: tensor,
    state_ptr: tensor,
    grads_ptr: tensor,
    records_ptr: tensor,
    grad_weight_ptr: tensor,
    rows: tensor,
    count: tensor,
    steps: tensor,
    iterations: tensor,
    tiles: tensor,
    leak: tensor,
    P: constexpr,
) -> None:
    """The gradient of one parent's matrices for some children, over some `tiles` of rows.

    A vote's gradient has two terms from each iteration: its coupling times the gradient of the
    summed votes, and its logit's gradient times V. Slot k of either goes with record k - 1.
    """
    child = tl.program_id(0) * P.CHILDREN + tl.arange(0, P.CHILDREN)
    j, part = tl.program_id(1), tl.program_id(2)
    plane = rows.to(tl.int64) * count
    total = tl.zeros((P.CHILDREN * P.IN_DIM, P.OUT_DIM), tl.float32)
    for tile in range(part * tiles, tl.minimum((part + 1) * tiles, tl.cdiv(rows, P.ROWS))):
        row = tile * P.ROWS + tl.arange(0, P.ROWS)
        where, entry, real = _tile(row, child, rows, count, steps, P)
        u = _children(capsules_ptr, where, real, P)
        if gate_ptr is not None:
            u *= tl.load(gate_ptr + where, real, 0.0)[:, :, None]
        for slot in range(2 * iterations - 1):
            factors = _factors(records_ptr, slot - 1, j, entry, real, plane, leak, P)
            scaled = tl.reshape(u * factors[:, :, None], (P.ROWS, P.CHILDREN * P.IN_DIM))
            at, inside = _parents(slot, j, row, rows, P)
            parents = tl.load(tl.where(slot < iterations, grads_ptr, state_ptr) + at, inside, 0.0)
            total = dot(tl.trans(scaled), parents, total, P)
    e = tl.arange(0, P.OUT_DIM)[:, None, None]
    d = tl.arange(0, P.IN_DIM)[None, None, :]
    i = child[None, :, None]
    matrix = (part.to(tl.int64) * count + i) * P.out_caps + j
    pointers = grad_weight_ptr + matrix * (P.out_dim * P.in_dim) + (e * P.in_dim + d)
    total = tl.reshape(tl.trans(total), (P.OUT_DIM, P.CHILDREN, P.IN_DIM))
    tl.store(pointers, total, (e < P.out_dim) & (i < count) & (d < P.in_dim))
