"""The sweep over children that share their matrices. `cpu_shared` has the overall plan.

A task owns whole examples, so overlapping windows never race. Windows are read in place, as runs
of neighbouring children, a chunk at a time. The SIMD lanes hold children for the logits and the
softmax, and capsule components for the pooling, so any batch size fills them. Backward
recomputes the couplings.
"""

from typing import Any

from torchcaps.ops.kernels.launch import Kernel
from torchcaps.ops.kernels.matmul import matmul
from torchcaps.ops.kernels.simd import (
    HALF,
    LANES,
    floats,
    integers,
    load,
    load_half,
    splat,
    splat_half,
    store,
)
from torchcaps.ops.kernels.subroutines import subroutine
from torchcaps.ops.routing.cpu_softmax import softmax, softmax_backward

CHUNK = 6 * LANES  # children whose logits are in the first-level cache together


@subroutine()
def _copy_rows(out: Any, out_row: int, source: Any, source_row: int, rows: int, wide: int) -> None:
    for row in range(rows):
        for d in range(0, wide, HALF):
            store(out + (row * out_row + d), load_half(source + (row * source_row + d)))


@subroutine()
def _pool_evenly(out: Any, child: Any, gate: Any, count: int, wide: int) -> None:
    """out += sum_i gate_i u_i"""
    for d in range(0, wide, HALF):
        total = load_half(out + d)
        for i in range(count):
            total = total + splat_half(gate[i]) * load_half(child + (i * wide + d))
        store(out + d, total)


@subroutine()
def _pool(
    scratch: Any, child: Any, columns: Any, count: int, sizes: Any, leaky: int, query: int
) -> None:
    """Add a chunk's children, weighted by their couplings, to the total."""
    gate, logits, queries, total = scratch
    parents, in_dim, wide = sizes
    if not query:
        _pool_evenly(total, child, gate, count, wide)
        return
    lanes = (count + LANES - 1) & -LANES
    matmul((logits, CHUNK), (queries, wide, 1), columns, (parents, lanes, in_dim), False)
    for i in range(0, lanes, LANES):
        softmax(logits + i, CHUNK, parents, leaky, load(gate + i))
    matmul((total, wide), (logits, CHUNK, 1), (child, wide), (parents, wide, count), True)


@subroutine()
def _unpool(
    scratch: Any, children: Any, columns: Any, count: int, sizes: Any, leaky: int, query: int
) -> None:
    """Add to the gradients of a chunk's children and of the query. Replace the gate by its own.

    The pooled children's gradient is stacked on the query, so that one product gives the logits
    and the couplings' gradients.
    """
    gate, logits, queries, total = scratch
    parents, in_dim, wide = sizes
    child, grad_child = (children[0], wide), (children[1], wide)
    lanes = (count + LANES - 1) & -LANES
    grads, grad_pooled = logits + parents * CHUNK, queries + parents * wide
    if not query:
        matmul(grad_child, (gate, 1, 0), (grad_pooled, wide), (count, wide, 1), True)
        matmul((gate, 0), (grad_pooled, 0, 1), columns, (1, lanes, in_dim), False)
        return
    matmul((logits, CHUNK), (queries, wide, 1), columns, (2 * parents, lanes, in_dim), False)
    for i in range(0, lanes, LANES):
        grad_gate = softmax_backward(logits + i, grads + i, CHUNK, parents, leaky, load(gate + i))
        store(gate + i, grad_gate)
    matmul((total, wide), (grads, CHUNK, 1), child, (parents, wide, count), True)
    # Again one product, once the stack's halves are swapped: `queries` holds the query twice.
    matmul(grad_child, (logits, 1, CHUNK), (grad_pooled, wide), (count, wide, 2 * parents), True)


@Kernel
def sweep(first: int, last: int, args: Any) -> None:
    """Pool each window's children or, given the pooled children's gradient, go backward.

    `out` receives the pooled children, or the query's gradient. Without a query there is one
    parent, and each coupling is the child's gate.
    """
    capsules, by_component, gates = floats(args[0]), floats(args[1]), args[2]
    starts, runs, scratch_size, tasks = integers(args[3]), integers(args[4]), args[6], args[7]
    batch, per_example, children = args[8], args[9], args[10]
    run_count, run_length, in_dim, wide = args[11], args[12], args[13], args[14]
    leaky, parents, query, out = args[15], args[16], args[17], args[18]
    grad_pooled, grad_capsules, grad_gate = args[19], floats(args[20]), args[21]
    row = batch * per_example * wide  # from one parent to the next in query, out and grad_pooled
    sizes = (parents, in_dim, wide)
    for task in range(first, last):
        gate = floats(args[5]) + task * scratch_size
        queries = gate + (1 + 2 * parents) * CHUNK
        total = queries + 3 * parents * wide
        scratch = (gate, gate + CHUNK, queries, total)
        begin, end = batch * task // tasks, batch * (task + 1) // tasks
        for window in range(begin * per_example, end * per_example):
            at, shift = window * wide, window // per_example * children * (wide - 1)
            if query:
                _copy_rows(queries, wide, floats(query) + at, row, parents, wide)
            if grad_pooled:
                second, third = queries + parents * wide, queries + 2 * parents * wide
                _copy_rows(second, wide, floats(grad_pooled) + at, row, parents, wide)
                _copy_rows(third, wide, queries, wide, parents, wide)
            for d in range(0, parents * wide, HALF):
                store(total + d, splat_half(0))
            for run in range(run_count):
                for done in range(0, run_length, CHUNK):
                    place, count = starts[window] + runs[run] + done, min(CHUNK, run_length - done)
                    child, columns = (
                        capsules + place * wide,
                        (by_component + shift + place, children),
                    )
                    for i in range(0, CHUNK, LANES):
                        store(gate + i, splat(1))
                    for i in range(count if gates else 0):
                        gate[i] = floats(gates)[place + i]
                    if not grad_pooled:
                        _pool(scratch, child, columns, count, sizes, leaky, query)
                        continue
                    pair = (child, grad_capsules + place * wide)
                    _unpool(scratch, pair, columns, count, sizes, leaky, query)
                    for i in range(count if grad_gate else 0):
                        floats(grad_gate)[place + i] += gate[i]
            if out:
                _copy_rows(floats(out) + at, row, total, wide, parents, wide)
