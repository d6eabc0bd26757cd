"""Convolutional capsule layers: every window of children is routed to its own parents."""

import math
from typing import ClassVar

import torch
from torch import Tensor

from torchcaps.errors import TorchcapsError
from torchcaps.nn._routed import INITIAL_LENGTH, RoutedLayer
from torchcaps.nn.routing import Routing
from torchcaps.ops.routing.checks import check_floating, full_mask
from torchcaps.ops.routing.windows import Window
from torchcaps.ops.sizes import AXIS_NAMES, Size, check_fits, check_positive, make_window, per_axis


class _ConvCaps(RoutedLayer):
    """Takes (batch, *space, in_types, in_dim) and returns (batch, *space, out_types, out_dim).

    A window's children are its offsets times its types, offset first. Each window is routed on
    its own, as in Zhao et al. (2018).

    Args:
        in_types: Capsules at each input position.
        in_dim: Components of a child.
        out_types: Capsules at each output position.
        out_dim: Components of a parent.
        kernel_size: As for a convolution.
        stride: As for a convolution.
        padding: Empty positions on each side. They cast no votes.
        dilation: As for a convolution. Above 1, the windows' children are copied first.
        shared: One matrix per parent type, or else one per child and parent type.
        routing: By default `DynamicRouting(iterations=3)`. The layer keeps a copy.
        vote_bias: Learn a bias for the votes.
        bias: Learn a bias that is added before each squash.
        initial_length: Parents start about this long, given children of length 1/2.
    """

    _axes: ClassVar[int]

    def __init__(
        self,
        in_types: int,
        in_dim: int,
        out_types: int,
        out_dim: int,
        kernel_size: Size,
        stride: Size = 1,
        padding: Size = 0,
        *,
        dilation: Size = 1,
        shared: bool = True,
        routing: Routing | None = None,
        vote_bias: bool = False,
        bias: bool = False,
        initial_length: float = INITIAL_LENGTH,
    ) -> None:
        check_positive(in_types=in_types, in_dim=in_dim, out_types=out_types, out_dim=out_dim)
        window = make_window(self._axes, kernel_size, stride, padding)
        children = math.prod(window.kernel_size) * in_types
        shape = (*(() if shared else (children,)), out_types, out_dim, in_dim)
        super().__init__(shape, children, routing, vote_bias, bias, initial_length)
        self.in_types, self.in_dim = in_types, in_dim
        self.out_types, self.out_dim, self.shared = out_types, out_dim, shared
        self.kernel_size, self.stride, self.padding = window
        self.dilation = per_axis(self._axes, "dilation", dilation, 1)
        spans = ((size - 1) * gap + 1 for size, gap in zip(window[0], self.dilation, strict=True))
        self._window = window._replace(kernel_size=tuple(spans))

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        """`mask` is boolean over the leading axes of `x`, true for real capsules."""
        x, window, mask = self._undilated(x, self._checked(x, mask))
        return self.routing.over_windows(x, self.weight, window, mask, **self._biases())

    def output_mask(self, mask: Tensor) -> Tensor:
        """The windows that each example would have without its padding, as (batch, *space).

        `mask` is (batch, *space), or has a last axis of types.
        """
        if mask.dtype != torch.bool or mask.ndim - self._axes not in (1, 2):
            raise TorchcapsError(
                f"mask must be boolean (batch, {AXIS_NAMES[self._axes]}); "
                f"got {mask.dtype} {tuple(mask.shape)}"
            )
        check_fits(self, self._window, mask.shape[1 : 1 + self._axes])
        return self._window.output_mask(mask if mask.ndim == 1 + self._axes else mask.any(-1))

    def couplings(self, x: Tensor, mask: Tensor | None = None) -> list[Tensor]:
        """The couplings of each iteration, as (batch, *space, children, out_types)."""
        dense, window, mask = self._undilated(x, self._checked(x, mask))
        children, mask = window.children(dense, mask)
        found = self.routing.couplings(children, self.weight, mask=mask, **self._biases())
        grid = (x.shape[0], *self._window.output_size(x.shape[1:-2]))
        return [coupling.unflatten(0, grid) for coupling in found]

    def _undilated(self, x: Tensor, mask: Tensor | None) -> tuple[Tensor, Window, Tensor | None]:
        """An input, a window without gaps, and a mask that give the same children."""
        window = self._window
        if window.kernel_size == self.kernel_size:
            return x, window, mask
        if (mask := window.padded_mask(x, mask)) is not None:
            mask = window.thinned(mask, self.dilation)
        axes = zip(self.kernel_size, self.stride, self.dilation, strict=True)
        stride = tuple(size if gap > 1 else step for size, step, gap in axes)
        dense = Window(self.kernel_size, stride, (0,) * self._axes)
        return window.thinned(window.pad(x), self.dilation), dense, mask

    def _checked(self, x: Tensor, mask: Tensor | None) -> Tensor | None:
        if x.ndim != 3 + self._axes or x.shape[-2:] != (self.in_types, self.in_dim):
            raise TorchcapsError(
                f"{type(self).__name__} expects (batch, {AXIS_NAMES[self._axes]}, "
                f"{self.in_types}, {self.in_dim}); got {tuple(x.shape)}"
            )
        check_floating(x, "capsules")
        check_fits(self, self._window, x.shape[1:-2])
        return full_mask(mask, x)

    def extra_repr(self) -> str:
        return (
            f"{self.in_types}, {self.in_dim}, {self.out_types}, {self.out_dim}, "
            f"kernel_size={self.kernel_size}, stride={self.stride}, padding={self.padding}, "
            + (f"dilation={self.dilation}, " if max(self.dilation) > 1 else "")
            + f"shared={self.shared}"
        )


class ConvCaps1d(_ConvCaps):
    __doc__ = f"Convolutional capsules over signals or texts.\n\n    {_ConvCaps.__doc__}"
    _axes = 1


class ConvCaps2d(_ConvCaps):
    __doc__ = f"Convolutional capsules over images.\n\n    {_ConvCaps.__doc__}"
    _axes = 2


class ConvCaps3d(_ConvCaps):
    __doc__ = f"Convolutional capsules over volumes.\n\n    {_ConvCaps.__doc__}"
    _axes = 3
