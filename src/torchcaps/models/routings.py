"""Routings by the names that a model's `routing` argument and `--routing` take."""

from typing import Any, Literal, get_args

from torchcaps.errors import TorchcapsError
from torchcaps.nn import (
    DynamicRouting,
    InvertedDotProductRouting,
    RandomRouting,
    Routing,
    SelfAttentionRouting,
    UniformRouting,
)
from torchcaps.ops.routing.settings import CountScaling

RoutingName = Literal["dynamic", "self-attention", "inverted-dot-product", "uniform", "random"]


def make_routing(
    name: RoutingName,
    iterations: int,
    *,
    leaky: bool = False,
    amend: bool = False,
    squash_constant: float = 1.0,
    count_scaling: CountScaling = "none",
) -> Routing:
    """A routing, with those of a model's options that have a meaning for it."""
    options: dict[str, Any] = {"leaky": leaky, "amend": amend, "squash_constant": squash_constant}
    match name:
        case "dynamic":
            return DynamicRouting(iterations, count_scaling=count_scaling, **options)
        case "uniform":
            return UniformRouting(count_scaling=count_scaling, **options)
        case "self-attention":
            return SelfAttentionRouting(count_scaling=count_scaling)
        case "inverted-dot-product":
            return InvertedDotProductRouting(iterations, count_scaling=count_scaling)
        case "random":
            return RandomRouting(squash_constant=squash_constant, count_scaling=count_scaling)
    raise TorchcapsError(
        f"unknown routing {name!r}; the routings are {', '.join(get_args(RoutingName))}"
    )
