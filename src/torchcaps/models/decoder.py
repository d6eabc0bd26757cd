"""The decoder that regularises class capsules by making them redraw their image."""

import itertools
import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from torchcaps.errors import TorchcapsError
from torchcaps.ops.targets import multi_hot


class MaskedDecoder(nn.Module):
    """Sabour, Frosst and Hinton (2017), Fig. 2: dense layers on the chosen classes' capsules."""

    def __init__(
        self, classes: int, dim: int, widths: Sequence[int], image_shape: Sequence[int]
    ) -> None:
        super().__init__()
        self.capsule_shape, self.image_shape = (classes, dim), tuple(image_shape)
        layers: list[nn.Module] = []
        for before, after in itertools.pairwise([classes * dim, *widths, math.prod(image_shape)]):
            layers += [nn.Linear(before, after), nn.ReLU()]
        self.layers = nn.Sequential(*layers[:-1], nn.Sigmoid())

    def forward(self, capsules: Tensor, classes: Tensor | None = None) -> Tensor:
        """Draw `classes`, indices or multi-hot. By default each example's longest capsule."""
        if capsules.shape[1:] != self.capsule_shape:
            raise TorchcapsError(
                f"capsules must be (batch, {', '.join(map(str, self.capsule_shape))}); "
                f"got {tuple(capsules.shape)}"
            )
        lengths = torch.linalg.vector_norm(capsules.detach(), dim=-1)
        chosen = multi_hot(lengths.argmax(1) if classes is None else classes, lengths)
        return self.layers((capsules * chosen[..., None]).flatten(1)).unflatten(1, self.image_shape)
