"""Fused EM routing as a PyTorch operator with gradients."""

from typing import Any

import torch
from torch import Tensor

from torchcaps.ops import library
from torchcaps.ops.backend import full_precision, reference_gradients
from torchcaps.ops.em import reference
from torchcaps.ops.em.problem import POSE, Operands, Settings, Wiring

_LANES = 16  # As in `kernels.simd`, which would load Numba.


def route(operands: Operands, wiring: Wiring, settings: Settings) -> tuple[Tensor, Tensor]:
    """The poses and activations of `reference.route`, in float32."""
    numbers = (settings.iterations, settings.inverse_temperature, settings.variance_floor)
    return _route(*operands, *wiring, *numbers)[:2]


def _router(*arguments: Any) -> Any:
    from torchcaps.ops.em.cpu import Router  # loads Numba

    return Router(Operands(*arguments[:5]), Wiring(*arguments[5:10]), Settings(*arguments[10:]))


def _forward_fake(*arguments: Any) -> tuple[Tensor, ...]:
    poses, weight, places, iterations = (arguments[index] for index in (0, 2, 5, 10))
    parents = (poses.shape[0], places.shape[0], weight.shape[1])
    grid = (*parents[:2], (parents[2] + _LANES - 1) // _LANES)
    shapes = (
        (*parents, POSE),
        parents,
        (iterations, *grid, places.shape[1] * poses.shape[2], _LANES),
        (iterations, 2, *grid, POSE, _LANES),
        (iterations, *grid, 1, _LANES),
    )
    return tuple(poses.new_empty(shape) for shape in shapes)


def _backward_cpu(*arguments: Any) -> tuple[Tensor, ...]:
    return _router(*arguments[5:]).backward(*(tensor.contiguous() for tensor in arguments[:5]))


def _backward_fake(*arguments: Any) -> tuple[Tensor, ...]:
    return tuple(tensor.new_empty(tensor.shape) for tensor in arguments[5:10])


def _remember(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    ctx.save_for_backward(*output[2:], *inputs[:10])
    ctx.numbers, ctx.shape = inputs[10:], output[1].shape
    ctx.mark_non_differentiable(*output[2:])
    ctx.set_materialize_grads(False)


def _differentiate(
    ctx: Any, grad_poses: Tensor | None, grad_activations: Tensor | None, *unused: None
) -> tuple[Tensor | None, ...]:
    saved = ctx.saved_tensors
    operands, wiring = saved[3:8], Wiring(*saved[8:])
    if grad_poses is None:
        grad_poses = operands[0].new_zeros(*ctx.shape, POSE)
    if grad_activations is None:
        grad_activations = operands[0].new_zeros(ctx.shape)
    if not torch.is_grad_enabled():
        return *_backward(grad_poses, grad_activations, *saved, *ctx.numbers), *[None] * 8

    settings = Settings(*ctx.numbers)

    def plain(*tensors: Any) -> Tensor:
        with full_precision(operands[0]):
            poses, activations, _ = reference.route(Operands(*tensors), wiring, settings)
        return torch.cat([poses, activations[..., None]], -1)

    grad = torch.cat([grad_poses, grad_activations[..., None]], -1)
    return *reference_gradients(plain, operands, grad), *[None] * 8


_ARGUMENTS = (
    "Tensor poses, Tensor activations, Tensor weight, Tensor beta_a, Tensor beta_u, "
    "Tensor places, Tensor slots, Tensor norm, Tensor prior, Tensor coordinates, "
    "int iterations, float inverse_temperature, float variance_floor"
)
_FIVE = "(Tensor, Tensor, Tensor, Tensor, Tensor)"
_route = library.define(
    f"em_route({_ARGUMENTS}) -> {_FIVE}",
    lambda *arguments: _router(*arguments).forward(),
    _forward_fake,
)
_backward = library.define(
    "em_route_backward(Tensor grad_poses, Tensor grad_activations, Tensor couplings, "
    f"Tensor gaussians, Tensor amounts, {_ARGUMENTS}) -> {_FIVE}",
    _backward_cpu,
    _backward_fake,
)
torch.library.register_autograd(_route, _differentiate, setup_context=_remember)
