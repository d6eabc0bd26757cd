"""SegCaps's layers: a convolution casts each type's votes, and routing stays at one position."""

import copy
import math
from typing import Any, ClassVar, Literal

import torch
from torch import Tensor, nn

from torchcaps.errors import TorchcapsError
from torchcaps.nn._routed import INITIAL_LENGTH, check_routing
from torchcaps.nn.dynamic import DynamicRouting
from torchcaps.nn.routing import Routing
from torchcaps.ops import type_routing
from torchcaps.ops.conv import conv2d
from torchcaps.ops.conv.volumes import conv3d
from torchcaps.ops.routing.checks import check_floating
from torchcaps.ops.sizes import AXIS_NAMES, Size, check_fits, check_positive, make_window

_INITIAL_BIAS = 0.1


class TypeConv(nn.Module):
    """Takes (batch, *space, in_types, in_dim) and returns (batch, *space, out_types, out_dim).

    A convolution of each child type gives one vote for each parent type at each position, as in
    LaLonde and Bagci (2018). The window is summed before routing, so a parent has only `in_types`
    children. That makes it far cheaper than `ConvCaps2d`.

    `weight` is that of the convolution, whose channel out_dim * j + k is component k of the vote
    for type j. Without `shared`, those of the child types follow each other along its first axis.

    Args:
        in_types: Capsules at each input position.
        in_dim: Components of a child.
        out_types: Capsules at each output position.
        out_dim: Components of a parent.
        kernel_size: As for the convolution.
        stride: As for the convolution.
        padding: As for the convolution.
        routing: By default `DynamicRouting(iterations=3)`, which like `UniformRouting` has a
            kernel on the CPU. The layer keeps a copy.
        shared: One kernel for all child types, or else one for each.
        agreement: With `cosine`, logits grow by the cosine of a vote and the sum of the votes, as
            in Nguyen, Hua and Le (2021).
        vote_bias: Give the convolution a bias.
        bias: Learn a bias that is added before each squash. It starts at 0.1.
        initial_length: Without that bias, parents start about this long, given children of 1/2.
    """

    _axes: ClassVar[int]
    _transposed: ClassVar[bool] = False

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
        routing: Routing | None = None,
        shared: bool = True,
        agreement: Literal["dot", "cosine"] = "dot",
        vote_bias: bool = False,
        bias: bool = True,
        initial_length: float = INITIAL_LENGTH,
    ) -> None:
        super().__init__()
        check_positive(in_types=in_types, in_dim=in_dim, out_types=out_types, out_dim=out_dim)
        check_routing(routing)
        self.in_types, self.in_dim = in_types, in_dim
        self.out_types, self.out_dim, self.shared = out_types, out_dim, shared
        self._window = make_window(self._axes, kernel_size, stride, padding)
        self.kernel_size, self.stride, self.padding = self._window
        self.routing: Any = DynamicRouting() if routing is None else copy.deepcopy(routing)
        self._dynamic = type(self.routing).forward is DynamicRouting.forward
        if agreement not in ("dot", "cosine")[: 1 + self._dynamic]:
            raise TorchcapsError(
                f"agreement must be dot or, with DynamicRouting, cosine; got {agreement!r}"
            )
        if getattr(getattr(routing, "settings", None), "amend", False):
            raise TorchcapsError("amend needs one child for each vote, and these sum a window")
        if not 0 < initial_length < 1:
            raise TorchcapsError(f"initial_length must be between 0 and 1; got {initial_length}")
        self.agreement, self._initial_length = agreement, initial_length
        kernels, width = 1 if shared else in_types, out_types * out_dim
        shape = (kernels * in_dim, width) if self._transposed else (kernels * width, in_dim)
        self.weight = nn.Parameter(torch.empty(*shape, *self.kernel_size))
        self.vote_bias = nn.Parameter(torch.empty(kernels * width)) if vote_bias else None
        self.bias = nn.Parameter(torch.empty(out_types, out_dim)) if bias else None
        self.routing.build(None, width, out_types, out_dim)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw weights at the scale that the routing asks for."""
        if self.weight.is_meta:
            return
        sizes = (self.in_types, self.out_types, self.out_dim, self._initial_length)
        taps = math.prod(self.kernel_size) / (math.prod(self.stride) if self._transposed else 1)
        nn.init.normal_(self.weight, std=self.routing.weight_std(*sizes) / math.sqrt(max(taps, 1)))
        self.routing.reset_parameters()
        for bias, value in ((self.vote_bias, 0.0), (self.bias, _INITIAL_BIAS)):
            if bias is not None:
                nn.init.constant_(bias, value)

    def forward(self, x: Tensor) -> Tensor:
        votes, grid = self._votes(x)
        if self._dynamic:
            parents = self._call(type_routing.route, votes, backend=self.routing.backend)
        else:
            parents = self.routing(*self._as_children(votes), bias=self.bias)
        return parents.reshape(*grid, self.out_types, self.out_dim)

    def couplings(self, x: Tensor) -> list[Tensor]:
        """The couplings of each iteration, as (batch, *space, in_types, out_types)."""
        votes, grid = self._votes(x)
        if self._dynamic:
            found = [one.transpose(1, 2) for one in self._call(type_routing.couplings, votes)]
        else:
            found = self.routing.couplings(*self._as_children(votes), bias=self.bias)
        return [one.reshape(*grid, self.in_types, self.out_types) for one in found]

    def coupling(self, x: Tensor) -> Tensor:
        """The couplings of the last iteration, which made the output."""
        return self.couplings(x)[-1]

    def _call(self, function: Any, votes: Tensor, **more: Any) -> Any:
        options = {"cosine": self.agreement == "cosine", "squash": self.routing.squash, **more}
        settings = self.routing.settings
        return function(votes, self.bias, settings, vote_bias=self._vote_bias(), **options)

    def _vote_bias(self) -> Tensor | None:
        """As (in_types, out_types, out_dim)."""
        shape = (self.out_types, self.out_dim)
        bias = self.vote_bias
        return None if bias is None else bias.view(-1, *shape).expand(self.in_types, *shape)

    def _as_children(self, votes: Tensor) -> tuple[Tensor, Tensor]:
        """For any routing: all of a type's votes as one capsule, and matrices that pick each."""
        picks = torch.eye(self.out_types * self.out_dim, dtype=votes.dtype, device=votes.device)
        if (bias := self._vote_bias()) is not None:
            votes = votes + bias[:, None]
        children = votes.transpose(1, 2).flatten(0, 1).flatten(2)
        return children, picks.unflatten(0, (self.out_types, self.out_dim))

    def _votes(self, x: Tensor) -> tuple[Tensor, tuple[int, ...]]:
        """The votes before their bias, and the output's (batch, *space).

        They are (batch, in_types, positions, out_types, out_dim).
        """
        if x.ndim != 3 + self._axes or x.shape[-2:] != (self.in_types, self.in_dim):
            raise TorchcapsError(
                f"{type(self).__name__} expects (batch, {AXIS_NAMES[self._axes]}, "
                f"{self.in_types}, {self.in_dim}); got {tuple(x.shape)}"
            )
        check_floating(x, "capsules")
        if not self._transposed:
            check_fits(self, self._window, x.shape[1:-2])
        if self.shared:
            maps = self._convolve(x.movedim(-2, 1).flatten(0, 1).movedim(-1, 1), self.weight)
            votes = maps.movedim(1, -1).unflatten(0, (x.shape[0], self.in_types))
        else:
            pairs = zip(x.unbind(-2), self.weight.chunk(self.in_types), strict=True)
            each = [self._convolve(one.movedim(-1, 1), weight) for one, weight in pairs]
            votes = torch.stack([one.movedim(1, -1) for one in each], 1)
        grid, votes = (x.shape[0], *votes.shape[2:-1]), votes.flatten(2, -2)
        return votes.unflatten(-1, (self.out_types, self.out_dim)), grid

    def _convolve(self, maps: Tensor, weight: Tensor) -> Tensor:
        if self._transposed:
            spread = torch.conv_transpose2d if self._axes == 2 else torch.conv_transpose3d
            return spread(maps, weight, None, self.stride, self.padding)
        if self._axes == 2:
            return conv2d(maps, weight, None, self.stride, self.padding)
        return conv3d(maps, weight, self.stride, self.padding)

    def extra_repr(self) -> str:
        return (
            f"{self.in_types}, {self.in_dim}, {self.out_types}, {self.out_dim}, "
            f"kernel_size={self.kernel_size}, stride={self.stride}, padding={self.padding}, "
            f"shared={self.shared}, agreement={self.agreement!r}"
        )


class TypeConvCaps2d(TypeConv):
    __doc__ = f"SegCaps's convolutional capsules over images.\n\n    {TypeConv.__doc__}"
    _axes = 2


class TypeConvCaps3d(TypeConv):
    __doc__ = f"SegCaps's convolutional capsules over volumes.\n\n    {TypeConv.__doc__}"
    _axes = 3


class TypeConvTransposeCaps2d(TypeConv):
    __doc__ = f"`TypeConvCaps2d` with a transposed convolution.\n\n    {TypeConv.__doc__}"
    _axes, _transposed = 2, True


class TypeConvTransposeCaps3d(TypeConv):
    __doc__ = f"`TypeConvCaps3d` with a transposed convolution.\n\n    {TypeConv.__doc__}"
    _axes, _transposed = 3, True
