"""DeepCaps: Rajasegaran et al. (2019), "Going Deeper with Capsule Networks"."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import ClassVar

import torch
from torch import Tensor, nn

from torchcaps.errors import TorchcapsError
from torchcaps.functional import squash
from torchcaps.models import trunk_recipes
from torchcaps.models.base import Batch, Margins, Output, Trace, class_length
from torchcaps.models.decoder import Decoder
from torchcaps.models.image import ReconstructingModel
from torchcaps.models.recipe import Recipe
from torchcaps.models.residual import Conv, NormReLU
from torchcaps.models.routings import RoutingName, make_routing
from torchcaps.nn import DenseCaps
from torchcaps.ops.conv import conv2d
from torchcaps.ops.sizes import check_positive

_NARROW = {
    "stem_channels": 32,
    "types": (16, 12, 12, 8),
    "dims": (4, 8, 8, 8),
    "class_dim": 16,
    "normalise": True,
    "decoder": False,
}
_Shape = tuple[int, int]


class _Unit(nn.Module):
    """A convolution over all types' channels, squashed capsule by capsule. It does not route."""

    def __init__(self, before: int, after: _Shape, stride: int, normalise: bool) -> None:
        super().__init__()
        self.shape, self.conv = after, Conv(before, math.prod(after), 3, stride)
        self.norm = nn.BatchNorm2d(math.prod(after)) if normalise else nn.Identity()
        if self.conv.weight.is_meta:
            return
        if isinstance(self.norm, nn.BatchNorm2d):
            nn.init.constant_(self.norm.weight, after[1] ** -0.5)
        else:  # A squash squares short lengths, so with He's weights they die within three cells.
            self.conv.weight.detach().mul_(2)

    def forward(self, x: Tensor) -> Tensor:
        total = self.norm(self.conv(x)).movedim(1, -1).unflatten(-1, self.shape)
        return squash(total).flatten(-2).movedim(-1, 1)


class _Routed(nn.Module):
    """The paper's 3-D convolution: each child type's softmax spans parents and positions."""

    def __init__(self, shape: _Shape, iterations: int) -> None:
        super().__init__()
        self.shape, self.iterations = shape, iterations
        self.conv = Conv(shape[1], math.prod(shape), 3)
        self.bias = nn.Parameter(torch.full(shape, 0.1))

    def forward(self, x: Tensor) -> Tensor:
        (types, dim), space = self.shape, x.shape[2:]
        maps = self.conv(x.unflatten(1, self.shape).flatten(0, 1)).movedim(1, -1)
        votes = maps.reshape(x.shape[0], types, math.prod(space) * types, dim)
        logits, bias = torch.zeros_like(votes[..., 0]), self.bias.repeat(math.prod(space), 1)
        for iteration in range(self.iterations):
            parents = squash((logits.softmax(-1)[..., None] * votes).sum(1) + bias)
            if iteration + 1 < self.iterations:
                logits = logits + (votes * parents[:, None]).sum(-1)
        return parents.reshape(x.shape[0], *space, types * dim).movedim(-1, 1)


class _Cell(nn.Module):
    """A unit that halves the map, and then the sum of two more and of a lone one."""

    def __init__(self, before: int, shape: _Shape, normalise: bool, iterations: int | None) -> None:
        super().__init__()
        self.halving = _Unit(before, shape, 2, normalise)
        units = [
            _Unit(math.prod(shape), shape, 1, normalise) for _ in range(2 if iterations else 3)
        ]
        self.pair = nn.Sequential(*units[:2])
        self.lone = _Routed(shape, iterations) if iterations else units[2]

    def forward(self, x: Tensor) -> Tensor:
        x = self.halving(x)
        return self.pair(x) + self.lone(x)


class _ClassFreeDecoder(Decoder):
    """It gets the chosen capsule's pose alone, and is not told the class."""

    def __init__(self, classes: int, dim: int, image_shape: Sequence[int]) -> None:
        super().__init__(classes, dim, image_shape, by_class=False)
        widths = (16, 64, 32, 16, 8)[: 4 if max(image_shape[1:]) < 64 else 5]
        self.seed_shape = (16, *(-(-side // 2 ** (len(widths) - 2)) for side in image_shape[1:]))
        self.dense = nn.Linear(dim, math.prod(self.seed_shape))
        pairs, layers = list(pairwise([*widths, image_shape[0]])), list[nn.Module]()
        for number, (before, after) in enumerate(pairs):
            stride = 2 if 0 < number < len(pairs) - 1 else 1
            layers.append(nn.ConvTranspose2d(before, after, 3, stride, 1, stride - 1))
        self.layers = nn.Sequential(nn.ReLU(), nn.BatchNorm2d(16), *layers, nn.ReLU())

    def _draw(self, masked: Tensor) -> Tensor:
        drawn = self.layers(self.dense(masked).unflatten(1, self.seed_shape))
        return drawn[..., : self.image_shape[1], : self.image_shape[2]]


class DeepCaps(ReconstructingModel):
    """A convolution and four cells of capsules, of which the last two vote for the classes.

    Args:
        stem_channels: Channels of the first convolution.
        types: Capsules at each position of the four cells.
        dims: Components of a capsule in each stage. The last two must be equal.
        normalise: Batch normalisation before each unit's squash, which the paper lacks.
        routing: The algorithm to the classes. `uniform` also stops the last cell's routing.
        reconstruction_weight: The weight of the mean squared pixel error in the loss.
        late_margins: m+, m- and lambda in the second half of training.
    """

    smaller_setting = ("class_dim", 16)
    recipes: ClassVar[Mapping[str, Recipe]] = {
        "default": replace(trunk_recipes.NARROW, epochs=6, arguments=_NARROW),
        "small": replace(trunk_recipes.SMALL, arguments=_NARROW),
        "best": replace(trunk_recipes.BEST, arguments=_NARROW),
        "paper": Recipe(
            lr=1e-3,
            batch_size=256,
            schedule="exponential",
            decay_rate=0.5,
            decay_steps=2000,
            epochs=200,
            augment="shift=3,scale=0.1,flip",
        ),
    }

    def __init__(
        self,
        *,
        num_classes: int = 10,
        input_shape: Sequence[int] = (1, 28, 28),
        stem_channels: int = 128,
        types: Sequence[int] = (32, 32, 32, 32),
        dims: Sequence[int] = (4, 8, 8, 8),
        class_dim: int = 32,
        normalise: bool = False,
        routing: RoutingName = "dynamic",
        iterations: int = 3,
        decoder: bool = True,
        reconstruction_weight: float = 0.4,
        late_margins: Sequence[float] = (0.95, 0.05, 0.8),
        **margins: float,
    ) -> None:
        super().__init__(input_shape, **margins)
        check_positive(num_classes=num_classes, stem_channels=stem_channels, class_dim=class_dim)
        check_positive(iterations=iterations)
        if len(late_margins) != 3:
            raise TorchcapsError(f"late_margins must be 3 numbers; got {list(late_margins)}")
        self.late_margins = Margins(*late_margins)
        if len(types) != 4 or len(dims) != 4 or min(*types, *dims) < 1 or dims[2] != dims[3]:
            raise TorchcapsError(
                "types and dims must be 4 positive numbers, and the last two dims equal; got "
                f"{list(types)} and {list(dims)}"
            )
        self.conv = nn.Conv2d(input_shape[0], stem_channels, 3, padding=1)
        self.norm = NormReLU(stem_channels)
        shapes = list(zip(types, dims, strict=True))
        widths = [stem_channels, *map(math.prod, shapes)]
        rounds = (None, None, None, 1 if routing == "uniform" else iterations)
        self.cells = nn.ModuleList(
            _Cell(before, shape, normalise, count)
            for before, shape, count in zip(widths, shapes, rounds, strict=False)
        )
        places = [math.prod(-(-side >> level) for side in input_shape[1:]) for level in range(5)]
        self.classes = DenseCaps(
            places[3] * types[2] + places[4] * types[3],
            dims[3],
            num_classes,
            class_dim,
            routing=make_routing(routing, iterations).for_classes(),
            bias=True,
            initial_length=class_length(num_classes) / 2,  # A cell's sum is longer than 1/2.
        )
        self.reconstruction_weight = reconstruction_weight
        self.decoder = _ClassFreeDecoder(num_classes, class_dim, input_shape) if decoder else None
        self._floats = 12 * sum(map(math.prod, zip(places, widths, strict=True)))

    def forward(self, inputs: Tensor, target: Tensor | None = None) -> Output:
        return self._output(self.classes(self._children(inputs)), target)

    def _children(self, inputs: Tensor) -> Tensor:
        images = self._checked(inputs).contiguous(memory_format=torch.channels_last)
        x = self.norm(conv2d(images, self.conv.weight, padding=(1, 1)), shift=self.conv.bias)
        maps = [x := cell(x) for cell in self.cells]
        flat = torch.cat([one.movedim(1, -1).flatten(1) for one in maps[2:]], 1)
        return flat.unflatten(1, (-1, self.classes.in_dim))

    def _batch_loss(self, out: Output, batch: Batch) -> Tensor:
        """The second half of training has the paper's harder margins."""
        first = self.loss_margins(out.scores, batch.target, batch.class_weight)
        second = self.late_margins(out.scores, batch.target, batch.class_weight)
        loss = first + (second - first) * (batch.progress >= 0.5)
        if out.reconstruction is None:
            return loss
        error = (out.reconstruction - batch.inputs).square().mean()
        return loss + self.reconstruction_weight * error

    def trace(self, inputs: Tensor) -> Trace:
        """The couplings of `classes`, whose children are the third cell's and then the fourth's."""
        return Trace({"classes": self.classes.couplings(self._children(inputs))})

    def working_bytes(self, batch_size: int) -> int:
        return 4 * batch_size * self._floats
