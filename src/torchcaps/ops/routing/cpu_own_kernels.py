"""The sweeps over children that have matrices of their own. `cpu_own` has the overall plan.

A task owns a range of capsule types at every offset, so it alone writes their gradients and those
of their weights. For a few children and one block it computes the votes into scratch memory, uses
them and forgets them. Each task keeps its own sum over its children.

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
from torchcaps.ops.kernels.simd import (
    HALF,
    LANES,
    floats,
    integers,
    load,
    prefetch,
    splat,
    store,
    where,
)
from torchcaps.ops.kernels.subroutines import subroutine
from torchcaps.ops.kernels.transpose import transpose
from torchcaps.ops.routing.cpu_softmax import softmax, softmax_backward
from torchcaps.ops.routing.cpu_votes import ADD, vote

# Positions of the arguments that both kernels take.
_CHILDREN, _GATE, _WEIGHT, _STARTS, _OFFSETS, _SCRATCH, _SCRATCH_SIZE, _TASKS, _BLOCKS = range(9)
_OFFSET_COUNT, _TYPES, _IN_DIM, _OUT_CAPS, _OUT_DIM, _LEAKY, _CHUNK = range(9, 16)
_RECORD_SIZE, _RECORDS, _REST = range(16, 19)
GROUP = 8  # children whose votes are made, coupled and summed together
_FOUR = 4 * LANES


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


@subroutine(forceinline=True)
def _add_scaled(args: Any, out: Any, factors: Any, step: int, votes: Any, count: int) -> None:
    """out_j += factors_j votes_j for `count` children, whose factors are `step` floats apart."""
    size = args[_OUT_DIM] * LANES
    rows, whole = args[_OUT_CAPS] * size, size & -_FOUR
    for j in range(args[_OUT_CAPS]):
        for at in range(j * size, j * size + whole, _FOUR):
            to = out + at
            a, b, c, d = load(to), load(to + LANES), load(to + 2 * LANES), load(to + 3 * LANES)
            for k in range(count):
                factor, term = load(factors + (k * step + j * LANES)), votes + (k * rows + at)
                a, b = a + factor * load(term), b + factor * load(term + LANES)
                c, d = c + factor * load(term + 2 * LANES), d + factor * load(term + 3 * LANES)
            store(to, a)
            store(to + LANES, b)
            store(to + 2 * LANES, c)
            store(to + 3 * LANES, d)
        for at in range(j * size + whole, (j + 1) * size, LANES):
            a = load(out + at)
            for k in range(count):
                a = a + load(factors + (k * step + j * LANES)) * load(votes + (k * rows + at))
            store(out + at, a)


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
def _close_entry(args: Any, entry: Any, place: int) -> None:
    """From both agreements to the couplings, their logits' gradients and the gate's gradient."""
    out_caps = args[_OUT_CAPS]
    grads = entry + out_caps * LANES
    grad_gate = softmax_backward(entry, grads, LANES, out_caps, args[_LEAKY], _gate(args, place))
    store(grads + out_caps * LANES, grad_gate)


@subroutine()
def _sweep_children(args: Any, task: int, block: int, offset: int, begin: int, end: int) -> None:
    in_dim, out_caps, out_dim, leaky = args[_IN_DIM], args[_OUT_CAPS], args[_OUT_DIM], args[_LEAKY]
    rows, shape = out_caps * out_dim * LANES, (out_caps, out_dim, in_dim)
    running, grad = floats(args[_REST]) + block * rows, floats(args[_REST + 1]) + block * rows
    total = floats(args[_REST + 2]) + (task * args[_BLOCKS] + block) * rows
    votes = floats(args[_SCRATCH]) + task * args[_SCRATCH_SIZE]
    temporary, step = votes + GROUP * rows, args[_RECORD_SIZE]
    kept, known = args[_REST + 3], args[_REST + 4]
    queries = 2 if args[_REST + 1] else 1 if args[_REST] else 0
    # Kept votes lie in the order in which they are visited.
    before = (offset * args[_TYPES] + begin) * args[_BLOCKS] + block * (end - begin) - begin
    origin = integers(args[_STARTS])[block] + integers(args[_OFFSETS])[offset]
    summed = not (kept or queries)  # Couplings are uniform, so the votes go straight into the sum.
    for kind in range(begin, end if summed else begin):
        weight = (
            floats(args[_WEIGHT]) + (offset * args[_TYPES] + kind) * out_caps * out_dim * in_dim
        )
        child = floats(args[_CHILDREN]) + (origin + kind) * in_dim * LANES
        coupling = _gate(args, origin + kind) * splat(1 / (out_caps + leaky))
        for d in range(in_dim):
            store(votes + d * LANES, load(child + d * LANES) * coupling)
        vote(total, weight, votes, shape, temporary, running, grad, ADD)
    for kind in range(begin, begin if summed else end, GROUP):
        i, place, count = offset * args[_TYPES] + kind, origin + kind, min(GROUP, end - kind)
        entries = _record(args, i, block, temporary)
        votes = floats(kept) + (before + kind) * rows if kept else votes
        for k in range(count):
            own, entry = votes + k * rows, entries + k * step
            weight = floats(args[_WEIGHT]) + (i + k) * out_caps * out_dim * in_dim
            child = floats(args[_CHILDREN]) + (place + k) * in_dim * LANES
            prefetch(child + GROUP * in_dim * LANES, in_dim * LANES)
            prefetch(entry + GROUP * step, (2 * out_caps + 1) * LANES if args[_RECORDS] else 0)
            if not known:
                vote(own, weight, child, shape, entry, running, grad, queries)
            for n in range(queries if known else 0):
                _agree(entry + n * out_caps * LANES, own, grad if n else running, out_caps, out_dim)
        for k in range(count):  # A loop of its own, in which the children's latencies overlap.
            entry, gate = entries + k * step, _gate(args, place + k)
            if queries == 2:
                _close_entry(args, entry, place + k)
            elif queries:
                softmax(entry, LANES, out_caps, leaky, gate)
            else:
                for j in range(out_caps):
                    store(entry + j * LANES, gate * splat(1 / (out_caps + leaky)))
        factors = entries + (out_caps * LANES if queries == 2 else 0)
        _add_scaled(args, total, factors, step, votes, count)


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


@subroutine(forceinline=True)
def _vote_gradient(args: Any, at: int, out: Any, record: Any, place: int) -> None:
    """The sum over iterations of c_ij times the gradient of s_j, plus b_ij's gradient times V_j.

    A pass takes two iterations. If only one is left, the other gets factors of zero.
    """
    history, later, out_caps = integers(args[_REST]), args[_REST + 1], args[_OUT_CAPS]
    size, half = args[_OUT_DIM] * LANES, out_caps * LANES
    uniform = _gate(args, place) * splat(1 / (out_caps + args[_LEAKY]))
    base, share = floats(history[2 * later]) + at, uniform
    for part in range(0, 0 if later else out_caps * size, LANES):
        store(out + part, share * load(base + part))
    for first in range(0, later, 2):
        second = min(first + 1, later - 1)
        p, q = floats(history[2 * first]) + at, floats(history[2 * first + 1]) + at
        r, s = floats(history[2 * second]) + at, floats(history[2 * second + 1]) + at
        for j in range(out_caps):
            one = record + (first * (2 * half + LANES) + j * LANES)
            other, counts = one + (second - first) * (2 * half + LANES), splat(second - first)
            a, b, c, d = load(one), load(one + half), load(other), load(other + half)
            c, d = where(counts, c), where(counts, d)
            for part in range(j * size, (j + 1) * size, LANES):
                total = share * load(base + part) + a * load(p + part) + b * load(q + part)
                store(out + part, total + c * load(r + part) + d * load(s + part))
        base, share = out, splat(1)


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
        prefetch(record + 2 * args[_RECORD_SIZE], args[_RECORD_SIZE] if args[_RECORDS] else 0)
        prefetch(child + 2 * in_dim * LANES, in_dim * LANES)
        prefetch(grad_children + (place + 2) * in_dim * LANES, in_dim * LANES)
        prefetch(grad_weight + (i + 1) * rows * wide, 0 if block else rows * wide)
        for step in range(max(missing, grad_gate != 0)):
            grad, running = floats(history[2 * step]) + at, floats(history[2 * step + 1]) + at
            shape, to = (out_caps, args[_OUT_DIM], in_dim), record + step * entry
            vote(votes, weight, child, shape, to, running, grad, 2 if missing else 0)
            if missing:
                _close_entry(args, to, place)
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
