"""Hinton, Sabour and Frosst (2018), "Matrix Capsules with EM Routing"."""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, ClassVar, Literal

from torch import Tensor, nn

from torchcaps.errors import TorchcapsError
from torchcaps.functional import spread_loss
from torchcaps.models.base import Batch, Output, Trace
from torchcaps.models.image import ImageModel
from torchcaps.models.recipe import Recipe
from torchcaps.models.residual import NormReLU
from torchcaps.nn import ClassMatrixCaps, ConvMatrixCaps2d, MatrixCapsules, PrimaryMatrixCaps2d
from torchcaps.nn.matrix import INVERSE_TEMPERATURE, VARIANCE_FLOOR
from torchcaps.ops import backend
from torchcaps.ops.em.problem import POSE
from torchcaps.ops.sizes import check_positive

_STRIDES = (2, 1)
# 9 primary positions, then 4, then 2: the least that batch normalisation can do with one image.
_LEAST_SIDE = 17
_recipe = partial(Recipe, lr=1e-2, betas=(0.9, 0.99), weight_decay=0.05)


class _PoseNorm(nn.BatchNorm1d):
    """Batch normalisation of each entry of each type's pose."""

    def __init__(self, types: int) -> None:
        super().__init__(types * POSE)

    def forward(self, x: MatrixCapsules) -> MatrixCapsules:  # type: ignore[override]
        rows = super().forward(x.poses.reshape(-1, self.num_features))
        return MatrixCapsules(rows.reshape(x.poses.shape), x.activations)


class MatrixCapsNet(ImageModel):
    """A convolution, primary capsules, two capsule convolutions and class capsules.

    Scores are the class capsules' activations, and `capsules` their poses, flattened by rows. The
    loss is the spread loss, whose margin rises in step with `progress`.

    Beside the departures in `torchcaps.ops.em.reference`, two make it learn in minutes:

    - Batch normalisation. A mean of unrelated votes is far smaller than they are, so without it
      poses shrink layer by layer, and no one floor or lambda suits all layers.
    - Lambda ends at 1. At the authors' 0.0014, the classes' activations barely differ.

    Args:
        conv_channels: Channels of the first convolution: the paper's A.
        primary_types: Primary capsules at each position: B.
        conv_types: Capsules at each position of the two capsule convolutions: C and D.
        routing: `em`, or a control with `uniform` or `random` couplings.
        iterations: Iterations of EM routing.
        inverse_temperature: The last iteration's lambda.
        variance_floor: Added to each variance of a capsule's votes.
        coordinate_addition: Add each child's position to its votes for the classes.
        batch_norm: Normalise the first convolution's output, and the capsule convolutions' poses.
        spread_margins: The spread loss's margin at the start and at the end of training.
    """

    smaller_setting = ("conv_types", [8, 8])
    recipes: ClassVar[Mapping[str, Recipe]] = {
        "default": _recipe(batch_size=32, epochs=3, augment="shift=1", augment_if_suited=("flip",)),
        "small": _recipe(
            batch_size=16, epochs=10, min_steps=400, augment="shift=2,rotate=10,scale=0.1"
        ),
        # The rate and batch are those of Gritzman's (2019) reproduction.
        "paper": Recipe(
            lr=3e-3,
            batch_size=64,
            schedule="exponential",
            epochs=100,
            arguments={"batch_norm": False},
        ),
    }

    def __init__(
        self,
        *,
        num_classes: int = 10,
        input_shape: Sequence[int] = (1, 28, 28),
        conv_channels: int = 64,
        primary_types: int = 8,
        conv_types: Sequence[int] = (16, 16),
        routing: Literal["em", "uniform", "random"] = "em",
        iterations: int = 3,
        inverse_temperature: float = INVERSE_TEMPERATURE,
        variance_floor: float = VARIANCE_FLOOR,
        coordinate_addition: bool = True,
        batch_norm: bool = True,
        spread_margins: Sequence[float] = (0.2, 0.99),
    ) -> None:
        super().__init__(input_shape)
        if len(spread_margins) != 2 or not all(0 < one <= 1 for one in spread_margins):
            raise TorchcapsError(
                f"spread_margins must be two numbers above 0 and up to 1; got {spread_margins}"
            )
        self.spread_margins = tuple(spread_margins)
        if len(conv_types) != len(_STRIDES):
            raise TorchcapsError(
                f"conv_types must be two numbers, such as 16,16; got {list(conv_types)}"
            )
        check_positive(
            num_classes=num_classes,
            conv_channels=conv_channels,
            primary_types=primary_types,
            **{f"conv_types[{i}]": types for i, types in enumerate(conv_types)},
        )
        self._check_sides(_LEAST_SIDE)
        channels = self.input_shape[0]
        self.conv = nn.Conv2d(channels, conv_channels, 5, 2, padding=2, bias=not batch_norm)
        self.norm = NormReLU(conv_channels) if batch_norm else nn.ReLU()
        self.primary = PrimaryMatrixCaps2d(conv_channels, primary_types)
        options: dict[str, Any] = {
            "routing": routing,
            "iterations": iterations,
            "inverse_temperature": inverse_temperature,
            "variance_floor": variance_floor,
        }
        self.first = ConvMatrixCaps2d(primary_types, conv_types[0], 3, _STRIDES[0], **options)
        self.second = ConvMatrixCaps2d(conv_types[0], conv_types[1], 3, _STRIDES[1], **options)
        self.first_norm, self.second_norm = (
            _PoseNorm(types) if batch_norm else nn.Identity() for types in conv_types
        )
        self.classes = ClassMatrixCaps(
            conv_types[1], num_classes, coordinate_addition=coordinate_addition, **options
        )
        if not self.conv.weight.is_meta:
            nn.init.kaiming_normal_(self.conv.weight, nonlinearity="relu")

    def forward(self, inputs: Tensor, target: Tensor | None = None) -> Output:
        poses, activations = self.classes(self._children(inputs)[-1])
        return Output(activations, poses.flatten(2), None)

    def _batch_loss(self, out: Output, batch: Batch) -> Tensor:
        first, last = self.spread_margins
        margin = first + (last - first) * batch.progress
        return spread_loss(out.scores, batch.target, margin=margin, class_weight=batch.class_weight)

    def trace(self, inputs: Tensor) -> Trace:
        """The couplings of `first`, `second` and `classes`."""
        children = self._children(inputs)
        layers = {"first": self.first, "second": self.second, "classes": self.classes}
        pairs = zip(layers.items(), children, strict=True)
        couplings = {name: layer.couplings(x) for (name, layer), x in pairs}
        return Trace(couplings, grids={"classes": tuple(children[-1].activations.shape[1:])})

    def _children(self, inputs: Tensor) -> list[MatrixCapsules]:
        """The input of each routed layer."""
        primary = self.primary(self.norm(self.conv(self._checked(inputs))))
        first = self.first_norm(self.first(primary))
        return [primary, first, self.second_norm(self.second(first))]

    @classmethod
    def image_sides(cls, arguments: Mapping[str, Any]) -> tuple[int, int]:
        return _LEAST_SIDE, 21

    def working_bytes(self, batch_size: int) -> int:
        grid = [(side + 1) // 2 for side in self.input_shape[1:]]
        floats = 4 * math.prod(grid) * (self.conv.out_channels + len(self.primary.weight))
        votes = 0
        for layer, stride in zip((self.first, self.second), _STRIDES, strict=True):
            grid = [(side - 3) // stride + 1 for side in grid]
            votes += math.prod(grid) * math.prod(layer.weight.shape[:2])
        votes += math.prod(grid) * math.prod(self.classes.weight.shape[:2])
        # Per vote and iteration: the reference keeps its 16 components about three times, and the
        # kernels a coupling, its gradient and their share of the parents' statistics.
        each = 48 if backend.resolve() == "reference" else 4
        return 4 * batch_size * (floats + each * self.classes.iterations * votes)
