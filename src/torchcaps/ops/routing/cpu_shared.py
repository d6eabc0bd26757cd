"""Routing sweeps where all children share one matrix per parent.

Then there are no votes at all. With V_j the running sum, b_ij = u_i . (W_j' V_j) and
s_j = W_j sum_i c_ij u_i: the shape of attention. Torch does the two small products with W; the
kernel turns a query W_j' V_j into the pooled children sum_i c_ij u_i.

A task owns one example, so overlapping windows never race. Windows are read in place, as runs of
neighbouring children, a chunk at a time. The SIMD lanes hold children for the logits and the
softmax, and capsule components for the pooling, so any batch size fills them. Backward
recomputes the couplings.
"""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from torchcaps.ops.kernels import workspace
from torchcaps.ops.kernels.launch import Kernel, round_up, subroutine, task_count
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
from torchcaps.ops.routing.cpu_softmax import softmax, softmax_backward
from torchcaps.ops.routing.windows import Window

_CHUNK = 6 * LANES  # children whose logits are in the first-level cache together


class SharedSweeps:
    """The sweeps of one call. See `cpu.Router` for the order in which they are used."""

    def __init__(
        self, capsules: Tensor, weight: Tensor, gate: Tensor | None, window: Window, leaky: bool
    ) -> None:
        starts, offsets = window.locate(capsules.shape[:-1])
        batch, *_, types, self.in_dim = capsules.shape
        self.windows, self.leaky = len(starts), leaky
        self.pooled_dim = wide = round_up(self.in_dim, HALF)
        if wide > self.in_dim:
            capsules, weight = (pad(part, (0, wide - self.in_dim)) for part in (capsules, weight))
        self.capsules, self.weight = capsules.contiguous(), weight
        # Along the last spatial axis, a window's offsets follow each other in memory.
        joined = math.prod(window.kernel_size[-1:])
        runs = offsets[::joined].contiguous()
        self.tasks = task_count(batch)
        children = math.prod(capsules.shape[1:-1])
        size = round_up(len(weight) * (2 * _CHUNK + 3 * wide), LANES) + 2 * _CHUNK
        self.common = (
            *(self.capsules, self._transposed(batch, children), gate, starts, runs),
            *(workspace.empty(self.tasks, size), size, self.tasks, batch, self.windows // batch),
            *(children, len(runs), joined * types, self.in_dim, wide),
        )

    def forward(self, total: Tensor, running: Tensor | None, pooled: Tensor) -> None:
        """Write the summed votes into `total`, and the pooled children into `pooled`."""
        if running is None:
            # Uniform couplings pool alike for every parent, so one is enough.
            self._sweep(1, None, pooled)
            pooled[0] /= len(self.weight) + self.leaky
            pooled[1:] = pooled[0]
        else:
            self._sweep(len(self.weight), self._times_weight(running), pooled)
        torch.bmm(pooled, self.weight.mT, out=total)

    def begin_backward(self, gate_grad: bool) -> None:
        self.grad_capsules = workspace.zeros(*self.capsules.shape)
        self.grad_weight = self.weight.new_zeros(self.weight.shape)
        self.grad_gate = workspace.zeros(*self.capsules.shape[:-1]) if gate_grad else None

    def backward(self, grad_total: Tensor, running: Tensor | None, pooled: Tensor) -> Tensor | None:
        """The gradient of the running sum. The others accumulate."""
        self.grad_weight.baddbmm_(grad_total.mT, pooled)
        grad_pooled = self._times_weight(grad_total)
        grads = (self.grad_capsules, self.grad_gate)
        if running is None:
            grad_pooled = grad_pooled.sum(0).div_(len(self.weight) + self.leaky)
            self._sweep(1, None, None, grad_pooled, *grads)
            return None
        grad_query = workspace.empty(*pooled.shape)
        self._sweep(len(self.weight), self._times_weight(running), grad_query, grad_pooled, *grads)
        self.grad_weight.baddbmm_(running.mT, grad_query)
        return torch.bmm(grad_query, self.weight.mT, out=workspace.empty(*running.shape))

    def gradients(self) -> tuple[Tensor, Tensor, Tensor | None]:
        """Those of capsules, weight and gate, once `backward` has seen every iteration."""
        grad_capsules = self.grad_capsules[..., : self.in_dim].contiguous()
        return grad_capsules, self.grad_weight[..., : self.in_dim].contiguous(), self.grad_gate

    def _sweep(self, parents: int, query: Tensor | None, *rest: Tensor | None) -> None:
        missing = [None] * (4 - len(rest))
        _sweep(self.tasks, *self.common, parents, self.leaky, query, *rest, *missing)

    def _times_weight(self, parents: Tensor) -> Tensor:
        out = workspace.empty(*parents.shape[:2], self.pooled_dim)
        return torch.bmm(parents, self.weight, out=out)

    def _transposed(self, batch: int, children: int) -> Tensor:
        """(batch, wide, children), with room for a last vector to run over the end."""
        flat = workspace.empty(self.capsules.numel() + LANES)
        flat[-LANES:] = 0
        flat[:-LANES].view(batch, -1, children).copy_(self.capsules.view(batch, children, -1).mT)
        return flat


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


@Kernel
def _sweep(first: int, last: int, args: Any) -> None:
    """Pool each window's children or, given the pooled children's gradient, go backward.

    `out` receives the pooled children, or the query's gradient. Without a query there is one
    parent, and each coupling is the child's gate.
    """
    capsules, transposed, gates = floats(args[0]), floats(args[1]), args[2]
    starts, runs, scratch = integers(args[3]), integers(args[4]), floats(args[5])
    scratch_size, tasks, batch, per_example, children = args[6], args[7], args[8], args[9], args[10]
    run_count, run_length, in_dim, wide = args[11], args[12], args[13], args[14]
    parents, leaky, query, out = args[15], args[16], args[17], args[18]
    grad_pooled, grad_capsules, grad_gate = args[19], floats(args[20]), args[21]
    row = batch * per_example * wide  # from one parent to the next in query, out and grad_pooled
    stacked = 2 * parents if grad_pooled else parents
    for task in range(first, last):
        gate = scratch + task * scratch_size
        gate_grads = gate + _CHUNK
        # Backward stacks the pooled children's gradient on the query, so that one product gives
        # the couplings' gradients and the logits, and another both terms of a child's gradient.
        products = gate_grads + _CHUNK
        logits = products + (stacked - parents) * _CHUNK
        vectors = products + 2 * parents * _CHUNK
        total = vectors + 2 * parents * wide
        begin, end = batch * task // tasks, batch * (task + 1) // tasks
        for window in range(begin * per_example, end * per_example):
            at = window * wide
            if grad_pooled:
                _copy_rows(vectors, wide, floats(grad_pooled) + at, row, parents, wide)
            if query:
                queries = vectors + (stacked - parents) * wide
                _copy_rows(queries, wide, floats(query) + at, row, parents, wide)
            for d in range(0, parents * wide, HALF):
                store(total + d, splat_half(0))
            for run in range(run_count):
                for done in range(0, run_length, _CHUNK):
                    place = starts[window] + runs[run] + done
                    count = min(_CHUNK, run_length - done)
                    lanes = (count + LANES - 1) & -LANES
                    child, grad_child = capsules + place * wide, grad_capsules + place * wide
                    columns = transposed + (place + window // per_example * children * (wide - 1))
                    for i in range(0, lanes, LANES):
                        store(gate + i, splat(1))
                    if gates:
                        for i in range(count):
                            gate[i] = floats(gates)[place + i]
                    if query:
                        matmul(
                            (products, _CHUNK),
                            (vectors, wide, 1),
                            (columns, children),
                            (stacked, lanes, in_dim),
                            False,
                        )
                    if not grad_pooled:
                        if not query:
                            _pool_evenly(total, child, gate, count, wide)
                            continue
                        for i in range(0, lanes, LANES):
                            softmax(logits + i, _CHUNK, parents, leaky, load(gate + i))
                        matmul(
                            (total, wide),
                            (logits, _CHUNK, 1),
                            (child, wide),
                            (parents, wide, count),
                            True,
                        )
                        continue
                    if query:
                        for i in range(0, lanes, LANES):
                            mean = softmax_backward(logits + i, products + i, _CHUNK, parents, leaky, load(gate + i))  # fmt: skip  # noqa: E501
                            store(gate_grads + i, mean)
                        matmul(
                            (total, wide),
                            (products, _CHUNK, 1),
                            (child, wide),
                            (parents, wide, count),
                            True,
                        )
                        matmul(
                            (grad_child, wide),
                            (logits, 1, _CHUNK),
                            (vectors, wide),
                            (count, wide, parents),
                            True,
                        )
                        matmul(
                            (grad_child, wide),
                            (products, 1, _CHUNK),
                            (queries, wide),
                            (count, wide, parents),
                            True,
                        )
                    else:
                        matmul(
                            (grad_child, wide),
                            (gate, 1, 0),
                            (vectors, wide),
                            (count, wide, 1),
                            True,
                        )
                        if grad_gate:
                            matmul(
                                (gate_grads, 0),
                                (vectors, 0, 1),
                                (columns, children),
                                (1, lanes, in_dim),
                                False,
                            )
                    if grad_gate:
                        for i in range(count):
                            floats(grad_gate)[place + i] += gate_grads[i]
            if out:
                _copy_rows(floats(out) + at, row, total, wide, parents, wide)
