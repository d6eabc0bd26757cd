"""Dynamic routing on the CPU where each child has matrices of its own. No votes are saved.

After t iterations the logits are b_ij = û_ij . (v_j^1 + ... + v_j^t), so the whole state is that
running sum V of parents. An iteration is one sweep over the children, which turns V into the
summed votes s. Forward keeps s and V of each iteration; backward repeats the sweeps in reverse.

The SIMD lanes hold 16 examples. A *block* is one window of those examples; a dense layer has one
window. This file lays out the memory and orders the kernels of `cpu_own_kernels`.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from torchcaps.ops.kernels import workspace
from torchcaps.ops.kernels.launch import Kernel, address, addresses, round_up, task_count
from torchcaps.ops.kernels.layouts import from_lanes, to_lanes
from torchcaps.ops.kernels.simd import HALF, LANES, has_avx512
from torchcaps.ops.routing import cpu_own_kernels
from torchcaps.ops.routing.settings import RoutingSettings
from torchcaps.ops.routing.windows import Window, locate
from torchcaps.ops.squash.cpu_lanes import squash_lanes

_CHUNK_FLOATS = 1 << 15  # weights that stay in the second-level cache while blocks go by
_MOST_RECORD_FLOATS = 1 << 24  # 64 MB
# 24 MB. Votes are computed as fast as they come from memory, and with AVX-512, from the cache.
_MOST_VOTE_FLOATS = 0 if has_avx512() else 6 << 20

sweep, finish = Kernel(cpu_own_kernels.sweep), Kernel(cpu_own_kernels.finish)


class OwnRouter:
    """One call of the operator, forward or backward."""

    def __init__(
        self,
        capsules: Tensor,
        weight: Tensor,
        gate: Tensor | None,
        bias: Tensor | None,
        scale: Tensor | None,
        window: Window,
        settings: RoutingSettings,
    ) -> None:
        self.capsules, self.weight, self.settings = capsules, weight.contiguous(), settings
        self.batch, *space, self.types, self.in_dim = capsules.shape
        _, self.out_caps, self.out_dim, _ = weight.shape
        groups = -(-self.batch // LANES)
        self.starts, self.offsets = locate(window, (groups, *space, self.types))
        self.blocks = self.starts.numel()
        self.shape = (self.blocks, self.out_caps, self.out_dim, LANES)
        self.gate = None if gate is None else to_lanes(gate, self.batch)
        self.scale = None if scale is None else to_lanes(scale, self.batch)
        self.bias = None if bias is None else bias.contiguous()
        self.tasks = task_count(self.types)
        # For each iteration but the first: couplings, logits' gradients, the gate's gradient.
        self.entry = (2 * self.out_caps + 1) * LANES
        self.record = max(1, settings.iterations - 1) * self.entry

    def forward(self) -> tuple[Tensor, Tensor, Tensor]:
        """The parents as (windows, out_caps, out_dim), then s and V, then the children in lanes."""
        iterations = self.settings.iterations
        children = to_lanes(self.capsules, self.batch)
        common = self._arguments(children)
        state = workspace.empty(2 * iterations - 1, *self.shape)
        totals, running = self._split(state)
        sums, parents = workspace.empty(self.tasks, *self.shape), workspace.empty(*self.shape)
        votes = self._votes(iterations)
        for step, after in enumerate([*running[1:], parents.data_ptr()]):
            known = step and votes is not None
            sweep(self.tasks, *common, None, running[step], None, sums, votes, known)
            before = None if step + 1 == iterations else running[step]
            self._squash(False, totals[step], sums, self.tasks, before, after, None)
        return self._by_window(parents), state, children

    def backward(
        self, grad: Tensor, state: Tensor, children: Tensor, gate_grad: bool
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Gradients of capsules, weight, gate and bias. One that is not wanted is empty."""
        iterations = self.settings.iterations
        common = self._arguments(children)
        totals, running = self._split(state)
        records, votes = self._records(), self._votes(iterations - 1)
        grad_totals = workspace.empty(iterations, *self.shape)
        # An iteration's parents are part of every later V, so the gradients of V add up.
        sums = workspace.zeros(self.tasks, *self.shape)
        unscaled = None if self.bias is None else workspace.zeros(*self.shape)
        incoming, parts, history = to_lanes(grad, self.batch), 1, []
        for done, grad_total in enumerate(addresses(grad_totals)):
            step = iterations - 1 - done
            self._squash(True, totals[step], incoming, parts, None, grad_total, unscaled)
            history += [grad_total, running[step]]
            if step:
                entries = None if records is None else records.data_ptr() + 4 * done * self.entry
                kept = (votes, done and votes is not None)
                sweep(self.tasks, *common, entries, running[step], grad_total, sums, *kept)
                incoming, parts = sums, self.tasks

        grad_gate = torch.zeros_like(self.gate) if gate_grad and self.gate is not None else None
        return (
            *self._finish(common, children, records, history, grad_gate),
            grad.new_empty(0)
            if grad_gate is None
            else from_lanes(grad_gate, self.batch, self.capsules.shape[:-1]),
            grad.new_empty(0) if unscaled is None else unscaled.sum((0, 3)),
        )

    def attend(self, query: Tensor | None) -> Tensor:
        """One sweep alone, from V = `query` to s. The settings have 2 iterations, or 1 without."""
        common = self._arguments(to_lanes(self.capsules, self.batch))
        running = None if query is None else to_lanes(query, self.batch)
        sums = workspace.empty(self.tasks, *self.shape)
        sweep(self.tasks, *common, None, running, None, sums, None, False)
        return self._by_window(sums.sum(0))

    def attend_backward(self, grad: Tensor, query: Tensor | None) -> tuple[Tensor, Tensor, Tensor]:
        """Gradients of capsules, weight and query."""
        children, incoming = to_lanes(self.capsules, self.batch), to_lanes(grad, self.batch)
        common, records = self._arguments(children), self._records()
        if query is None:
            history = [address(incoming), 0]
            return *self._finish(common, children, None, history, None), grad.new_empty(0)
        running, sums = to_lanes(query, self.batch), workspace.zeros(self.tasks, *self.shape)
        sweep(self.tasks, *common, records, running, incoming, sums, None, False)
        no_first_iteration = workspace.zeros(*self.shape)
        history = [address(incoming), address(running), address(no_first_iteration), 0]
        return *self._finish(common, children, records, history, None), self._by_window(sums.sum(0))

    def _finish(
        self,
        common: Sequence[Tensor | int | None],
        children: Tensor,
        records: Tensor | None,
        history: list[int],
        grad_gate: Tensor | None,
    ) -> tuple[Tensor, Tensor]:
        """Gradients of capsules and weight. That of the gate is added to `grad_gate`."""
        grad_children = workspace.empty(*children.shape)
        overlap = self.capsules.ndim > 3  # windows may share a child, or leave one out
        grad_weight = workspace.empty(*self.weight.shape[:3], round_up(self.in_dim, HALF))
        finish(
            self.tasks,
            *common, records, torch.tensor(history, device="cpu"), self.settings.iterations - 1,
            grad_children.zero_() if overlap else grad_children, overlap, grad_weight, grad_gate,
        )  # fmt: skip
        grad_capsules = from_lanes(grad_children, self.batch, self.capsules.shape)
        return grad_capsules, grad_weight[..., : self.in_dim].contiguous()

    def _records(self) -> Tensor | None:
        size = self.weight.shape[0] * self.blocks * self.record
        wanted = self.settings.iterations > 1 and 0 < size <= _MOST_RECORD_FLOATS
        return workspace.empty(size) if wanted else None

    def _votes(self, sweeps: int) -> Tensor | None:
        size = self.weight.shape[0] * math.prod(self.shape)
        return workspace.empty(size) if sweeps > 1 and size <= _MOST_VOTE_FLOATS else None

    def _by_window(self, lanes: Tensor) -> Tensor:
        """From the layout of `shape` to (windows, out_caps, out_dim)."""
        windows = self.blocks // -(-self.batch // LANES) * self.batch
        return from_lanes(lanes, self.batch, (windows, *self.shape[1:3]))

    def _arguments(self, children: Tensor) -> Sequence[Tensor | int | None]:
        """What `sweep` and `finish` both start with."""
        rows = self.out_caps * self.out_dim
        group = cpu_own_kernels.GROUP
        size = LANES * ((group + 1) * rows + round_up(self.in_dim, HALF) + 1) + group * self.record
        chunk = max(4, _CHUNK_FLOATS // (rows * self.in_dim))
        return (
            children, self.gate, self.weight, self.starts, self.offsets,
            workspace.empty(self.tasks, size), size, self.tasks, self.blocks,
            self.offsets.numel(), self.types, self.in_dim, self.out_caps, self.out_dim,
            self.settings.leaky, chunk, self.record,
        )  # fmt: skip

    def _squash(self, backward: bool, *buffers: Tensor | int | None) -> None:
        options = (self.scale, self.bias, self.settings.squash_constant)
        squash_lanes(self.blocks, *self.shape[:3], *options, backward, *buffers)

    def _split(self, state: Tensor) -> tuple[list[int], list[int]]:
        """The addresses of each iteration's s, and of the V that it starts from: none at first."""
        parts = addresses(state)
        return parts[: self.settings.iterations], [0, *parts[self.settings.iterations :]]
