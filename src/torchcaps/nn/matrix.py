"""Matrix capsules: Hinton, Sabour and Frosst (2018), "Matrix Capsules with EM Routing".

A capsule is a 4x4 pose and an activation. `torchcaps.ops.em.reference` has the algorithm, and where
it departs from the paper.
"""

import math
from abc import ABC, abstractmethod
from numbers import Real
from typing import Any, Literal, NamedTuple, get_args

import torch
from torch import Tensor, nn

from torchcaps.errors import TorchcapsError
from torchcaps.ops import em
from torchcaps.ops.backend import Backend, check_backend
from torchcaps.ops.em.problem import POSE, SIDE, EMSettings, Operands
from torchcaps.ops.routing.checks import check_floating, full_mask
from torchcaps.ops.sizes import Size, check_fits, check_positive, make_window

MatrixRouting = Literal["em", "uniform", "random"]
# These suit children whose poses have entries of about 1, and were chosen on held-out MNIST. The
# floor is far above the votes' variance at first. Lower ones make a density in 16 dimensions so
# sharp that children pick their parents by noise, and learning is much slower.
INVERSE_TEMPERATURE = 1.0
VARIANCE_FLOOR = 3.0
_WEIGHT_STD = 0.1
# What an even share of active children in full agreement adds to a parent's logit at first.
_INITIAL_GAIN = 2.0


class MatrixCapsules(NamedTuple):
    """What matrix capsule layers take and return.

    Attributes:
        poses: Shape (batch, ..., types, 4, 4).
        activations: From 0 to 1. Shape (batch, ..., types).
    """

    poses: Tensor
    activations: Tensor


class PrimaryMatrixCaps2d(nn.Module):
    """Takes (batch, in_channels, height, width) to capsules over (batch, height, width, out_types).

    `weight` and `bias` are those of an ordinary convolution. Its first 16 * out_types channels are
    the poses, type by type, and the rest go through a sigmoid to become the activations.

    Args:
        in_channels: Channels of the input.
        out_types: Capsules at each position.
        kernel_size: As for a convolution.
        stride: As for a convolution.
        padding: Zeros on each side.
    """

    def __init__(
        self,
        in_channels: int,
        out_types: int,
        kernel_size: Size = 1,
        stride: Size = 1,
        padding: Size = 0,
    ) -> None:
        super().__init__()
        check_positive(in_channels=in_channels, out_types=out_types)
        self.in_channels, self.out_types = in_channels, out_types
        self._window = make_window(2, kernel_size, stride, padding)
        self.kernel_size, self.stride, self.padding = self._window
        channels = out_types * (POSE + 1)
        self.weight = nn.Parameter(torch.empty(channels, in_channels, *self.kernel_size))
        self.bias = nn.Parameter(torch.empty(channels))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw weights such that inputs of mean square 1/2, a ReLU's, give poses near 1."""
        if not self.weight.is_meta:
            nn.init.kaiming_normal_(self.weight, nonlinearity="relu")
            nn.init.zeros_(self.bias)

    def forward(self, x: Tensor) -> MatrixCapsules:
        if x.ndim != 4 or x.shape[1] != self.in_channels:
            raise TorchcapsError(
                f"{type(self).__name__} expects (batch, {self.in_channels}, height, width); "
                f"got {tuple(x.shape)}"
            )
        check_fits(self, self._window, x.shape[2:])
        total = torch.conv2d(x, self.weight, self.bias, self.stride, self.padding).movedim(1, -1)
        poses, logits = total.split([self.out_types * POSE, self.out_types], -1)
        return MatrixCapsules(poses.unflatten(-1, (self.out_types, SIDE, SIDE)), logits.sigmoid())

    def extra_repr(self) -> str:
        return (
            f"{self.in_channels}, {self.out_types}, kernel_size={self.kernel_size}, "
            f"stride={self.stride}, padding={self.padding}"
        )


class _EMLayer(nn.Module, ABC):
    """Holds `weight`, `beta_a` and `beta_u`, and the settings of the routing."""

    fixed_prior: Tensor | None

    def __init__(
        self,
        in_types: int,
        offsets: int,
        out_caps: int,
        routing: MatrixRouting,
        iterations: int,
        inverse_temperature: float,
        variance_floor: float,
        backend: Backend,
    ) -> None:
        super().__init__()
        check_positive(iterations=iterations)
        if routing not in get_args(MatrixRouting):
            raise TorchcapsError(
                f"the routing of matrix capsules must be one of "
                f"{', '.join(get_args(MatrixRouting))}; got {routing!r}"
            )
        numbers = {"inverse_temperature": inverse_temperature, "variance_floor": variance_floor}
        for name, number in numbers.items():
            if not isinstance(number, Real) or not 1e-12 <= number <= 1e12:
                raise TorchcapsError(f"{name} must be from 1e-12 to 1e12; got {number!r}")
        self.in_types, self.routing, self.iterations = in_types, routing, int(iterations)
        self.inverse_temperature = float(inverse_temperature)
        self.variance_floor, self.backend = float(variance_floor), check_backend(backend)
        shape = (offsets * in_types, out_caps)
        self.weight = nn.Parameter(torch.empty(*shape, SIDE, SIDE))
        self.beta_a = nn.Parameter(torch.empty(out_caps))
        self.beta_u = nn.Parameter(torch.empty(out_caps))
        self.register_buffer("fixed_prior", torch.empty(shape) if routing == "random" else None)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw the weights, and set the betas so that activations start near 1/2.

        Data must lower a parent's cost. Otherwise the parent that fits best in one iteration wins
        children, and is the least active in the next.
        """
        if self.weight.is_meta:
            return
        nn.init.normal_(self.weight, std=_WEIGHT_STD)
        gain = _INITIAL_GAIN / self.inverse_temperature
        nn.init.constant_(self.beta_a, -gain / 2)
        nn.init.constant_(self.beta_u, -math.log(self.variance_floor) / 2 - gain / POSE)
        if self.fixed_prior is not None:
            nn.init.normal_(self.fixed_prior)

    def forward(self, x: MatrixCapsules, mask: Tensor | None = None) -> MatrixCapsules:
        """`mask` is boolean over the leading axes of the activations, true for real capsules."""
        operands, options = self._problem(x, mask)
        return MatrixCapsules(*em.route(operands, backend=self.backend, **options))

    def couplings(self, x: MatrixCapsules, mask: Tensor | None = None) -> list[Tensor]:
        """Each iteration's R_ij, as (batch, *windows, children, parents).

        A child's couplings sum to one over all the windows that hold it. Its activation is not in
        them.
        """
        operands, options = self._problem(x, mask)
        return em.couplings(operands, **options)

    def coupling(self, x: MatrixCapsules, mask: Tensor | None = None) -> Tensor:
        """The couplings of the last iteration, which made the output."""
        return self.couplings(x, mask)[-1]

    @abstractmethod
    def _arrange(
        self, x: MatrixCapsules, mask: Tensor | None
    ) -> tuple[MatrixCapsules, dict[str, Any]]:
        """The children as `em.route` takes them, and its options that place them."""

    def _problem(self, x: MatrixCapsules, mask: Tensor | None) -> tuple[Operands, dict[str, Any]]:
        x = self._checked(x)
        x, options = self._arrange(x, full_mask(mask, x.activations[..., None]))
        iterations = self.iterations if self.routing == "em" else 1
        options["settings"] = EMSettings(iterations, self.inverse_temperature, self.variance_floor)
        if (fixed := self.fixed_prior) is not None:
            options["prior"] = torch.randn_like(fixed) if self.training else fixed
        return Operands(*x, self.weight, self.beta_a, self.beta_u), options

    def _checked(self, x: Any) -> MatrixCapsules:
        name = type(self).__name__
        if not (isinstance(x, tuple | list) and len(x) == 2 and all(map(torch.is_tensor, x))):
            raise TorchcapsError(
                f"{name} takes a pair of tensors (poses, activations), as PrimaryMatrixCaps2d "
                f"returns; got {type(x).__name__}"
            )
        poses, activations = x
        fits = activations.ndim == 4 and activations.shape[-1] == self.in_types
        if not fits or poses.shape != (*activations.shape, SIDE, SIDE):
            leading = f"batch, height, width, {self.in_types}"
            raise TorchcapsError(
                f"{name} expects poses ({leading}, 4, 4) and activations ({leading}); "
                f"got {tuple(poses.shape)} and {tuple(activations.shape)}"
            )
        check_floating(poses, "poses")
        check_floating(activations, "activations")
        return MatrixCapsules(poses, activations)

    def extra_repr(self) -> str:
        return f"routing={self.routing!r}, iterations={self.iterations}"


_ROUTING_ARGUMENTS = """routing: `em`, or a control that makes one M-step: with `uniform`
            couplings, or `random` ones, drawn at each call in training and fixed in eval mode.
        iterations: M-steps of `em`.
        inverse_temperature: The last M-step's lambda.
        variance_floor: Added to each variance of a parent's votes.
        backend: `auto`, `reference` or `fused`, as for `dynamic_routing`.
    """


class ConvMatrixCaps2d(_EMLayer):
    __doc__ = f"""Convolutional matrix capsules, over (batch, height, width, types).

    All parents that see a child compete for it, across positions. A window's children are its
    offsets times its types, offset first, and `weight` is (children, out_types, 4, 4).

    Args:
        in_types: Capsules at each input position.
        out_types: Capsules at each output position.
        kernel_size: As for a convolution.
        stride: As for a convolution.
        padding: Empty positions on each side. They cast no votes.
        {_ROUTING_ARGUMENTS}"""

    def __init__(
        self,
        in_types: int,
        out_types: int,
        kernel_size: Size,
        stride: Size = 1,
        padding: Size = 0,
        *,
        routing: MatrixRouting = "em",
        iterations: int = 3,
        inverse_temperature: float = INVERSE_TEMPERATURE,
        variance_floor: float = VARIANCE_FLOOR,
        backend: Backend = "auto",
    ) -> None:
        check_positive(in_types=in_types, out_types=out_types)
        window = make_window(2, kernel_size, stride, padding)
        sizes = (in_types, math.prod(window.kernel_size), out_types)
        super().__init__(*sizes, routing, iterations, inverse_temperature, variance_floor, backend)
        self.out_types = out_types
        self.kernel_size, self.stride, self.padding = self._window = window

    def output_mask(self, mask: Tensor) -> Tensor:
        """The windows that each example would have without its padding, as (batch, height, width).

        `mask` is (batch, height, width), or has a last axis of types. Under that mask the other
        windows compete for no child, and their capsules are zero.
        """
        if mask.dtype != torch.bool or mask.ndim not in (3, 4):
            raise TorchcapsError(
                f"mask must be boolean (batch, height, width); got {mask.dtype} {tuple(mask.shape)}"
            )
        check_fits(self, self._window, mask.shape[1:3])
        return self._window.output_mask(mask if mask.ndim == 3 else mask.any(-1))

    def _arrange(
        self, x: MatrixCapsules, mask: Tensor | None
    ) -> tuple[MatrixCapsules, dict[str, Any]]:
        check_fits(self, self._window, x.activations.shape[1:3])
        return x, {"window": self._window, "mask": mask}

    def extra_repr(self) -> str:
        return (
            f"{self.in_types}, {self.out_types}, kernel_size={self.kernel_size}, "
            f"stride={self.stride}, padding={self.padding}, {super().extra_repr()}"
        )


class ClassMatrixCaps(_EMLayer):
    __doc__ = f"""Routes capsules over (batch, height, width, in_types) to (batch, out_caps).

    All positions share `weight`, which is (in_types, out_caps, 4, 4), so the grid may have any
    size. Its children run over rows, then columns, then types.

    Args:
        in_types: Capsules at each input position.
        out_caps: The number of parents.
        coordinate_addition: Add the row and column of a child's centre, as shares of the whole
            grid, to the top two entries in the last column of its votes.
        {_ROUTING_ARGUMENTS}"""

    def __init__(
        self,
        in_types: int,
        out_caps: int,
        *,
        coordinate_addition: bool = True,
        routing: MatrixRouting = "em",
        iterations: int = 3,
        inverse_temperature: float = INVERSE_TEMPERATURE,
        variance_floor: float = VARIANCE_FLOOR,
        backend: Backend = "auto",
    ) -> None:
        check_positive(in_types=in_types, out_caps=out_caps)
        sizes = (in_types, 1, out_caps)
        super().__init__(*sizes, routing, iterations, inverse_temperature, variance_floor, backend)
        self.out_caps, self.coordinate_addition = out_caps, coordinate_addition

    def _arrange(
        self, x: MatrixCapsules, mask: Tensor | None
    ) -> tuple[MatrixCapsules, dict[str, Any]]:
        grid = x.activations.shape[1:]
        check_fits(self, make_window(2, 1, 1, 0), grid[:2])
        options = {"mask": None if mask is None else mask.flatten(1)}
        if self.coordinate_addition:
            wide = torch.promote_types(self.weight.dtype, torch.float32)
            rows, columns = (
                (torch.arange(side, dtype=wide, device=x.poses.device) + 0.5) / side
                for side in grid[:2]
            )
            both = [rows[:, None, None].expand(grid), columns[:, None].expand(grid)]
            options["coordinates"] = torch.stack(both, -1).flatten(0, 2)
        return MatrixCapsules(x.poses.flatten(1, 3), x.activations.flatten(1)), options

    def extra_repr(self) -> str:
        return (
            f"{self.in_types}, {self.out_caps}, coordinate_addition={self.coordinate_addition}, "
            f"{super().extra_repr()}"
        )
