"""Routing sweeps where each child has matrices of its own.

The SIMD lanes hold a block of 16 windows (for a dense layer, examples). A task owns a range of
capsule types at every offset, so it alone writes their gradients and those of their weights. For
one child and one block it computes the votes into scratch memory, uses them and forgets them.
Each task sums over its own children, and the tasks' sums are added in a fixed order.

Backward makes one sweep per iteration but the first, for the gradient of the running sum. A last
sweep then finds the votes' gradient from all iterations at once, so that the two products that
turn it into the gradients of capsules and weights are done only once.
"""

from typing import Any

import torch
from torch import Tensor

from torchcaps.ops.kernels import workspace
from torchcaps.ops.kernels.launch import Kernel, round_up, subroutine, task_count
from torchcaps.ops.kernels.matmul import matmul
from torchcaps.ops.kernels.simd import HALF, LANES, floats, integers, load, splat, store
from torchcaps.ops.routing.cpu_softmax import softmax, softmax_backward
from torchcaps.ops.routing.windows import Window

_CHUNK_FLOATS = 1 << 15  # weights that stay in the second-level cache while blocks go by

# Positions of the arguments that both kernels take.
(_CAPSULES, _GATE, _WEIGHT, _STARTS, _OFFSETS, _SCRATCH, _SCRATCH_SIZE, _TASKS, _WINDOWS,
 _OFFSET_COUNT, _TYPES, _IN_DIM, _OUT_CAPS, _OUT_DIM, _LEAKY, _CHUNK, _REST) = range(17)  # fmt: skip


class OwnSweeps:
    """The sweeps of one call. See `cpu.Router` for the order in which they are used."""

    pooled_dim = 0

    def __init__(
        self, capsules: Tensor, weight: Tensor, gate: Tensor | None, window: Window, leaky: bool
    ) -> None:
        starts, offsets = window.locate(capsules.shape[:-1])
        self.capsules, self.weight = capsules.contiguous(), weight.contiguous()
        self.windows, self.blocks = len(starts), -(-len(starts) // LANES)
        types, (_, self.out_caps, self.out_dim, in_dim) = capsules.shape[-2], weight.shape
        self.tasks = task_count(types)
        rows = self.out_caps * self.out_dim
        size = LANES * (2 * rows + 2 * self.out_caps + 2 * round_up(in_dim, HALF) + 1)
        chunk = max(4, _CHUNK_FLOATS // (rows * in_dim))
        self.common = (
            *(self.capsules, gate, self.weight, starts, offsets),
            *(workspace.empty(self.tasks, size), size, self.tasks, self.windows, len(offsets)),
            *(types, in_dim, self.out_caps, self.out_dim, leaky, chunk),
        )

    def forward(self, total: Tensor, running: Tensor | None, pooled: Tensor) -> None:
        """Write the summed votes into `total`."""
        total.copy_(self._sweep(None if running is None else self._to_lanes(running), None))

    def begin_backward(self, gate_grad: bool) -> None:
        self.gate_grad = gate_grad
        self.history: list[Tensor] = []

    def backward(self, grad_total: Tensor, running: Tensor | None, pooled: Tensor) -> Tensor | None:
        """The gradient of the running sum."""
        grad = self._to_lanes(grad_total)
        if running is None:
            self.history.append(grad)
            return None
        lanes = self._to_lanes(running)
        self.history += [lanes, grad]
        return self._sweep(lanes, grad).contiguous()

    def gradients(self) -> tuple[Tensor, Tensor, Tensor | None]:
        """Those of capsules, weight and gate, once `backward` has seen every iteration."""
        *rows, in_dim = self.weight.shape
        grad_capsules = workspace.zeros(*self.capsules.shape)
        grad_weight = workspace.empty(*rows, round_up(in_dim, HALF))
        grad_gate = workspace.zeros(*self.capsules.shape[:-1]) if self.gate_grad else None
        history = torch.tensor([lanes.data_ptr() for lanes in self.history[::-1]], device="cpu")
        iterations = (len(history) + 1) // 2
        _finish(
            self.tasks, *self.common, history, iterations, grad_capsules, grad_weight, grad_gate
        )
        return grad_capsules, grad_weight[..., :in_dim].contiguous(), grad_gate

    def _sweep(self, running: Tensor | None, grad: Tensor | None) -> Tensor:
        sums = workspace.zeros(self.tasks, self.blocks, self.out_caps, self.out_dim, LANES)
        _sweep(self.tasks, *self.common, running, grad, sums)
        return sums.sum(0).permute(1, 0, 3, 2).flatten(1, 2)[:, : self.windows]

    def _to_lanes(self, parents: Tensor) -> Tensor:
        """(out_caps, windows, out_dim) to (blocks, out_caps, out_dim, LANES)."""
        padded = torch.nn.functional.pad(parents, (0, 0, 0, -self.windows % LANES))
        return padded.unflatten(1, (self.blocks, LANES)).permute(1, 0, 3, 2).contiguous()


@subroutine()
def _gather(args: Any, block: int, shift: int, child: Any, gate: Any) -> None:
    """One child of a block of windows, as (in_dim, LANES). Lanes past the last window are zero."""
    starts, in_dim = integers(args[_STARTS]), args[_IN_DIM]
    real = min(LANES, args[_WINDOWS] - block * LANES)
    if real < LANES:
        store(gate, splat(0))
        for d in range(in_dim):
            store(child + d * LANES, splat(0))
    for lane in range(real):
        place = starts[block * LANES + lane] + shift
        gate[lane] = floats(args[_GATE])[place] if args[_GATE] else 1
        source = floats(args[_CAPSULES]) + place * in_dim
        for d in range(in_dim):
            child[d * LANES + lane] = source[d]


@subroutine()
def _agree(out: Any, votes: Any, parents: Any, out_caps: int, out_dim: int) -> None:
    """out_j = votes_j . parents_j"""
    for j in range(out_caps):
        total = splat(0)
        for row in range(j * out_dim, (j + 1) * out_dim):
            total = total + load(votes + row * LANES) * load(parents + row * LANES)
        store(out + j * LANES, total)


@subroutine()
def _add_scaled(out: Any, factors: Any, vectors: Any, out_caps: int, out_dim: int) -> None:
    """out_j += factors_j vectors_j"""
    for j in range(out_caps):
        factor = load(factors + j * LANES)
        for row in range(j * out_dim, (j + 1) * out_dim):
            at = row * LANES
            store(out + at, load(out + at) + factor * load(vectors + at))


@subroutine(forceinline=True)
def _share(args: Any, task: int) -> tuple[int, int]:
    """A task's first type, and its number of types."""
    first = args[_TYPES] * task // args[_TASKS]
    return first, args[_TYPES] * (task + 1) // args[_TASKS] - first


@Kernel
def _sweep(first: int, last: int, args: Any) -> None:
    """Sum the votes, weighted by couplings or, given a gradient, by the logits' gradients."""
    running, grad, sums = args[_REST], args[_REST + 1], floats(args[_REST + 2])
    in_dim, out_caps, out_dim, leaky = args[_IN_DIM], args[_OUT_CAPS], args[_OUT_DIM], args[_LEAKY]
    rows, blocks = out_caps * out_dim, (args[_WINDOWS] + LANES - 1) // LANES
    for task in range(first, last):
        votes = floats(args[_SCRATCH]) + task * args[_SCRATCH_SIZE]
        logits = votes + rows * LANES
        grads = logits + out_caps * LANES
        gate = grads + out_caps * LANES
        child = gate + LANES
        first_type, types = _share(args, task)
        children = types * args[_OFFSET_COUNT]
        for chunk in range(0, children, args[_CHUNK]):
            for block in range(blocks):
                at = block * rows * LANES
                total = sums + (task * blocks * rows * LANES + at)
                for index in range(chunk, min(chunk + args[_CHUNK], children)):
                    offset, kind = index // types, first_type + index % types
                    weight = floats(args[_WEIGHT]) + (offset * args[_TYPES] + kind) * rows * in_dim
                    _gather(args, block, integers(args[_OFFSETS])[offset] + kind, child, gate)
                    if not running:  # couplings are uniform, so votes go straight into the sum
                        coupling = load(gate) / splat(out_caps + leaky)
                        for d in range(in_dim):
                            store(child + d * LANES, load(child + d * LANES) * coupling)
                        matmul(
                            (total, LANES),
                            (weight, in_dim, 1),
                            (child, LANES),
                            (rows, LANES, in_dim),
                            True,
                        )
                        continue
                    matmul(
                        (votes, LANES),
                        (weight, in_dim, 1),
                        (child, LANES),
                        (rows, LANES, in_dim),
                        False,
                    )
                    _agree(logits, votes, floats(running) + at, out_caps, out_dim)
                    if grad:
                        _agree(grads, votes, floats(grad) + at, out_caps, out_dim)
                        softmax_backward(logits, grads, LANES, out_caps, leaky, load(gate))
                    else:
                        softmax(logits, LANES, out_caps, leaky, load(gate))
                    _add_scaled(total, grads if grad else logits, votes, out_caps, out_dim)


@subroutine()
def _vote_gradient(args: Any, at: int, out: Any, votes: Any, logits: Any, gate: Any) -> None:
    """Write the gradient of one child's votes into `out`, and replace the gate by its own.

    The history is the first iteration's gradient of s, then for each later iteration its
    gradient of s and its running sum.
    """
    history, iterations = integers(args[_REST]), args[_REST + 1]
    out_caps, out_dim, leaky = args[_OUT_CAPS], args[_OUT_DIM], args[_LEAKY]
    grads = logits + out_caps * LANES
    grad, uniform = floats(history[0]) + at, splat(1 / (out_caps + leaky))
    coupling, grad_gate = load(gate) * uniform, splat(0)
    for row in range(out_caps * out_dim):
        store(out + row * LANES, coupling * load(grad + row * LANES))
    if args[_REST + 4]:
        _agree(grads, votes, grad, out_caps, out_dim)
        for j in range(out_caps):
            grad_gate = grad_gate + uniform * load(grads + j * LANES)
    for step in range(1, iterations):
        grad, running = floats(history[2 * step - 1]) + at, floats(history[2 * step]) + at
        _agree(logits, votes, running, out_caps, out_dim)
        _agree(grads, votes, grad, out_caps, out_dim)
        grad_gate = grad_gate + softmax_backward(logits, grads, LANES, out_caps, leaky, load(gate))
        for j in range(out_caps):
            coupling, grad_logit = load(logits + j * LANES), load(grads + j * LANES)
            for row in range(j * out_dim, (j + 1) * out_dim):
                value = load(out + row * LANES) + coupling * load(grad + row * LANES)
                store(out + row * LANES, value + grad_logit * load(running + row * LANES))
    store(gate, grad_gate)


@Kernel
def _finish(first: int, last: int, args: Any) -> None:
    """The gradients of capsules, weights and gate."""
    grad_capsules, grad_weight = floats(args[_REST + 2]), floats(args[_REST + 3])
    grad_gate, starts, in_dim = args[_REST + 4], integers(args[_STARTS]), args[_IN_DIM]
    rows, blocks = args[_OUT_CAPS] * args[_OUT_DIM], (args[_WINDOWS] + LANES - 1) // LANES
    wide = (in_dim + HALF - 1) & -HALF
    for task in range(first, last):
        votes = floats(args[_SCRATCH]) + task * args[_SCRATCH_SIZE]
        grad_votes = votes + rows * LANES
        logits = grad_votes + rows * LANES
        gate = logits + 2 * args[_OUT_CAPS] * LANES
        child = gate + LANES
        by_lane = child + wide * LANES  # the child again, as (LANES, wide)
        for d in range(wide):
            store(by_lane + d * LANES, splat(0))
        first_type, types = _share(args, task)
        children = types * args[_OFFSET_COUNT]
        for chunk in range(0, children, args[_CHUNK]):
            for block in range(blocks):
                real = min(LANES, args[_WINDOWS] - block * LANES)
                for index in range(chunk, min(chunk + args[_CHUNK], children)):
                    offset, kind = index // types, first_type + index % types
                    shift = integers(args[_OFFSETS])[offset] + kind
                    row = (offset * args[_TYPES] + kind) * rows
                    weight, out = floats(args[_WEIGHT]) + row * in_dim, grad_weight + row * wide
                    _gather(args, block, shift, child, gate)
                    matmul(
                        (votes, LANES),
                        (weight, in_dim, 1),
                        (child, LANES),
                        (rows, LANES, in_dim),
                        False,
                    )
                    _vote_gradient(args, block * rows * LANES, grad_votes, votes, logits, gate)
                    for lane in range(real):
                        for d in range(in_dim):
                            by_lane[lane * wide + d] = child[d * LANES + lane]
                    matmul(
                        (out, wide),
                        (grad_votes, LANES, 1),
                        (by_lane, wide),
                        (rows, wide, real),
                        block > 0,
                    )
                    matmul(
                        (child, LANES),
                        (weight, 1, in_dim),
                        (grad_votes, LANES),
                        (in_dim, LANES, rows),
                        False,
                    )
                    for lane in range(real):
                        place = starts[block * LANES + lane] + shift
                        for d in range(in_dim):
                            grad_capsules[place * in_dim + d] += child[d * LANES + lane]
                        if grad_gate:
                            floats(grad_gate)[place] += gate[lane]
