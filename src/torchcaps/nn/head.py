"""A capsule classifier for the features of any network."""

import math

import torch
from torch import Tensor, nn
from torch.nn.functional import dropout, layer_norm

from torchcaps.errors import TorchcapsError
from torchcaps.functional import squash
from torchcaps.nn._routed import check_routing
from torchcaps.nn.dense import DenseCaps
from torchcaps.nn.dynamic import DynamicRouting
from torchcaps.nn.routing import Routing
from torchcaps.ops.routing.checks import full_mask
from torchcaps.ops.sizes import check_positive

# Neighbouring features are alike, so their votes add up like those of only a few children.
_INDEPENDENT_CHILDREN = 4
# The children start very short and grow into the directions that matter. Started at mid-length,
# they kept their random part: 81 % against 88 % on held-out TREC questions with MiniLM's features.
_PRIMARY_STD = 0.009
_PRIMARY_GAIN = 3.0


class CapsuleHead(nn.Module):
    """Turn the features at each position into capsules, and route those to one per class.

    It takes the place of pooling and a linear layer. All positions share its weights, so there
    may be any number of them, on any number of axes. Returns (batch, num_classes, out_dim).

    Args:
        in_features: Features at each position. Their scale does not matter.
        num_classes: The number of parents.
        channels_first: The input is (batch, features, *space), not (batch, *space, features).
        types: Capsules at each position.
        primary_dim: Components of each.
        out_dim: Components of a class capsule.
        context_features: The size of a further vector per example, such as a class token, that
            has a say in the capsules of every position.
        dropout: The share of features that training hides, the same at all of an example's
            positions.
        routing: By default `DynamicRouting(3, count_scaling="mean")`. The layer keeps a copy.

    Example:
        >>> head = CapsuleHead(512, 10, channels_first=True)
        >>> head(torch.randn(2, 512, 7, 7)).shape
        torch.Size([2, 10, 16])
    """

    def __init__(
        self,
        in_features: int,
        num_classes: int,
        *,
        channels_first: bool,
        types: int = 2,
        primary_dim: int = 64,
        out_dim: int = 16,
        context_features: int = 0,
        dropout: float = 0.0,
        routing: Routing | None = None,
    ) -> None:
        super().__init__()
        check_positive(in_features=in_features, num_classes=num_classes)
        check_positive(types=types, primary_dim=primary_dim, out_dim=out_dim)
        if not 0 <= dropout < 1:
            raise TorchcapsError(f"dropout must be at least 0 and below 1; got {dropout}")
        self.in_features, self.context_features = in_features, context_features
        self.channels_first, self.types, self.dropout = channels_first, types, dropout
        self.primary = nn.Linear(in_features, types * primary_dim)
        self.context = None
        if context_features:
            check_positive(context_features=context_features)
            self.context = nn.Linear(context_features, types * primary_dim, bias=False)
        check_routing(routing)
        routing = DynamicRouting(count_scaling="mean") if routing is None else routing
        self.classes = DenseCaps(
            None,
            primary_dim,
            num_classes,
            out_dim,
            routing=routing.for_classes(),
            bias=True,
            expected_caps=_INDEPENDENT_CHILDREN,
            initial_length=min(0.3, 2.5 / num_classes),
        )
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """The bias gives the classes their first lengths, which short children then shift."""
        for linear in filter(None, (self.primary, self.context)):
            for parameter in linear.parameters():
                nn.init.normal_(parameter, std=_PRIMARY_STD)
        self.classes.reset_parameters()
        length = min(1 / 3, 3.3 / self.classes.out_caps)
        assert self.classes.bias is not None
        nn.init.constant_(self.classes.bias, (length / (1 - length) / self.classes.out_dim) ** 0.5)

    def forward(
        self, x: Tensor, mask: Tensor | None = None, *, context: Tensor | None = None
    ) -> Tensor:
        """`mask` is boolean (batch, *space), true for real positions."""
        return self.classes(*self._primary_capsules(x, mask, context))

    def couplings(
        self, x: Tensor, mask: Tensor | None = None, *, context: Tensor | None = None
    ) -> list[Tensor]:
        """Each iteration's (batch, in_caps, classes). Children run over positions, then types."""
        return self.classes.couplings(*self._primary_capsules(x, mask, context))

    def coupling(
        self, x: Tensor, mask: Tensor | None = None, *, context: Tensor | None = None
    ) -> Tensor:
        """The couplings of the last iteration, which made the output."""
        return self.couplings(x, mask, context=context)[-1]

    def _primary_capsules(
        self, x: Tensor, mask: Tensor | None, context: Tensor | None
    ) -> tuple[Tensor, Tensor | None]:
        self._check(x, context)
        x = x.movedim(1, -1) if self.channels_first else x
        flat = (x.shape[0], math.prod(x.shape[1:-1]))
        mask = full_mask(mask, x)
        x = x.reshape(*flat, self.in_features)  # (batch, positions, features)
        if mask is not None:
            mask = mask.reshape(flat)
            x = torch.where(mask[..., None], x, 0)  # a product would let NaN reach the gradients
        total = self.primary(self._normalised(x))
        if self.context is not None and context is not None:
            total = total + self.context(self._normalised(context[:, None]))
        total = total.unflatten(-1, (self.types, -1))  # (batch, positions, types, primary_dim)
        return squash(total * (_PRIMARY_GAIN / math.sqrt(self.in_features * total.shape[-1]))), mask

    def _normalised(self, x: Tensor) -> Tensor:
        x = layer_norm(x, x.shape[-1:])
        if not (self.training and self.dropout):
            return x
        # Noise of each position's own would average out over the positions.
        return x * dropout(x.new_ones(x.shape[0], 1, x.shape[2]), self.dropout)

    def _check(self, x: Tensor, context: Tensor | None) -> None:
        found = x.shape[1 if self.channels_first else -1] if x.ndim > 1 else None
        if found != self.in_features or not x.is_floating_point():
            axes = "{}, *space" if self.channels_first else "*space, {}"
            raise TorchcapsError(
                f"CapsuleHead with channels_first={self.channels_first} expects float "
                f"(batch, {axes.format(self.in_features)}); got {x.dtype} {tuple(x.shape)}"
            )
        expected = (x.shape[0], self.context_features) if self.context_features else None
        given = None if context is None else tuple(context.shape)
        if given != expected:
            raise TorchcapsError(
                f"with context_features={self.context_features}, context must be {expected}; "
                f"got {given}"
            )

    def extra_repr(self) -> str:
        return f"channels_first={self.channels_first}, types={self.types}, dropout={self.dropout}"
