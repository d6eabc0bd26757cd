"""Dynamic routing on the CPU where all children share one matrix per parent.

Then there are no votes at all. With V_j the running sum of parents, b_ij = u_i . (W_j' V_j) and
s_j = W_j sum_i c_ij u_i: the shape of attention. Torch does the two small products with W, and
`cpu_shared_kernels` turns a query W_j' V_j into the pooled children sum_i c_ij u_i. Forward keeps
s, V and the pooled children of each iteration, all laid out (out_caps, windows, components).
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import pad

from torchcaps.ops.kernels import workspace
from torchcaps.ops.kernels.launch import round_up, task_count
from torchcaps.ops.kernels.simd import HALF, LANES
from torchcaps.ops.kernels.transpose import transposed
from torchcaps.ops.routing.cpu_shared_kernels import CHUNK, sweep
from torchcaps.ops.routing.settings import RoutingSettings
from torchcaps.ops.routing.windows import Window, locate
from torchcaps.ops.squash import cpu as squash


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
        self.wide = round_up(self.in_dim, HALF)
        if spare := self.wide - self.in_dim:
            capsules, weight = pad(capsules, (0, spare)), pad(weight, (0, spare))
        self.capsules, self.weight = capsules.contiguous(), weight
        self.bias, self.scale, self.settings = bias, scale, settings
        self.out_caps, self.windows = weight.shape[0], starts.numel()
        # Along the last spatial axis, a window's offsets follow each other in memory.
        joined = math.prod(window.kernel_size[-1:])
        runs = offsets[::joined].contiguous()
        children = math.prod(capsules.shape[1:-1])
        # The children again, by component, with room for a last vector to run over the end.
        by_component = workspace.empty(capsules.numel() + LANES)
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
        iterations = self.settings.iterations
        shape = (self.out_caps, self.windows)
        state = workspace.empty(2 * iterations - 1, *shape, self.weight.shape[1])
        pools = workspace.empty(iterations, *shape, self.wide)
        totals, running = self._split(state)
        for step, pooled in enumerate(pools.unbind()):
            if step:
                self._sweep(self.out_caps, self._times_weight(running[step - 1]), pooled)
            else:  # uniform couplings pool alike for every parent, so one is enough
                self._sweep(1, None, pooled)
                pooled.copy_(pooled[0] / (self.out_caps + self.settings.leaky))
            total = torch.bmm(pooled, self.weight.mT, out=totals[step])
            if self.scale is not None:
                total *= self.scale[:, None]
            if self.bias is not None:
                total += self.bias[:, None]
            parents = squash.forward(total, self.settings.squash_constant)
            if step + 1 < iterations:
                torch.add(parents, running[step - 1] if step else 0, out=running[step])
        parents = parents.transpose(0, 1)
        return workspace.empty(*parents.shape).copy_(parents), state, pools

    def backward(
        self, grad: Tensor, state: Tensor, pools: Tensor, gate_grad: bool
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Gradients of capsules, weight, gate and bias. One that is not wanted is empty."""
        totals, running = self._split(state)
        grad_capsules = workspace.zeros(*self.capsules.shape)
        grad_gate = workspace.zeros(*self.capsules.shape[:-1]) if gate_grad else None
        grad_weight = grad.new_zeros(self.weight.shape)
        grad_bias = grad.new_zeros(0 if self.bias is None else self.bias.shape)
        grad_query = workspace.empty(*pools.shape[1:])
        # An iteration's parents are part of every later V, so the gradients of V add up.
        grad_parents, grad_running = grad.transpose(0, 1), workspace.zeros(*state.shape[1:])
        for step in reversed(range(self.settings.iterations)):
            grad_total = squash.backward(grad_parents, totals[step], self.settings.squash_constant)
            if self.bias is not None:
                grad_bias += grad_total.sum(1)
            if self.scale is not None:
                grad_total *= self.scale[:, None]
            grad_weight.baddbmm_(grad_total.mT, pools[step])
            grad_pooled = self._times_weight(grad_total)
            if step:
                query = self._times_weight(running[step - 1])
                self._sweep(self.out_caps, query, grad_query, grad_pooled, grad_capsules, grad_gate)
                grad_weight.baddbmm_(running[step - 1].mT, grad_query)
                grad_parents = grad_running.baddbmm_(grad_query, self.weight.mT)
            else:
                grad_pooled = grad_pooled.sum(0).div_(self.out_caps + self.settings.leaky)
                self._sweep(1, None, None, grad_pooled, grad_capsules, grad_gate)
        return (
            grad_capsules[..., : self.in_dim].contiguous(),
            grad_weight[..., : self.in_dim].contiguous(),
            grad.new_empty(0) if grad_gate is None else grad_gate,
            grad_bias,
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
        self._sweep(self.out_caps, asked, grad_asked, self._times_weight(grad), grad_capsules)
        grad_weight = torch.bmm(grad.mT, self._pooled(asked)).baddbmm_(query.mT, grad_asked)
        return (
            grad_capsules[..., : self.in_dim].contiguous(),
            grad_weight[..., : self.in_dim].contiguous(),
            torch.bmm(grad_asked, self.weight.mT).transpose(0, 1).contiguous(),
        )

    def _pooled(self, query: Tensor) -> Tensor:
        pooled = workspace.empty(*query.shape)
        self._sweep(self.out_caps, query, pooled)
        return pooled

    def _sweep(self, parents: int, *buffers: Tensor | None) -> None:
        sweep(self.tasks, *self.common, parents, *buffers, *[None] * (5 - len(buffers)))

    def _times_weight(self, parents: Tensor) -> Tensor:
        out = workspace.empty(self.out_caps, self.windows, self.wide)
        return torch.bmm(parents, self.weight, out=out)

    def _split(self, state: Tensor) -> tuple[Sequence[Tensor], Sequence[Tensor]]:
        """Each iteration's s, and V after each but the last."""
        parts = state.unbind()
        return parts[: self.settings.iterations], parts[self.settings.iterations :]
