"""How a regression's targets map to the two scores of a model, and back."""

import math
from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np
import torch
from torch import Tensor

_REACH = math.atanh(0.6)  # The farthest training target has the scores 0.2 and 0.8.
_LARGEST_LEAD = 1 - 1e-4  # Which stands for seven times that distance.
# In log-likelihood per example. A log-normal with a deviation of 0.6 gains this by its logarithm.
_LEAST_GAIN = 0.25


@dataclass(frozen=True, kw_only=True)
class TargetScale:
    """transform(target) = centre + spread * link(higher - lower).

    Attributes:
        transform: `asinh` is of target / `knee`: like a logarithm, but it takes 0 and below.
        least: What predictions are clipped to, if the targets end at 0.
        link: `atanh` lets scores from 0 to 1 stand for numbers far beyond the training range.
    """

    centre: float = 0.0
    spread: float = 1.0
    transform: Literal["none", "log", "asinh"] = "none"
    knee: float = 1.0
    least: float | None = None
    link: Literal["none", "atanh"] = "none"

    @classmethod
    def fit(cls, targets: np.ndarray) -> Self:
        """With a transform if it makes the targets clearly more like a normal distribution."""
        if targets.min() > 0:
            skewed, slopes = cls(transform="log"), 1 / targets
        else:
            knee = float(np.median(np.abs(targets[targets != 0])))
            skewed = cls(transform="asinh", knee=knee, least=0.0 if targets.min() == 0 else None)
            slopes = 1 / np.hypot(targets, knee)
        gain = np.log(targets.std() / skewed.transformed(targets).std()) + np.log(slopes).mean()
        chosen = skewed if gain > _LEAST_GAIN else cls()
        values = chosen.transformed(targets)
        centre = float(values.mean())
        spread = float(np.abs(values - centre).max() / _REACH)
        return replace(chosen, centre=centre, spread=spread, link="atanh")

    def transformed(self, targets: np.ndarray) -> np.ndarray:
        if self.transform == "log":  # Only a held-out target can be 0 or below.
            return np.log(targets.clip(np.finfo(float).tiny))
        return np.arcsinh(targets / self.knee) if self.transform == "asinh" else targets

    def untransformed(self, values: Tensor) -> Tensor:
        if self.transform == "log":
            return values.exp()
        values = self.knee * values.sinh() if self.transform == "asinh" else values
        return values if self.least is None else values.clamp(min=self.least)

    def leads(self, targets: np.ndarray) -> np.ndarray:
        """The `higher - lower` that stands for each target."""
        standard = (self.transformed(targets) - self.centre) / self.spread
        if self.link == "none":
            return standard
        return np.tanh(standard).clip(-_LARGEST_LEAD, _LARGEST_LEAD)

    def numbers(self, leads: Tensor) -> Tensor:
        """The inverse of `leads`."""
        if self.link == "atanh":
            leads = torch.atanh(leads.clamp(-_LARGEST_LEAD, _LARGEST_LEAD))
        return self.untransformed(self.centre + self.spread * leads)
