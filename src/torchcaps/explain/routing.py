"""Reading a model's couplings, and judging how far they are from uniform."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from torch import nn

from torchcaps.errors import TorchcapsError
from torchcaps.explain.scored import Examples, plain_inference
from torchcaps.models.base import Trace
from torchcaps.models.tracing import routed_layers
from torchcaps.nn import ShortListRouting

_NEARLY_UNIFORM = 0.95
# Their couplings ignore the input, so a page has nothing to show of them.
CONTROLS = ("uniform", "random")


class Evenness(NamedTuple):
    """How evenly children divide themselves among parents, on average.

    Attributes:
        even: Each parent's share if the couplings were uniform.
        favourite: The share of a child's most favoured parent.
        entropy: 1 for uniform couplings, and 0 if every child chooses one parent.
    """

    even: float
    favourite: float
    entropy: float

    @property
    def uniform(self) -> bool:
        return self.favourite - self.even < 1e-6

    @property
    def nearly_uniform(self) -> bool:
        return self.entropy > _NEARLY_UNIFORM


def short_lists(model: nn.Module) -> dict[str, int]:
    """By name, the layers that route among only so many of their parents."""
    routings = {name: getattr(one, "routing", None) for name, one in routed_layers(model)}
    short = {name: one for name, one in routings.items() if isinstance(one, ShortListRouting)}
    return {name: one.candidates for name, one in short.items()}


def evenness(couplings: Iterable[np.ndarray], listed: int | None = None) -> Evenness:
    """Judge couplings of shape (..., parents). Masked children, all zero, are left out.

    Args:
        listed: The parents on a short list, if the others had no chance.
    """
    children = np.concatenate([one.reshape(-1, one.shape[-1]) for one in couplings]).astype(float)
    children = children.clip(min=0)  # A negative coupling, as of self-attention, favours nothing.
    children, parents = children[children.sum(1) > 0], children.shape[1]
    parents = min(parents, listed or parents)
    if not len(children) or parents == 1:
        return Evenness(1 / parents, 1 / parents, 1.0)
    shares = children / children.sum(1, keepdims=True)  # A leak or an amendment lowers the sum.
    entropy = -(shares * np.log(np.maximum(shares, 1e-30))).sum(1).mean() / np.log(parents)
    return Evenness(1 / parents, float(shares.max(1).mean()), float(entropy))


def routing_name(examples: Examples) -> str | None:
    """The model's algorithm, if it offers a choice."""
    return examples.classifier.run.config.arguments.get("routing")


def trace(examples: Examples) -> Trace | None:
    """What routing did in one batch, or None if the model reports no routing."""
    try:
        with plain_inference():
            return examples.classifier.model.trace(examples.inputs())
    except NotImplementedError:  # A user's own routing need not report its couplings.
        return None


def lacking(examples: Examples, what: str) -> TorchcapsError:
    """The error for a figure that does not apply to this model."""
    run = examples.classifier.run
    return TorchcapsError(f"The {run.config.model} in {run.path} has no {what} to show.")
