"""The sweeps over children that have matrices of their own. `cpu_own` has the overall plan.

A task owns a range of capsule types at every offset, so it alone writes their gradients and those
of their weights. For one child and one block it computes the votes into scratch memory, uses them
and forgets them. Each task keeps its own sum over its children.

Backward makes one sweep per iteration but the first, for the gradient of V. Then `finish` finds
the votes' gradient from all iterations at once, so that the two products that turn it into the
gradients of capsules and weights are done only once. It needs a record of each child's couplings
and their logits' gradients. While those are small the sweeps leave them behind, and otherwise it
computes them again.

Given room for all votes, a pass's first sweep keeps them for its others.

Nothing here may import torch, which `ahead` would have to wait for.
"""

from typing import Any

from torchcaps.ops.kernels.matmul import matmul
from torchcaps.ops.kernels.simd import HALF, LANES, floats, integers, load, splat, store
from torchcaps.ops.kernels.subroutines import subroutine
from torchcaps.ops.kernels.transpose import transpose
from torchcaps.ops.routing.cpu_softmax import softmax, softmax_backward

# Positions of the arguments that both kernels take.
_CHILDREN, _GATE, _WEIGHT, _STARTS, _OFFSETS, _SCRATCH, _SCRATCH_SIZE, _TASKS, _BLOCKS = range(9)
_OFFSET_COUNT, _TYPES, _IN_DIM, _OUT_CAPS, _OUT_DIM, _LEAKY, _CHUNK = range(9, 16)
_RECORD_SIZE, _RECORDS, _REST = range(16, 19)


@subroutine()
def _agree(out: Any, votes: Any, parents: Any, out_caps: int, out_dim: int) -> None:
    """out_j = votes_j . parents_j"""
    whole = (out_dim & -HALF) * LANES
    for j in range(out_caps):
        vote, parent = votes + j * out_dim * LANES, parents + j * out_dim * LANES
        even = odd = splat(0)  # two sums hide the latency
        for start in range(0, whole, HALF * LANES):
            for row in range(0, HALF, 2):
                at = start + row * LANES
                even = even + load(vote + at) * load(parent + at)
                odd = odd + load(vote + at + LANES) * load(parent + at + LANES)
        for at in range(whole, out_dim * LANES, LANES):
            even = even + load(vote + at) * load(parent + at)
        store(out + j * LANES, even + odd)


@subroutine()
def _add_scaled(out: Any, factors: Any, vectors: Any, out_caps: int, out_dim: int) -> None:
    """out_j += factors_j vectors_j"""
    whole = (out_dim & -HALF) * LANES
    for j in range(out_caps):
        to, vector = out + j * out_dim * LANES, vectors + j * out_dim * LANES
        factor = load(factors + j * LANES)
        for start in range(0, whole, HALF * LANES):
            for row in range(HALF):
                at = start + row * LANES
                store(to + at, load(to + at) + factor * load(vector + at))
        for at in range(whole, out_dim * LANES, LANES):
            store(to + at, load(to + at) + factor * load(vector + at))


@subroutine(forceinline=True)
def _types_of(args: Any, task: int) -> tuple[int, int]:
    return args[_TYPES] * task // args[_TASKS], args[_TYPES] * (task + 1) // args[_TASKS]


@subroutine(forceinline=True)
def _gate(args: Any, place: int) -> Any:
    return load(floats(args[_GATE]) + place * LANES) if args[_GATE] else splat(1)


@subroutine(forceinline=True)
def _record(args: Any, child: int, block: int, temporary: Any) -> Any:
    """Where a child's record is kept for a block, or `temporary` if none are kept."""
    if not args[_RECORDS]:
        return temporary
    children = args[_OFFSET_COUNT] * args[_TYPES]
    return floats(args[_RECORDS]) + (block * children + child) * args[_RECORD_SIZE]


@subroutine()
def _fill_entry(args: Any, entry: Any, votes: Any, running: Any, grad: Any, place: int) -> None:
    """One iteration's couplings, their logits' gradients and the gate's gradient."""
    out_caps, out_dim = args[_OUT_CAPS], args[_OUT_DIM]
    grads = entry + out_caps * LANES
    _agree(entry, votes, running, out_caps, out_dim)
    _agree(grads, votes, grad, out_caps, out_dim)
    grad_gate = softmax_backward(entry, grads, LANES, out_caps, args[_LEAKY], _gate(args, place))
    store(grads + out_caps * LANES, grad_gate)


@subroutine()
def _sweep_children(args: Any, task: int, block: int, offset: int, begin: int, end: int) -> None:
    in_dim, out_caps, out_dim, leaky = args[_IN_DIM], args[_OUT_CAPS], args[_OUT_DIM], args[_LEAKY]
    rows = out_caps * out_dim
    shape, at = (rows, LANES, in_dim), block * rows * LANES
    running, grad = floats(args[_REST]) + at, floats(args[_REST + 1]) + at
    total = floats(args[_REST + 2]) + (task * args[_BLOCKS] * rows * LANES + at)
    votes = floats(args[_SCRATCH]) + task * args[_SCRATCH_SIZE]
    temporary = votes + rows * LANES
    kept, known = args[_REST + 3], args[_REST + 4]
    # Kept votes lie in the order in which they are visited.
    before = (offset * args[_TYPES] + begin) * args[_BLOCKS] + block * (end - begin) - begin
    origin = integers(args[_STARTS])[block] + integers(args[_OFFSETS])[offset]
    for kind in range(begin, end):
        i, place = offset * args[_TYPES] + kind, origin + kind
        weight = (floats(args[_WEIGHT]) + i * rows * in_dim, in_dim, 1)
        child = floats(args[_CHILDREN]) + place * in_dim * LANES
        if kept:
            votes = floats(kept) + (before + kind) * rows * LANES
        elif not args[_REST]:  # couplings are uniform, so the votes go straight into the sum
            coupling = _gate(args, place) * splat(1 / (out_caps + leaky))
            for d in range(in_dim):
                store(temporary + d * LANES, load(child + d * LANES) * coupling)
            matmul((total, LANES), weight, (temporary, LANES), shape, True)
            continue
        if not known:
            matmul((votes, LANES), weight, (child, LANES), shape, False)
        factors = temporary
        if args[_REST + 1]:
            entry = _record(args, i, block, temporary)
            _fill_entry(args, entry, votes, running, grad, place)
            factors = entry + out_caps * LANES
        elif args[_REST]:
            _agree(factors, votes, running, out_caps, out_dim)
            softmax(factors, LANES, out_caps, leaky, _gate(args, place))
        else:
            for j in range(out_caps):
                store(factors + j * LANES, _gate(args, place) * splat(1 / (out_caps + leaky)))
        _add_scaled(total, factors, votes, out_caps, out_dim)


def sweep(first: int, last: int, args: Any) -> None:
    """Sum the votes, weighted by their couplings.

    The rest of the arguments: V, a gradient, sums, room for votes, and whether they are there.
    Given the gradient of s, weight them by the logits' gradients, and add to the sums.
    """
    size = args[_BLOCKS] * args[_OUT_CAPS] * args[_OUT_DIM] * LANES
    for task in range(first, last):
        if not args[_REST + 1]:
            for at in range(task * size, (task + 1) * size, LANES):
                store(floats(args[_REST + 2]) + at, splat(0))
        begin, end = _types_of(args, task)
        for offset in range(args[_OFFSET_COUNT]):
            for kind in range(begin, end, args[_CHUNK]):
                for block in range(args[_BLOCKS]):
                    _sweep_children(args, task, block, offset, kind, min(kind + args[_CHUNK], end))


@subroutine()
def _vote_gradient(args: Any, at: int, out: Any, record: Any, place: int) -> None:
    """The sum over iterations of c_ij times the gradient of s_j, plus b_ij's gradient times V_j."""
    history, later = integers(args[_REST]), args[_REST + 1]
    out_caps, out_dim = args[_OUT_CAPS], args[_OUT_DIM]
    uniform, whole = _gate(args, place) * splat(1 / (out_caps + args[_LEAKY])), out_dim & -4
    for j in range(out_caps):
        for row in range(j * out_dim, j * out_dim + whole, 4):
            term, to = floats(history[2 * later]) + (at + row * LANES), out + row * LANES
            a, b = uniform * load(term), uniform * load(term + LANES)
            c, d = uniform * load(term + 2 * LANES), uniform * load(term + 3 * LANES)
            for k in range(2 * later):
                factor = load(record + (k * out_caps + (k >> 1) + j) * LANES)
                term = floats(history[k]) + (at + row * LANES)
                a, b = a + factor * load(term), b + factor * load(term + LANES)
                c, d = c + factor * load(term + 2 * LANES), d + factor * load(term + 3 * LANES)
            store(to, a)
            store(to + LANES, b)
            store(to + 2 * LANES, c)
            store(to + 3 * LANES, d)
        for row in range(j * out_dim + whole, (j + 1) * out_dim):
            a = uniform * load(floats(history[2 * later]) + (at + row * LANES))
            for k in range(2 * later):
                factor = load(record + (k * out_caps + (k >> 1) + j) * LANES)
                a = a + factor * load(floats(history[k]) + (at + row * LANES))
            store(out + row * LANES, a)


@subroutine()
def _finish_children(args: Any, task: int, block: int, offset: int, begin: int, end: int) -> None:
    history, later = integers(args[_REST]), args[_REST + 1]
    grad_children, overlap = floats(args[_REST + 2]), args[_REST + 3] != 0
    grad_weight, grad_gate = floats(args[_REST + 4]), args[_REST + 5]
    in_dim, wide, out_caps = args[_IN_DIM], (args[_IN_DIM] + HALF - 1) & -HALF, args[_OUT_CAPS]
    rows, entry = out_caps * args[_OUT_DIM], (2 * out_caps + 1) * LANES
    at = block * rows * LANES
    missing = 0 if args[_RECORDS] else later  # entries to compute again
    votes = floats(args[_SCRATCH]) + task * args[_SCRATCH_SIZE]
    grads = votes + rows * LANES
    temporary = grads + rows * LANES
    by_lane = temporary + args[_RECORD_SIZE]  # the child as (LANES, wide)
    agreement = by_lane + wide * LANES
    for d in range(wide):
        store(by_lane + d * LANES, splat(0))
    origin = integers(args[_STARTS])[block] + integers(args[_OFFSETS])[offset]
    for kind in range(begin, end):
        i, place = offset * args[_TYPES] + kind, origin + kind
        weight = floats(args[_WEIGHT]) + i * rows * in_dim
        child = floats(args[_CHILDREN]) + place * in_dim * LANES
        record = _record(args, i, block, temporary)
        if missing or grad_gate:
            shape = (rows, LANES, in_dim)
            matmul((votes, LANES), (weight, in_dim, 1), (child, LANES), shape, False)
        for step in range(missing):
            grad, running = floats(history[2 * step]) + at, floats(history[2 * step + 1]) + at
            _fill_entry(args, record + step * entry, votes, running, grad, place)
        if grad_gate:
            _agree(agreement, votes, floats(history[2 * later]) + at, 1, rows)
            to = floats(grad_gate) + place * LANES
            total = load(to) + load(agreement) * splat(1 / (out_caps + args[_LEAKY]))
            for step in range(later):
                total = total + load(record + ((step + 1) * entry - LANES))
            store(to, total)
        _vote_gradient(args, at, grads, record, place)
        transpose(by_lane, wide, child, LANES, in_dim, LANES)
        out = (grad_weight + i * rows * wide, wide)
        matmul(out, (grads, LANES, 1), (by_lane, wide), (rows, wide, LANES), block > 0)
        out = (grad_children + place * in_dim * LANES, LANES)
        matmul(out, (weight, 1, in_dim), (grads, LANES), (in_dim, LANES, rows), overlap)


def finish(first: int, last: int, args: Any) -> None:
    """The gradients of children, weights and gate.

    The rest of the arguments: a history, the iterations after the first, the children's gradient,
    whether to add to it, and the other two gradients. From the last iteration to the first, the
    history holds the addresses of the gradient of s and of V.
    """
    for task in range(first, last):
        begin, end = _types_of(args, task)
        for offset in range(args[_OFFSET_COUNT]):
            for kind in range(begin, end, args[_CHUNK]):
                for block in range(args[_BLOCKS]):
                    _finish_children(args, task, block, offset, kind, min(kind + args[_CHUNK], end))
