"""The fully connected capsule layer."""

import math

from torch import Tensor

from torchcaps.errors import TorchcapsError
from torchcaps.nn._routed import INITIAL_LENGTH, RoutedLayer
from torchcaps.nn.routing import Routing
from torchcaps.ops.routing.checks import full_mask
from torchcaps.ops.sizes import check_positive


class DenseCaps(RoutedLayer):
    """Route every input capsule to every output capsule: the paper's DigitCaps.

    Takes (batch, ..., in_dim), whose middle axes are flattened into children, and returns
    (batch, out_caps, out_dim).

    Args:
        in_caps: The number of children. None shares one matrix per parent among any number.
        in_dim: Components of a child.
        out_caps: The number of parents.
        out_dim: Components of a parent.
        routing: By default `DynamicRouting(iterations=3)`. The layer keeps a copy.
        vote_bias: Learn a bias for the votes.
        bias: Learn a bias that is added before each squash.
        expected_caps: With `in_caps=None`, a typical number of children. It only sets the scale
            of the initial weights.
        initial_length: Parents start about this long, given children of length 1/2.

    Example:
        >>> import torch
        >>> DenseCaps(72, 8, 10, 16)(torch.randn(2, 6, 6, 2, 8)).shape
        torch.Size([2, 10, 16])
    """

    lr_factor = 1.0  # Its multiple of the learning rate in `torchcaps.train`.

    def __init__(
        self,
        in_caps: int | None,
        in_dim: int,
        out_caps: int,
        out_dim: int,
        *,
        routing: Routing | None = None,
        vote_bias: bool = False,
        bias: bool = False,
        expected_caps: int = 32,
        initial_length: float = INITIAL_LENGTH,
    ) -> None:
        children = expected_caps if in_caps is None else in_caps
        check_positive(expected_caps=expected_caps, in_caps=children)
        check_positive(in_dim=in_dim, out_caps=out_caps, out_dim=out_dim)
        own = () if in_caps is None else (in_caps,)
        shape = (*own, out_caps, out_dim, in_dim)
        super().__init__(shape, children, routing, vote_bias, bias, initial_length)
        self.in_caps, self.in_dim, self.out_caps, self.out_dim = in_caps, in_dim, out_caps, out_dim

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        """`mask` is boolean over the leading axes of `x`, true for real capsules."""
        children, mask = self._flatten(x, mask)
        return self.routing(children, self.weight, mask=mask, **self._biases())

    def couplings(self, x: Tensor, mask: Tensor | None = None) -> list[Tensor]:
        """The couplings of each iteration, as (batch, in_caps, out_caps)."""
        children, mask = self._flatten(x, mask)
        return self.routing.couplings(children, self.weight, mask=mask, **self._biases())

    def _flatten(self, x: Tensor, mask: Tensor | None) -> tuple[Tensor, Tensor | None]:
        children = math.prod(x.shape[1:-1])
        counted = self.in_caps is None or children == self.in_caps
        if x.ndim < 3 or x.shape[-1] != self.in_dim or not counted:
            raise TorchcapsError(
                f"DenseCaps expects (batch, {self.in_caps or 'in_caps'}, {self.in_dim}), where the "
                f"middle axis may be split into several; got {tuple(x.shape)}"
            )
        mask = full_mask(mask, x)
        return x.flatten(1, -2), None if mask is None else mask.flatten(1)

    def extra_repr(self) -> str:
        return f"{self.in_caps}, {self.in_dim}, {self.out_caps}, {self.out_dim}"
