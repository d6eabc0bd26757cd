"""Dynamic routing on the CPU, without stored votes.

After t iterations the logits are b_ij = û_ij . (v_j^1 + ... + v_j^t), so the whole state is that
running sum of parents. An iteration is one sweep over the children, which turns the running sum
into the summed votes s. Forward keeps s and the running sum of each iteration; backward repeats
the sweeps from them in reverse.

This file holds what is common: the iterations and their gradient. The sweeps are in `cpu_own`
and `cpu_shared`. Parents are laid out (out_caps, windows, out_dim) throughout.
"""

import torch
from torch import Tensor

from torchcaps.ops.kernels import workspace
from torchcaps.ops.routing.cpu_own import OwnSweeps
from torchcaps.ops.routing.cpu_shared import SharedSweeps
from torchcaps.ops.routing.settings import Settings
from torchcaps.ops.routing.windows import Window
from torchcaps.ops.squash import cpu as squash


class Router:
    """One call of the operator, forward or backward."""

    def __init__(
        self,
        capsules: Tensor,
        weight: Tensor,
        gate: Tensor | None,
        bias: Tensor | None,
        scale: Tensor | None,
        window: Window,
        settings: Settings,
    ) -> None:
        kind = SharedSweeps if weight.ndim == 3 else OwnSweeps
        gate = None if gate is None else gate.contiguous()
        self.sweeps = kind(capsules, weight, gate, window, settings.leaky)
        self.shape = (weight.shape[-3], self.sweeps.windows, weight.shape[-2])
        self.bias, self.scale = bias, scale
        self.iterations, self.constant = settings.iterations, settings.squash_constant

    def forward(self) -> tuple[Tensor, Tensor, Tensor]:
        """The parents as (windows, out_caps, out_dim), and two tensors for `backward`."""
        state = workspace.empty(2 * self.iterations - 1, *self.shape)
        totals, running = self._split(state)
        pooled = workspace.empty(self.iterations, *self.shape[:2], self.sweeps.pooled_dim)
        for step, total in enumerate(totals):
            self.sweeps.forward(total, running[step], pooled[step])
            if self.scale is not None:
                total *= self.scale[:, None]
            if self.bias is not None:
                total += self.bias[:, None]
            parents = squash.forward(total, self.constant)
            if step + 1 < self.iterations:
                before, after = running[step], state[self.iterations + step]
                if before is None:
                    after.copy_(parents)
                else:
                    torch.add(before, parents, out=after)
        parents = parents.transpose(0, 1)
        return workspace.empty(*parents.shape).copy_(parents), state, pooled

    def backward(
        self, grad: Tensor, state: Tensor, pooled: Tensor, gate_grad: bool
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Gradients of capsules, weight, gate and bias. One that is not wanted is empty."""
        totals, running = self._split(state.contiguous())
        self.sweeps.begin_backward(gate_grad)
        grad_bias = grad.new_zeros(0 if self.bias is None else self.bias.shape)
        grad_parents = grad.transpose(0, 1)
        for step in reversed(range(self.iterations)):
            grad_total = squash.backward(grad_parents, totals[step], self.constant)
            if self.bias is not None:
                grad_bias += grad_total.sum(1)
            if self.scale is not None:
                grad_total *= self.scale[:, None]
            grad_running = self.sweeps.backward(grad_total, running[step], pooled[step])
            # An iteration's parents are part of every later running sum.
            if grad_running is not None:
                last = step + 1 == self.iterations
                grad_parents = grad_running if last else grad_running.add_(grad_parents)
        grad_capsules, grad_weight, grad_gate = self.sweeps.gradients()
        grad_gate = grad.new_empty(0) if grad_gate is None else grad_gate
        return grad_capsules, grad_weight, grad_gate, grad_bias

    def _split(self, state: Tensor) -> tuple[Tensor, list[Tensor | None]]:
        """Each iteration's s, and the running sum that it starts from: None at first."""
        return state[: self.iterations], [None, *state[self.iterations :]]
