"""The arguments of the routing operator."""

from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor

from torchcaps.ops.routing import reference
from torchcaps.ops.routing.settings import RoutingSettings
from torchcaps.ops.routing.windows import Window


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

    def by_reference(self) -> Tensor:
        """The parents that the kernels should find."""
        unfold = self.window().unfold
        gate = None if self.gate is None else unfold(self.gate)
        children = unfold(self.capsules)
        return reference.route(
            children, self.weight, self.settings(), gate, self.scale, bias=self.bias
        )[0]


# In the order in which the kernels return their gradients.
DIFFERENTIABLE = ("capsules", "weight", "gate", "bias")
