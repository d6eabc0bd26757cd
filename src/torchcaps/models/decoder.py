"""Decoders, which regularise class capsules by making them redraw their image."""

import itertools
import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate

from torchcaps.errors import TorchcapsError
from torchcaps.ops.product import linear
from torchcaps.ops.targets import multi_hot

_LEAST_LEVEL = 0.01


class _Linear(nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        return linear(x, self.weight, self.bias)


class Decoder(nn.Module):
    """Blanks all capsules but the chosen classes', so that position tells it the class.

    Without `by_class` it sees only their sum, and so has no weights for each class.
    It draws at one `shrink`-th of each side, and enlarges the drawing.
    """

    def __init__(
        self,
        classes: int,
        dim: int,
        image_shape: Sequence[int],
        by_class: bool = True,
        shrink: int = 1,
    ) -> None:
        super().__init__()
        self.shrink = shrink
        self.by_class, self.inputs = by_class, classes * dim if by_class else dim
        self.capsule_shape, self.image_shape = (classes, dim), tuple(image_shape)

    def forward(self, capsules: Tensor, classes: Tensor | None = None) -> Tensor:
        """Draw `classes`, indices or multi-hot. By default each example's longest capsule."""
        if capsules.shape[1:] != self.capsule_shape:
            raise TorchcapsError(
                f"capsules must be (batch, {', '.join(map(str, self.capsule_shape))}); "
                f"got {tuple(capsules.shape)}"
            )
        lengths = torch.linalg.vector_norm(capsules.detach(), dim=-1)
        chosen = multi_hot(lengths.argmax(1) if classes is None else classes, lengths)
        masked = capsules * chosen[..., None]
        return self._draw(masked.flatten(1) if self.by_class else masked.sum(1))

    def _draw(self, masked: Tensor) -> Tensor:
        raise NotImplementedError

    @torch.no_grad()
    def start_at(self, levels: Tensor) -> None:
        """Make its first drawings about as bright as `levels`, which has one for each channel.

        From mid-grey, dark or bright images drive the sigmoid so far that it never comes back.
        """
        match [*getattr(self, "layers", ())]:
            case [*_, nn.Module(bias=Tensor() as bias), nn.Sigmoid()]:
                bias.view(len(levels), -1).copy_(levels.logit(_LEAST_LEVEL)[:, None])

    def _enlarged(self, drawn: Tensor) -> Tensor:
        if self.shrink > 1:
            drawn = interpolate(drawn, scale_factor=self.shrink, mode="bilinear")
        return drawn[..., : self.image_shape[1], : self.image_shape[2]].contiguous()


class DenseDecoder(Decoder):
    """Sabour, Frosst and Hinton (2017), Fig. 2."""

    def __init__(
        self,
        classes: int,
        dim: int,
        widths: Sequence[int],
        image_shape: Sequence[int],
        by_class: bool = True,
        shrink: int = 1,
    ) -> None:
        super().__init__(classes, dim, image_shape, by_class, shrink)
        self.drawn_shape = (image_shape[0], *(-(-side // shrink) for side in image_shape[1:]))
        sizes = [self.inputs, *widths, math.prod(self.drawn_shape)]
        layers: list[nn.Module] = []
        for before, after in itertools.pairwise(sizes):
            layers += [_Linear(before, after), nn.ReLU()]
        self.layers = nn.Sequential(*layers[:-1], nn.Sigmoid())

    def _draw(self, masked: Tensor) -> Tensor:
        return self._enlarged(self.layers(masked).unflatten(1, self.drawn_shape))


class TransposedDecoder(Decoder):
    """MFF-CapsNet's: a dense layer to a small map, then 3x3 transposed convolutions.

    Args:
        channels: Of the small map, and of the first three convolutions, of strides 1, 2 and 2.
    """

    def __init__(
        self,
        classes: int,
        dim: int,
        channels: Sequence[int],
        image_shape: Sequence[int],
        shrink: int = 1,
        by_class: bool = True,
    ) -> None:
        super().__init__(classes, dim, image_shape, by_class, shrink)
        self.seed_shape = (channels[0], *(-(-side // (4 * shrink)) for side in image_shape[1:]))
        self.dense = nn.Linear(self.inputs, math.prod(self.seed_shape))
        layers: list[nn.Module] = []
        pairs = itertools.pairwise([*channels, image_shape[0]])
        for (before, after), stride in zip(pairs, (1, 2, 2, 1), strict=True):
            layers += [nn.ReLU(), nn.ConvTranspose2d(before, after, 3, stride, 1, stride - 1)]
        self.layers = nn.Sequential(*layers, nn.Sigmoid())

    def _draw(self, masked: Tensor) -> Tensor:
        channels, *space = self.seed_shape
        seed = self.dense(masked).unflatten(1, (*space, channels)).permute(0, 3, 1, 2)
        return self._enlarged(self.layers(seed))
