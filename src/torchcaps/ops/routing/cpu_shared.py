"""Dynamic routing on the CPU where all children share one matrix per parent.

Then there are no votes at all. With V_j the running sum of parents, b_ij = u_i . (W_j' V_j) and
s_j = W_j sum_i c_ij u_i: the shape of attention. `cpu_shared_kernels` turns a query W_j' V_j
into the pooled children sum_i c_ij u_i, and `cpu_shared_parents` those into the next query. Forward
keeps s, V and the pooled children of each iteration, all laid out (out_caps, windows, components).
The first iteration's couplings are uniform, so it pools for one parent only.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from torchcaps.ops.kernels import workspace
from torchcaps.ops.kernels.launch import addresses, round_up, task_count
from torchcaps.ops.kernels.layouts import transposed
from torchcaps.ops.kernels.simd import HALF, LANES
from torchcaps.ops.routing.cpu_shared_kernels import CHUNK, sweep
from torchcaps.ops.routing.cpu_shared_parents import BLOCK, advance, retreat
from torchcaps.ops.routing.settings import RoutingSettings
from torchcaps.ops.routing.windows import Window, locate


class SharedRouter:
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
        starts, offsets = locate(window, capsules.shape[:-1])
        batch, *_, types, self.in_dim = capsules.shape
        self.out_caps, self.out_dim, _ = weight.shape
        self.tall, self.wide = round_up(self.out_dim, HALF), round_up(self.in_dim, HALF)
        self.capsules, self.weight = _padded(capsules, self.wide), _padded(weight, self.wide)
        self.bias, self.scale, self.settings = bias, scale, settings
        self.windows = starts.numel()
        # Along the last spatial axis, a window's offsets follow each other in memory.
        joined = math.prod(window.kernel_size[-1:])
        runs = offsets[::joined].contiguous()
        children = math.prod(capsules.shape[1:-1])
        # The children again, by component, with room for a last vector to run over the end.
        by_component = workspace.empty(self.capsules.numel() + LANES)
        by_component[-LANES:].zero_()
        transposed(self.capsules.view(batch, children, self.wide), out=by_component)
        self.tasks, size = task_count(batch), self.out_caps * (2 * CHUNK + 4 * self.wide) + CHUNK
        self.common: Sequence[Tensor | int | None] = (
            self.capsules, by_component, None if gate is None else gate.contiguous(), starts,
            runs, workspace.empty(self.tasks, size), size, self.tasks, batch,
            self.windows // batch, children, runs.numel(), joined * types, self.in_dim,
            self.wide, settings.leaky,
        )  # fmt: skip

    def forward(self) -> tuple[Tensor, Tensor, Tensor]:
        """The parents as (windows, out_caps, out_dim), then s and V, then the pooled children."""
        iterations, shape = self.settings.iterations, (self.out_caps, self.windows)
        state = workspace.empty(2 * iterations - 1, *shape, self.tall)
        pools = workspace.empty(1 + (iterations - 1) * self.out_caps, self.windows, self.wide)
        query = workspace.empty(*shape, self.wide)
        parents = workspace.empty(self.windows, self.out_caps, self.tall)
        common, steps = self._parent_arguments(), self._steps(state, pools)
        for step, (pooled, total, before) in enumerate(steps):
            self._sweep(query if step else None, pooled)
            out: Any = (None, parents, self.tall, self.out_caps * self.tall)
            if step + 1 < iterations:
                out = (query, steps[step + 1][2], self.windows * self.tall, self.tall)
            advance(self.out_caps, *common, pooled, total, before, *out)
        return _cropped(parents, self.out_dim), state, pools

    def backward(
        self, grad: Tensor, state: Tensor, pools: Tensor, gate_grad: bool
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Gradients of capsules, weight, gate and bias. One that is not wanted is empty."""
        grad_capsules = workspace.zeros(*self.capsules.shape)
        grad_gate = workspace.zeros(*self.capsules.shape[:-1]) if gate_grad else None
        grad_weight = grad.new_zeros(self.out_caps, self.tall, self.wide)
        grad_bias = grad.new_zeros(0 if self.bias is None else (self.out_caps, self.tall))
        query, grad_query, grad_pooled = workspace.empty(3, self.out_caps, self.windows, self.wide)
        scratch = workspace.empty(self.out_caps, BLOCK + self.wide, self.tall)
        # An iteration's parents are part of every later V, so the gradients of V add up.
        grad_running = workspace.zeros(*state.shape[1:])
        common, outs = self._parent_arguments(), (grad_pooled, grad_weight, grad_bias, scratch)
        incoming: Any = (_padded(grad, self.tall), self.tall, self.out_caps * self.tall, None, None)
        for pooled, total, before in reversed(self._steps(state, pools)):
            retreat(self.out_caps, *common, pooled, total, before, query, *incoming, *outs)
            if before:
                self._sweep(query, grad_query, grad_pooled, grad_capsules, grad_gate)
                incoming = (grad_running, self.windows * self.tall, self.tall, grad_query, before)
        self._sweep(None, None, grad_pooled.sum(0), grad_capsules, grad_gate)
        return (
            _cropped(grad_capsules, self.in_dim),
            grad_weight[:, : self.out_dim, : self.in_dim].contiguous(),
            grad.new_empty(0) if grad_gate is None else grad_gate,
            _cropped(grad_bias, self.out_dim),
        )

    def attend(self, query: Tensor) -> Tensor:
        """One sweep alone, from V = `query` to s, both (windows, out_caps, out_dim)."""
        pooled = self._pooled(self._times_weight(query.transpose(0, 1)))
        return torch.bmm(pooled, self.weight.mT).transpose(0, 1).contiguous()

    def attend_backward(self, grad: Tensor, query: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Gradients of capsules, weight and query."""
        grad, query = grad.transpose(0, 1), query.transpose(0, 1)
        asked, grad_capsules = self._times_weight(query), workspace.zeros(*self.capsules.shape)
        grad_asked = workspace.empty(*asked.shape)
        self._sweep(asked, grad_asked, self._times_weight(grad), grad_capsules)
        grad_weight = torch.bmm(grad.mT, self._pooled(asked)).baddbmm_(query.mT, grad_asked)
        return (
            _cropped(grad_capsules, self.in_dim),
            _cropped(grad_weight, self.in_dim),
            torch.bmm(grad_asked, self.weight.mT).transpose(0, 1).contiguous(),
        )

    def _pooled(self, query: Tensor) -> Tensor:
        pooled = workspace.empty(*query.shape)
        self._sweep(query, pooled)
        return pooled

    def _sweep(self, query: Tensor | None, *buffers: Tensor | int | None) -> None:
        parents = 1 if query is None else self.out_caps
        sweep(self.tasks, *self.common, parents, query, *buffers, *[None] * (4 - len(buffers)))

    def _times_weight(self, parents: Tensor) -> Tensor:
        out = workspace.empty(self.out_caps, self.windows, self.wide)
        return torch.bmm(parents, self.weight, out=out)

    def _parent_arguments(self) -> Sequence[Tensor | float | None]:
        """What `advance` and `retreat` both start with."""
        turned = _padded(self.weight.mT, self.tall)
        return (
            self.out_caps, self.settings.leaky, self.windows, self.tall, self.wide,
            turned.mT.contiguous(), turned, None if self.scale is None else self.scale.contiguous(),
            None if self.bias is None else _padded(self.bias, self.tall),
            float(self.settings.squash_constant),
        )  # fmt: skip

    def _steps(self, state: Tensor, pools: Tensor) -> list[tuple[int, int, int]]:
        """The addresses of each iteration's pooled children, s, and starting V: none at first."""
        count, parts, pooled = self.settings.iterations, addresses(state), addresses(pools)
        pooled = [pooled[0], *pooled[1 :: self.out_caps]]
        return list(zip(pooled, parts[:count], [0, *parts[count:]], strict=True))


def _padded(tensor: Tensor, size: int) -> Tensor:
    """Contiguous, with zeros that fill the last axis to `size`."""
    spare = size - tensor.shape[-1]
    return (pad(tensor, (0, spare)) if spare else tensor).contiguous()


def _cropped(tensor: Tensor, size: int) -> Tensor:
    """The reverse of `_padded`, as no view."""
    if tensor.shape[-1] <= size:
        return tensor
    return tensor[..., :size].clone(memory_format=torch.contiguous_format)
