"""The options of dynamic routing, checked once."""

from dataclasses import dataclass
from numbers import Integral
from typing import Literal

from torchcaps.errors import TorchcapsError

CountScaling = Literal["none", "sqrt", "mean"]
COUNT_POWERS = {"none": 0.0, "sqrt": 0.5, "mean": 1.0}


@dataclass(frozen=True)
class RoutingSettings:
    """See `torchcaps.functional.dynamic_routing` for what each option does."""

    iterations: int = 3
    leaky: bool = False
    amend: bool = False
    squash_constant: float = 1.0
    count_scaling: CountScaling = "none"

    def __post_init__(self) -> None:
        if not isinstance(self.iterations, Integral) or self.iterations < 1:
            raise TorchcapsError(f"iterations must be 1 or more; got {self.iterations!r}")
        if not self.squash_constant > 0:
            raise TorchcapsError(f"squash_constant must be positive; got {self.squash_constant}")
        if self.count_scaling not in COUNT_POWERS:
            raise TorchcapsError(
                f"count_scaling must be one of {', '.join(COUNT_POWERS)}; "
                f"got {self.count_scaling!r}"
            )
