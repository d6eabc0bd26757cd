"""The sweeps of EM routing. `cpu` has the overall plan.

The SIMD lanes hold 16 parent types. A *block* is those parents in one window of one example, and
a *table* holds one vector for each child of each block: logits, couplings or their gradients.
A sweep computes a child's votes in registers, a column at a time, uses them and forgets them.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from torchcaps.ops.em.problem import ABSENT, POSE, SIDE
from torchcaps.ops.kernels.launch import Kernel
from torchcaps.ops.kernels.simd import (
    LANES,
    exp,
    floats,
    integers,
    lane_sum,
    load,
    maximum,
    splat,
    store,
)
from torchcaps.ops.kernels.subroutines import subroutine

# Positions of the arguments that every kernel takes.
_POSES, _ACTIVATIONS, _WEIGHT, _COORDINATES, _PLACES, _SLOTS = range(6)
_POSITIONS, _TYPES, _WINDOWS, _OFFSETS, _GROUPS, _MATRICES, _REST = range(6, 13)
_ROW, _MATRIX = SIDE * LANES, POSE * LANES  # floats in a row, and in all, of 16 matrices


@intrinsic
def _lane_max(typer: Any, vector: Any) -> Any:
    """The largest of the lanes."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        lanes, index = args[0], ir.IntType(32)
        while (half := lanes.type.count // 2) > 0:
            picks = (ir.VectorType(index, half)(list(range(n, n + half))) for n in (0, half))
            low, high = (builder.shuffle_vector(lanes, lanes, pick) for pick in picks)
            lanes = builder.select(builder.fcmp_ordered(">", low, high), low, high)
        return builder.extract_element(lanes, index(0))

    return types.float32(vector), emit


@subroutine(forceinline=True)
def _locate(args: Any, block: int, offset: int) -> tuple[int, int]:
    """The first child at an offset of a block's window, and where its matrices start."""
    window, group = block // args[_GROUPS], block % args[_GROUPS]
    place = integers(args[_PLACES])[window % args[_WINDOWS] * args[_OFFSETS] + offset]
    child = (window // args[_WINDOWS] * args[_POSITIONS] + place) * args[_TYPES]
    return child, group * args[_MATRICES]


@subroutine(forceinline=True)
def _column(matrix: Any, column: int) -> Any:
    top = matrix + column * LANES
    return load(top), load(top + _ROW), load(top + 2 * _ROW), load(top + 3 * _ROW)


@subroutine(forceinline=True)
def _dot(start: Any, scalars: Any, step: int, vectors: Any) -> Any:
    """`start`, plus four vectors times four scalars that lie `step` apart."""
    total = start + splat(scalars[0]) * vectors[0] + splat(scalars[step]) * vectors[1]
    return total + splat(scalars[2 * step]) * vectors[2] + splat(scalars[3 * step]) * vectors[3]


@subroutine(forceinline=True)
def _vote(start: Any, pose: Any, weights: Any, coordinates: Any, row: int, column: int) -> Any:
    """`start` plus one entry of the votes, given that column of their matrices."""
    if column == SIDE - 1 and row < 2:
        start = start + splat(coordinates[row])
    return _dot(start, pose + row * SIDE, 1, weights)


@Kernel
def quadratic(first: int, last: int, args: Any) -> None:
    """Fill a table with constant + sum_h d_h (linear_h + square_h d_h), where d = V - centre.

    A task is a block. The rest of the arguments: the table, -centre, constant, linear, square.
    """
    children = args[_OFFSETS] * args[_TYPES]
    for block in range(first, last):
        table = floats(args[_REST]) + block * children * LANES
        shift = floats(args[_REST + 1]) + block * _MATRIX
        constant = floats(args[_REST + 2]) + block * LANES
        linear = floats(args[_REST + 3]) + block * _MATRIX
        square = floats(args[_REST + 4]) + block * _MATRIX
        for offset in range(args[_OFFSETS]):
            child, matrices = _locate(args, block, offset)
            for kind in range(args[_TYPES]):
                i = offset * args[_TYPES] + kind
                pose = floats(args[_POSES]) + (child + kind) * POSE
                weight = floats(args[_WEIGHT]) + (matrices + i % args[_MATRICES]) * _MATRIX
                coordinates, total = floats(args[_COORDINATES]) + 2 * i, load(constant)
                for column in range(SIDE):
                    weights = _column(weight, column)
                    for row in range(SIDE):
                        at = row * _ROW + column * LANES
                        d = _vote(load(shift + at), pose, weights, coordinates, row, column)
                        total = total + d * (load(linear + at) + load(square + at) * d)
                store(table + i * LANES, total)


@Kernel
def moments(first: int, last: int, args: Any) -> None:
    """Sum 1, d and d^2 over the children, weighted by their activations times a table.

    A task is a block. The rest of the arguments: the table, -centre, and the three sums.
    """
    children = args[_OFFSETS] * args[_TYPES]
    for block in range(first, last):
        table = floats(args[_REST]) + block * children * LANES
        shift = floats(args[_REST + 1]) + block * _MATRIX
        sums = floats(args[_REST + 3]) + block * _MATRIX
        squares = floats(args[_REST + 4]) + block * _MATRIX
        total = splat(0)
        for at in range(0, _MATRIX, LANES):
            store(sums + at, total)
            store(squares + at, total)
        for offset in range(args[_OFFSETS]):
            child, matrices = _locate(args, block, offset)
            for kind in range(args[_TYPES]):
                i = offset * args[_TYPES] + kind
                pose = floats(args[_POSES]) + (child + kind) * POSE
                weight = floats(args[_WEIGHT]) + (matrices + i % args[_MATRICES]) * _MATRIX
                coordinates = floats(args[_COORDINATES]) + 2 * i
                share = load(table + i * LANES) * splat(floats(args[_ACTIVATIONS])[child + kind])
                total = total + share
                for column in range(SIDE):
                    weights = _column(weight, column)
                    for row in range(SIDE):
                        at = row * _ROW + column * LANES
                        d = _vote(load(shift + at), pose, weights, coordinates, row, column)
                        part = share * d
                        store(sums + at, load(sums + at) + part)
                        store(squares + at, load(squares + at) + part * d)
        store(floats(args[_REST + 2]) + block * LANES, total)


@Kernel
def softmax(first: int, last: int, args: Any) -> None:
    """Turn a table of logits into couplings, over all the parents of each child.

    Given the couplings, turn their gradients into the logits' instead, both but for the factor
    a_i, and add to the activations' gradient. A task is an example. The rest of the arguments:
    the table, the couplings, that gradient, and for each example room to list a child's rows.
    """
    table, couplings, offsets = floats(args[_REST]), floats(args[_REST + 1]), args[_OFFSETS]
    kinds, groups, rows = args[_TYPES], args[_GROUPS], integers(args[_REST + 3])
    for position in range(first * args[_POSITIONS], last * args[_POSITIONS]):
        example = position // args[_POSITIONS]
        begin = end = example * offsets * groups
        for offset in range(offsets):
            window = integers(args[_SLOTS])[position % args[_POSITIONS] * offsets + offset]
            window //= offsets
            for group in range(groups if window < args[_WINDOWS] else 0):
                block = (example * args[_WINDOWS] + window) * groups + group
                rows[end] = (block * offsets + offset) * kinds * LANES
                end += 1
        for kind in range(kinds):
            own, total = table + kind * LANES, splat(0)
            if args[_REST + 1]:
                shares = couplings + kind * LANES
                for n in range(begin, end):
                    total = total + load(shares + rows[n]) * load(own + rows[n])
                mean = lane_sum(total)
                floats(args[_REST + 2])[position * kinds + kind] += mean
                for n in range(begin, end):
                    excess = load(own + rows[n]) - splat(mean)
                    store(own + rows[n], load(shares + rows[n]) * excess)
                continue
            top = splat(4 * ABSENT)
            for n in range(begin, end):
                top = maximum(top, load(own + rows[n]))
            top = splat(_lane_max(top))
            for n in range(begin, end):
                share = exp(load(own + rows[n]) - top)
                store(own + rows[n], share)
                total = total + share
            factor = splat(1) / splat(lane_sum(total))
            for n in range(begin, end):
                store(own + rows[n], load(own + rows[n]) * factor)


@subroutine(forceinline=True)
def _mix_lines(args: Any, line: Any, block: int, entry: int) -> None:
    """Weight each term's intercepts and slopes by the child's entry in that term's table."""
    terms = integers(args[_REST])
    for at in range(0, _MATRIX, 2 * LANES):
        a = b = c = d = splat(0)
        for term in range(0, 3 * args[_REST + 1], 3):
            share = load(floats(terms[term]) + entry)
            intercept = floats(terms[term + 1]) + (block * _MATRIX + at)
            slope = floats(terms[term + 2]) + (block * _MATRIX + at)
            a, b = a + share * load(intercept), b + share * load(intercept + LANES)
            c, d = c + share * load(slope), d + share * load(slope + LANES)
        store(line + at, a)
        store(line + (at + LANES), b)
        store(line + (at + _MATRIX), c)
        store(line + (at + _MATRIX + LANES), d)


@subroutine()
def _finish_child(args: Any, task: int, block: int, i: int, child: int, matrix: int) -> None:
    pose, weight = floats(args[_POSES]) + child * POSE, floats(args[_WEIGHT]) + matrix * _MATRIX
    grad_pose = floats(args[_REST + 2]) + child * POSE
    grad_weight = floats(args[_REST + 3]) + (task * args[_GROUPS] * args[_MATRICES]) * _MATRIX
    grad_weight = grad_weight + matrix * _MATRIX
    line = floats(args[_REST + 4]) + task * 2 * _MATRIX
    _mix_lines(args, line, block, (block * args[_OFFSETS] * args[_TYPES] + i) * LANES)
    active, coordinates = floats(args[_ACTIVATIONS])[child], floats(args[_COORDINATES]) + 2 * i
    for column in range(SIDE):
        weights = _column(weight, column)
        for row in range(SIDE):  # The votes' gradient takes the place of the intercepts.
            to = line + (row * _ROW + column * LANES)
            vote = _vote(splat(0), pose, weights, coordinates, row, column)
            store(to, (load(to) + load(to + _MATRIX) * vote) * splat(active))
        grads = _column(line, column)
        for k in range(SIDE):
            to = grad_weight + (k * _ROW + column * LANES)
            store(to, _dot(load(to), pose + k, SIDE, grads))
    for row in range(SIDE):
        for k in range(SIDE):
            grad, factor = line + row * _ROW, weight + k * _ROW
            total = load(grad) * load(factor)
            for at in range(LANES, _ROW, LANES):
                total = total + load(grad + at) * load(factor + at)
            grad_pose[row * SIDE + k] += lane_sum(total)


@Kernel
def finish(first: int, last: int, args: Any) -> None:
    """Add to the gradients of poses and weights.

    The votes' gradient is a_i times a sum of terms, table_ij (intercept_j + slope_j V_ij). A task
    is a range of examples. The rest of the arguments: each term's three addresses, the number of
    terms, the poses' gradient, each task's gradient of the weights and scratch, batch, tasks.
    """
    batch, tasks, blocks = args[_REST + 5], args[_REST + 6], args[_WINDOWS] * args[_GROUPS]
    for task in range(first, last):
        for block in range(batch * task // tasks * blocks, batch * (task + 1) // tasks * blocks):
            for offset in range(args[_OFFSETS]):
                child, matrices = _locate(args, block, offset)
                for kind in range(args[_TYPES]):
                    i = offset * args[_TYPES] + kind
                    matrix = matrices + i % args[_MATRICES]
                    _finish_child(args, task, block, i, child + kind, matrix)
