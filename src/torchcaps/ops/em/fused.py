"""Fused EM routing as a PyTorch operator with gradients."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from torchcaps.ops import library
from torchcaps.ops.backend import full_precision
from torchcaps.ops.em import reference
from torchcaps.ops.em.problem import POSE, EMSettings, Operands, Wiring

_LANES = 16  # As in `kernels.simd`, which would load Numba.


class _Call(NamedTuple):
    """The fields of `Operands`, `Wiring` and `EMSettings`."""

    poses: Tensor
    activations: Tensor
    weight: Tensor
    beta_a: Tensor
    beta_u: Tensor
    places: Tensor
    slots: Tensor
    norm: Tensor
    prior: Tensor
    coordinates: Tensor
    iterations: int
    inverse_temperature: float
    variance_floor: float

    def problem(self) -> tuple[Operands, Wiring, EMSettings]:
        return (
            Operands(self.poses, self.activations, self.weight, self.beta_a, self.beta_u),
            Wiring(self.places, self.slots, self.norm, self.prior, self.coordinates),
            EMSettings(self.iterations, self.inverse_temperature, self.variance_floor),
        )


def route(operands: Operands, wiring: Wiring, settings: EMSettings) -> tuple[Tensor, Tensor]:
    """The poses and activations of `reference.route`, in float32."""
    numbers = (settings.iterations, settings.inverse_temperature, settings.variance_floor)
    poses, activations, *_ = _route(*operands, *wiring, *numbers)
    return poses, activations


def _router(call: _Call) -> Any:
    return library.kernels("em.cpu").Router(*call.problem())


def _forward_fake(call: _Call) -> tuple[Tensor, ...]:
    parents = (call.poses.shape[0], call.places.shape[0], call.weight.shape[1])
    grid = (*parents[:2], (parents[2] + _LANES - 1) // _LANES)
    shapes = (
        (*parents, POSE),
        parents,
        (call.iterations, *grid, call.places.shape[1] * call.poses.shape[2], _LANES),
        (call.iterations, 2, *grid, POSE, _LANES),
        (call.iterations, *grid, 1, _LANES),
    )
    return tuple(call.poses.new_empty(shape) for shape in shapes)


def _backward_cpu(*arguments: Any) -> tuple[Tensor, ...]:
    *given, call = arguments
    return _router(call).backward(*(tensor.contiguous() for tensor in given))


def _backward_fake(*arguments: Any) -> tuple[Tensor, ...]:
    operands, _, _ = arguments[-1].problem()
    return tuple(tensor.new_empty(tensor.shape) for tensor in operands)


def _plain(call: _Call) -> Tensor:
    with full_precision(call.poses):
        poses, activations, _ = reference.route(*call.problem())
    return torch.cat([poses, activations[..., None]], -1)


def _gradients(
    call: _Call, needed: set[str], grad_poses: Any, grad_activations: Any, *state: Tensor
) -> library.Gradients:
    if grad_poses is None:
        grad_poses = grad_activations.new_zeros(*grad_activations.shape, POSE)
    if grad_activations is None:
        grad_activations = grad_poses.new_zeros(grad_poses.shape[:-1])
    if torch.is_grad_enabled():
        grad = torch.cat([grad_poses, grad_activations[..., None]], -1)
        return library.reference_gradients(_plain, call, needed & set(Operands._fields), grad)
    return Operands(*_backward(grad_poses, grad_activations, *state, *call))._asdict()


_route = library.Operator(
    "em_route", _Call, lambda call: _router(call).forward(), _forward_fake, outputs=5
)
_STATE = "Tensor grad_poses, Tensor grad_out, Tensor couplings, Tensor gaussians, Tensor amounts"
_backward = library.Operator(
    "em_route_backward", _Call, _backward_cpu, _backward_fake, before=_STATE, outputs=5
)
_route.register_gradients(_gradients, results=2)
