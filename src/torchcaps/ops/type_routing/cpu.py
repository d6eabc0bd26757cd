"""Routing among types on the CPU. The votes are read once each way, and nothing else is kept.

The SIMD lanes hold 16 positions. A block's votes are transposed into scratch memory and go through
all iterations there. Each iteration leaves a record: its logits, its couplings, the totals s, and
the running sum V of queries with which the next logits are the votes' products. Backward makes the
records again, and then walks through them in reverse.
"""

from typing import Any

from torch import Tensor

from torchcaps.ops.kernels import workspace
from torchcaps.ops.kernels.launch import Kernel, task_count
from torchcaps.ops.kernels.simd import (
    LANES,
    floats,
    load,
    prefetch,
    real,
    splat,
    sqrt,
    store,
    where,
)
from torchcaps.ops.kernels.subroutines import subroutine
from torchcaps.ops.kernels.transpose import transpose
from torchcaps.ops.routing.cpu_softmax import softmax, softmax_backward
from torchcaps.ops.type_routing.reference import EPSILON

_VOTES, _VOTE_BIAS, _BIAS, _ITERATIONS, _LEAKY, _COSINE, _SCALE, _CONSTANT = range(8)
_BATCH, _TYPES, _POSITIONS, _PARENTS, _DIM, _TASKS, _SCRATCH, _SCRATCH_SIZE = range(8, 16)
_OUT, _GRAD_VOTES, _GRAD_BIASES = range(16, 19)
_FOUR = 4 * LANES


def forward(votes: Tensor, *options: Any) -> Tensor:
    """See `reference.route`."""
    out = workspace.empty(len(votes), *votes.shape[2:])
    _run(votes, *options, buffers=(out, None, None))
    return out


def backward(grad: Tensor, votes: Tensor, *options: Any) -> tuple[Tensor, Tensor, Tensor]:
    """The gradients of votes, their bias, and the parents' bias."""
    grad_votes = workspace.empty(*votes.shape)
    biases = workspace.zeros(_tasks(votes), 1 + votes.shape[1], *votes.shape[3:], LANES)
    _run(votes, *options, buffers=(grad.contiguous(), grad_votes, biases))
    return grad_votes, biases[:, 1:].sum((0, 4)), biases[:, 0].sum((0, 3))


def _tasks(votes: Tensor) -> int:
    return task_count(len(votes) * -(-votes.shape[2] // LANES))


def _run(
    votes: Tensor, vote_bias: Tensor | None, bias: Tensor | None, *options: Any, buffers: Any
) -> None:
    _, types, _, parents, dim = votes.shape
    pairs, rows, tasks = types * parents, parents * dim, _tasks(votes)
    size = LANES * (2 * types * rows + 3 * pairs + 2 * rows + options[0] * 2 * (pairs + rows))
    biases = [None if one is None else one.contiguous() for one in (vote_bias, bias)]
    scratch = workspace.zeros(tasks, size)
    _route(
        tasks, votes.contiguous(), *biases, *options, *votes.shape, tasks, scratch, size, *buffers
    )


@subroutine(forceinline=True)
def _dot(first: Any, second: Any, size: int) -> Any:
    a = b = c = d = splat(0)  # Four sums hide the latency.
    for at in range(0, size & -_FOUR, _FOUR):
        x, y = first + at, second + at
        a, b = a + load(x) * load(y), b + load(x + LANES) * load(y + LANES)
        c = c + load(x + 2 * LANES) * load(y + 2 * LANES)
        d = d + load(x + 3 * LANES) * load(y + 3 * LANES)
    for at in range(0, size & (_FOUR - 1), LANES):
        a = a + load(first + (size - LANES - at)) * load(second + (size - LANES - at))
    return (a + b) + (c + d)


@subroutine(forceinline=True)
def _add(out: Any, factor: Any, vector: Any, size: int) -> None:
    for at in range(0, size, LANES):
        store(out + at, load(out + at) + factor * load(vector + at))


@subroutine(forceinline=True)
def _fill(out: Any, value: Any, size: int) -> None:
    for at in range(0, size, LANES):
        store(out + at, value)


@subroutine(forceinline=True)
def _factors(args: Any, total: Any, size: int, step: int) -> Any:
    """f and g such that the query is f s, and a gradient d of it gives f d + g (d . s) s."""
    square = _dot(total, total, size)
    if args[_COSINE] and step + 1 < args[_ITERATIONS]:
        inverse = splat(1) / sqrt(square + splat(EPSILON))
        return inverse, splat(-1) * inverse * inverse * inverse
    constant, length = splat(real(args[_CONSTANT])), sqrt(square)
    inverse = splat(1) / (constant + square)
    return length * inverse, where(length, inverse / length * (constant - square) * inverse)


@subroutine()
def _iterate(args: Any, votes: Any, inverses: Any, records: Any) -> None:
    """Fill the records. In the last, the parents take the place of V."""
    types, parents, size = args[_TYPES], args[_PARENTS], args[_DIM] * LANES
    pairs, rows, scale = types * parents * LANES, parents * size, splat(real(args[_SCALE]))
    for step in range(args[_ITERATIONS]):
        logits = records + step * 2 * (pairs + rows)
        couplings, totals, running = logits + pairs, logits + 2 * pairs, logits + (2 * pairs + rows)
        before = logits + -rows
        for j in range(parents * args[_DIM]):
            store(totals + j * LANES, splat(floats(args[_BIAS])[j] if args[_BIAS] else 0))
        for i in range(types):
            row, vote = i * parents * LANES, votes + i * rows
            if step:
                for j in range(parents):
                    at = row + j * LANES
                    logit = _dot(vote + j * size, before + j * size, size) * load(inverses + at)
                    store(logits + at, logit)
                    store(couplings + at, logit)
                softmax(couplings + row, LANES, parents, args[_LEAKY], splat(1))
            else:
                _fill(couplings + row, splat(1 / (parents + args[_LEAKY])), parents * LANES)
            for j in range(parents):
                coupling = load(couplings + (row + j * LANES))
                _add(totals + j * size, coupling * scale, vote + j * size, size)
        for start in range(0, rows, size):
            factor, _ = _factors(args, totals + start, size, step)
            for at in range(start, start + size, LANES):
                query = factor * load(totals + at)
                adds = 0 < step < args[_ITERATIONS] - 1
                store(running + at, query + load(before + at) if adds else query)


@subroutine()
def _reverse(args: Any, votes: Any, inverses: Any, records: Any, grads: Any, bias: Any) -> None:
    """`grads` holds those of the parents, then room for those of s, of logits, and of votes."""
    types, parents, size = args[_TYPES], args[_PARENTS], args[_DIM] * LANES
    pairs, rows, scale = types * parents * LANES, parents * size, splat(real(args[_SCALE]))
    of_totals, of_logits, of_votes = grads + rows, grads + 2 * rows, grads + 2 * (rows + pairs)
    _fill(of_votes, splat(0), types * rows)
    for step in range(args[_ITERATIONS] - 1, -1, -1):
        logits = records + step * 2 * (pairs + rows)
        couplings, totals, before = logits + pairs, logits + 2 * pairs, logits + -rows
        for start in range(0, rows, size):
            factor, along = _factors(args, totals + start, size, step)
            along = along * _dot(grads + start, totals + start, size)
            for at in range(start, start + size, LANES):
                value = factor * load(grads + at) + along * load(totals + at)
                store(bias + at, load(bias + at) + value)
                store(of_totals + at, value * scale)
        if step + 1 == args[_ITERATIONS]:  # From here on, `grads` sums the gradients of V.
            _fill(grads, splat(0), rows)
        for i in range(types):
            row, vote, of_vote = i * parents * LANES, votes + i * rows, of_votes + i * rows
            for j in range(parents):
                at, start = row + j * LANES, j * size
                if not step:
                    _add(of_vote + start, load(couplings + at), of_totals + start, size)
                    continue
                store(of_logits + j * LANES, _dot(vote + start, of_totals + start, size))
                store(of_logits + (parents + j) * LANES, load(logits + at))
            if not step:
                continue
            again = of_logits + parents * LANES
            softmax_backward(again, of_logits, LANES, parents, args[_LEAKY], splat(1))
            for j in range(parents):
                at, start = row + j * LANES, j * size
                factor, coupling = (
                    load(of_logits + j * LANES) * load(inverses + at),
                    load(couplings + at),
                )
                shrink = splat(args[_COSINE]) * factor * load(inverses + at) * load(logits + at)
                for part in range(start, start + size, LANES):
                    own, total = load(vote + part), load(of_vote + part)
                    total = total + coupling * load(of_totals + part) + factor * load(before + part)
                    store(of_vote + part, total - shrink * own)
                    store(grads + part, load(grads + part) + factor * own)


@Kernel
def _route(first: int, last: int, args: Any) -> None:
    types, positions, width = args[_TYPES], args[_POSITIONS], args[_PARENTS] * args[_DIM]
    pairs, rows, size = types * args[_PARENTS] * LANES, width * LANES, args[_DIM] * LANES
    across = (positions + LANES - 1) // LANES
    blocks = args[_BATCH] * across
    for task in range(first, last):
        votes = floats(args[_SCRATCH]) + task * args[_SCRATCH_SIZE]
        inverses, grads = votes + types * rows, votes + (types * rows + pairs)
        of_votes = grads + 2 * (rows + pairs)
        records = of_votes + types * rows
        parents = records + (args[_ITERATIONS] * 2 * (pairs + rows) - rows)
        _fill(inverses, splat(1), pairs)
        for block in range(blocks * task // args[_TASKS], blocks * (task + 1) // args[_TASKS]):
            example, position = block // across, block % across * LANES
            count = min(LANES, positions - position)
            out = floats(args[_OUT]) + (example * positions + position) * width
            origin, step = (example * types * positions + position) * width, positions * width
            if count < LANES:  # Spare lanes must add nothing to the biases' gradients.
                _fill(votes, splat(0), types * rows)
                _fill(grads, splat(0), rows)
            for i in range(types):
                source = floats(args[_VOTES]) + (origin + i * step)
                transpose(votes + i * rows, LANES, source, width, count, width)
                prefetch(source + 2 * rows, rows)
                later = floats(args[_GRAD_VOTES]) + (origin + i * step + 2 * rows)
                prefetch(later, rows if args[_GRAD_VOTES] else 0)
            prefetch(out + 2 * rows, rows)
            for at in range(types * width if args[_VOTE_BIAS] else 0):
                vote = votes + at * LANES
                store(vote, load(vote) + splat(floats(args[_VOTE_BIAS])[at]))
            for pair in range(pairs // LANES if args[_COSINE] and args[_ITERATIONS] > 1 else 0):
                square = _dot(votes + pair * size, votes + pair * size, size)
                store(inverses + pair * LANES, splat(1) / sqrt(square + splat(EPSILON)))
            _iterate(args, votes, inverses, records)
            if not args[_GRAD_VOTES]:
                transpose(out, width, parents, LANES, width, count)
                continue
            transpose(grads, LANES, out, width, count, width)
            biases = floats(args[_GRAD_BIASES]) + task * (1 + types) * rows
            _reverse(args, votes, inverses, records, grads, biases)
            _add(biases + rows, splat(1), of_votes, types * rows if args[_VOTE_BIAS] else 0)
            for i in range(types):
                to = floats(args[_GRAD_VOTES]) + (origin + i * step)
                transpose(to, width, of_votes + i * rows, LANES, width, count)
