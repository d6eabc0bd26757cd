"""Dynamic routing on a GPU where each child has matrices of its own. No votes are stored.

As on the CPU, the state is V, the running sum of parents. An iteration is three launches: `couple`
turns V into couplings, `gather` sums the votes by them in several parts, and `settle` adds the
parts in a fixed order and squashes. The couplings pass between kernels in a *record* of shape
(out_caps, children, rows) that lives for one call. Forward keeps s, V and each softmax's
denominator. Backward runs the same three steps in reverse, then finds the weights' gradient in one.

Shared weights that are too large for `gpu_shared` come here, as matrices that happen to be equal.
"""

from torch import Tensor

from torchcaps.ops.gpu import launch
from torchcaps.ops.routing import gpu_own_kernels as kernels
from torchcaps.ops.routing.gpu_plan import Inputs, Plan, WindowLayout, for_weights

Grid = tuple[int, int, int]


def forward(
    plan: Plan, layout: WindowLayout, inputs: Inputs, iterations: int, leak: float, constant: float
) -> tuple[Tensor, Tensor, Tensor]:
    """The parents as (rows, out_caps, out_dim), then s and V, then the log denominators."""
    capsules, weight, gate, bias, scale = inputs
    rows, children, _ = layout
    empty, shape = launch.empty, (rows, plan.out_caps, plan.out_dim)
    by_tile, by_parent, by_capsule, tiles = _grids(plan, layout)
    parts = by_parent[2]
    parents, sums = empty(capsules, *shape), empty(capsules, parts, *shape)
    state = empty(capsules, 2 * iterations - 1, *shape)
    norms = empty(capsules, iterations - 1, children, rows)
    record = empty(capsules, plan.out_caps, children, rows) if iterations > 1 else sums
    for step in range(iterations):
        if step:
            tensors = (capsules, weight, state, record, norms)
            kernels.couple(plan, by_tile, *tensors, *layout, step, iterations, leak)
        which = (0 if step else -1, 0, tiles, leak)
        kernels.gather(plan, by_parent, capsules, weight, gate, record, sums, *layout, *which)
        options = (rows, parts, step, iterations, constant, 0)
        kernels.settle(plan, by_capsule, sums, bias, scale, state, parents, *options)
    return parents, state, norms


def backward(
    plan: Plan,
    layout: WindowLayout,
    inputs: Inputs,
    saved: tuple[Tensor, Tensor, Tensor],
    iterations: int,
    leak: float,
    constant: float,
) -> tuple[Tensor, Tensor, Tensor | None, Tensor]:
    """Gradients of each window's children, the weight, each window's gate and the summed votes."""
    capsules, weight, gate, bias, scale = inputs
    grad, state, norms = saved
    rows, children, _ = layout
    empty, shape = launch.empty, (rows, plan.out_caps, plan.out_dim)
    by_tile, by_parent, by_capsule, tiles = _grids(plan, layout)
    later = iterations - 1
    grads, sums = empty(grad, iterations, *shape), empty(grad, later * by_parent[2], *shape)
    records = empty(grad, 2 * later, plan.out_caps, children, rows) if later else grads
    grad_children = empty(grad, rows, children, plan.in_dim)
    grad_gate = None if gate is None else empty(grad, rows, children)
    tensors = (capsules, weight, gate, state, norms, grads, records, grad_children, grad_gate)
    # An iteration's parents are part of every later V, so all parts so far are their gradient.
    parts = 0
    for step in reversed(range(iterations)):
        options = (rows, parts or 1, step, iterations, constant, 1)
        incoming = sums if parts else grad
        kernels.settle(plan, by_capsule, incoming, bias, scale, state, grads, *options)
        kernels.couple_backward(plan, by_tile, *tensors, *layout, step, iterations, leak)
        if step:
            which = (later + step - 1, parts, tiles, leak)
            kernels.gather(plan, by_parent, capsules, weight, gate, records, sums, *layout, *which)
            parts += by_parent[2]

    plan = for_weights(plan)
    columns = -(-children // plan.CHILDREN)
    parts, tiles = launch.split(by_parent[0], columns * plan.out_caps)
    copies = parts * (children if plan.shared else 1)
    grad_weight = empty(grad, copies, *weight.shape) if copies > 1 else empty(grad, *weight.shape)
    kernels.weight_backward(
        plan,
        (columns, plan.out_caps, parts),
        capsules, gate, state, grads, records, grad_weight, *layout, iterations, tiles, leak,
    )  # fmt: skip
    return grad_children, grad_weight.sum(0) if copies > 1 else grad_weight, grad_gate, grads


def _grids(plan: Plan, layout: WindowLayout) -> tuple[Grid, Grid, Grid, int]:
    """The grids of `couple`, `gather` and `settle`, and the tiles in one part of a sum."""
    down, across = -(-layout.rows // plan.ROWS), -(-layout.children // plan.CHILDREN)
    parts, tiles = launch.split(across, down * plan.out_caps)
    groups = -(-layout.rows * plan.out_caps // plan.PARENTS)
    return (down * across, 1, 1), (down, plan.out_caps, parts), (groups, 1, 1), tiles
