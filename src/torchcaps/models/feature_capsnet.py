"""A capsule network for tables of features. It is from no paper."""

import math
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from torchcaps.functional import squash
from torchcaps.models.base import Output, Trace, class_length
from torchcaps.models.baseline import ProbabilityModel, make_dropout
from torchcaps.models.recipe import Recipe
from torchcaps.models.routings import RoutingName, make_routing
from torchcaps.nn import DenseCaps
from torchcaps.ops.sizes import check_positive
from torchcaps.ops.squash.reference import with_length

_READOUT_GAIN = 4.0
_RECIPE = Recipe(lr=1e-2, batch_size=64, weight_decay=0.5, epochs=20, min_steps=600)


class FeatureCapsNet(ProbabilityModel):
    """A linear model, solved before the first step, and routed capsules that learn what it misses.

    A class's logit is the linear model's plus a learned readout of the class's routed capsule.
    The readout starts at zero, so training starts from the linear model.

    Args:
        num_classes: The number of class capsules.
        input_shape: (1, 1, features).
        hidden: Units of the hidden layers before the primary capsules.
        dropout: Dropout after each hidden layer.
        primary_types: The number of primary capsules.
        primary_dim: Components of a primary capsule.
        class_dim: Components of a class capsule.
        routing: The routing algorithm.
        iterations: Routing iterations.
        multi_label: Score each class on its own.
    """

    kind = "features"
    fits_directly = True
    recipes: ClassVar[Mapping[str, Recipe]] = {
        "default": _RECIPE,
        "small": replace(_RECIPE, prefer_first=True),
    }

    def __init__(
        self,
        *,
        num_classes: int = 2,
        input_shape: Sequence[int] = (1, 1, 10),
        hidden: Sequence[int] = (128, 128),
        dropout: float = 0.1,
        primary_types: int = 8,
        primary_dim: int = 8,
        class_dim: int = 16,
        routing: RoutingName = "dynamic",
        iterations: int = 3,
        multi_label: bool = False,
    ) -> None:
        super().__init__()
        check_positive(num_classes=num_classes, hidden=min(hidden, default=1), class_dim=class_dim)
        check_positive(primary_types=primary_types, primary_dim=primary_dim)
        self.sigmoids = multi_label
        width = math.prod(input_shape)
        self.linear = nn.Linear(width, num_classes)
        self.linear.lr_factor = 0.1  # type: ignore[assignment]
        layers: list[nn.Module] = []
        for units in hidden:
            layers += [nn.Linear(width, units), nn.SiLU(), make_dropout(dropout)]
            width = units
        self.primary = nn.Sequential(
            *layers,
            nn.Linear(width, primary_types * primary_dim),
            nn.Unflatten(1, (primary_types, primary_dim)),
        )
        self.classes = DenseCaps(
            primary_types,
            primary_dim,
            num_classes,
            class_dim,
            routing=make_routing(routing, iterations).for_classes(),
            initial_length=class_length(num_classes),
        )
        self.readout = nn.Parameter(torch.zeros(num_classes, class_dim))
        for layer in self.primary:
            if isinstance(layer, nn.Linear) and not layer.weight.is_meta:
                nn.init.kaiming_normal_(layer.weight)

    def forward(self, inputs: Tensor, target: Tensor | None = None) -> Output:
        routed = self.classes(self._primary_capsules(inputs))
        logits = self.linear(inputs.flatten(1)) + _READOUT_GAIN * (routed * self.readout).sum(2)
        scores = self._output(logits).scores
        return Output(scores, with_length(routed.float(), scores[..., None]))

    def _primary_capsules(self, inputs: Tensor) -> Tensor:
        return squash(self.primary(inputs.flatten(1)))

    def fit_directly(self, batches: Iterable[Tensor], present: np.ndarray, *, keep: bool) -> None:
        from sklearn.linear_model import LogisticRegression, RidgeCV

        if keep:
            return
        matrix = torch.cat(list(batches)).flatten(1).double().numpy()
        solution = np.zeros((present.shape[1], matrix.shape[1] + 1))

        def solved(estimator: Any, targets: np.ndarray) -> np.ndarray:
            with warnings.catch_warnings(action="ignore"):  # Training goes on where this stops.
                estimator.fit(matrix, targets)
            return np.column_stack([np.atleast_2d(estimator.coef_), np.ravel(estimator.intercept_)])

        if present.dtype != bool:
            ridge = RidgeCV(np.logspace(-3, 4, 15))
            solution[:] = solved(ridge, np.arctanh(2 * present[:, 1] - 1)) * [[-1], [1]]
        elif self.sigmoids:
            for row, wanted in zip(solution, present.T, strict=True):
                if wanted.any() and not wanted.all():
                    row[:] = solved(LogisticRegression(), wanted)
        elif len(classes := np.flatnonzero(present.any(0))) > 1:
            found = solved(LogisticRegression(), present.argmax(1))
            solution[classes[-len(found) :]] = found  # Of two classes, the second alone has a row.
        self.linear.weight.detach().copy_(torch.from_numpy(solution[:, :-1]))
        self.linear.bias.detach().copy_(torch.from_numpy(solution[:, -1]))

    def trace(self, inputs: Tensor) -> Trace:
        """The couplings of `classes`."""
        return Trace({"classes": self.classes.couplings(self._primary_capsules(inputs))})
