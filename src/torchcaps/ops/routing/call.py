"""The arguments of the routing operator."""

from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor

from torchcaps.ops.backend import full_precision, widened
from torchcaps.ops.routing import reference
from torchcaps.ops.routing.settings import RoutingSettings
from torchcaps.ops.routing.windows import Window
from torchcaps.ops.squash import Squash


class RouteCall(NamedTuple):
    """As for `reference.route`, but over each window of `capsules`, which are padded already."""

    capsules: Tensor
    weight: Tensor
    gate: Tensor | None
    bias: Tensor | None
    scale: Tensor | None
    kernel_size: Sequence[int]
    stride: Sequence[int]
    iterations: int
    leaky: bool
    squash_constant: float

    def tensors(self) -> dict[str, Tensor | None]:
        return {name: getattr(self, name) for name in (*DIFFERENTIABLE, "scale")}

    def window(self) -> Window:
        return Window(tuple(self.kernel_size), tuple(self.stride), (0,) * len(self.stride))

    def settings(self) -> RoutingSettings:
        return RoutingSettings(self.iterations, self.leaky, squash_constant=self.squash_constant)

    def by_reference(
        self, vote_bias: Tensor | None = None, squash: Squash | None = None
    ) -> tuple[Tensor, list[Tensor]]:
        """`reference.route` over the windows, in float32 or wider."""
        wide, unfold = widened(self.capsules, self.weight), self.window().unfold
        children, weight = unfold(self.capsules.to(wide)), self.weight.to(wide)
        vote_bias, bias = (None if one is None else one.to(wide) for one in (vote_bias, self.bias))
        gate = None if self.gate is None else unfold(self.gate)
        with full_precision(children):
            return reference.route(
                children, weight, self.settings(), gate, self.scale, vote_bias, bias, squash
            )

    def parents(self) -> Tensor:
        """Those that the kernels should find."""
        return self.by_reference()[0]


# In the order in which the kernels return their gradients.
DIFFERENTIABLE = ("capsules", "weight", "gate", "bias")
