"""Adam without momentum for a table of word vectors, of which a batch uses few rows.

Without momentum, a row that has no gradient stays where it is. Only its mean square decays, and
that can wait for the row's next gradient. So a sparse gradient gives the same step as a dense one.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

_EPSILON = 1e-8


class RowAdam(torch.optim.Optimizer):
    """`beta` is Adam's second decay rate. Weights never decay. `lr` may be a tensor."""

    def __init__(self, groups: Iterable[dict[str, Any]], beta: float) -> None:
        super().__init__(groups, {"beta": beta})

    @staticmethod
    def new_state(table: Tensor) -> dict[str, Tensor]:
        """`seen` is the step at which each row's mean square was last brought up to date."""
        shapes = {"step": (), "seen": (len(table), 1), "exp_avg_sq": table.shape}
        return {key: table.new_zeros(shape) for key, shape in shapes.items()}

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for table in group["params"]:
                if table.grad is not None:
                    self._update(table, table.grad, group["lr"], group["beta"])

    def _update(self, table: Tensor, grad: Tensor, lr: float | Tensor, beta: float) -> None:
        state = self.state[table] = self.state[table] or self.new_state(table)
        if grad.is_sparse:
            grad = grad.coalesce()
            rows, grad = grad.indices()[0], grad.values()
        else:
            rows = torch.arange(len(table), device=table.device)
        step, seen, squares = state["step"].add_(1), state["seen"], state["exp_avg_sq"]
        square = squares.index_select(0, rows).mul_(beta ** (step - seen.index_select(0, rows)))
        squares.index_copy_(0, rows, square.addcmul_(grad, grad, value=1 - beta))
        seen.index_copy_(0, rows, step.expand(len(rows), 1))
        change = (lr * grad).div_(square.div_(1 - beta**step).sqrt_().add_(_EPSILON))
        table.index_copy_(0, rows, table.index_select(0, rows).sub_(change))
