"""MultiMNIST: two digits of different classes, each shifted on its own, added and clipped."""

from typing import NamedTuple

import torch
from torch import Tensor

from torchcaps.experiments.images.distortions import shifted
from torchcaps.kinds.image.augment import ImageAugmentation, uniform
from torchcaps.models import Model
from torchcaps.models.image import ReconstructingModel
from torchcaps.training.objective import Objective

SIDE = 36
_SHIFT = ImageAugmentation(shift=4)


class Pairs(NamedTuple):
    """`sources` is (pairs, 2, channels, side, side) in bytes, and `classes` is (pairs, 2)."""

    sources: Tensor
    classes: Tensor

    def images(self) -> Tensor:
        first, second = self.sources.unbind(1)
        return first + torch.minimum(second, 255 - first)  # Bytes would wrap around.


def fixed_pairs(digits: Tensor, classes: Tensor, each: int, generator: torch.Generator) -> Pairs:
    """`each` pairs for every digit, with partners drawn evenly from the other classes' digits."""
    first = torch.arange(len(digits)).repeat(each)
    second = first.clone()
    while (alike := classes[first] == classes[second]).any():
        second[alike] = torch.randint(len(digits), (int(alike.sum()),), generator=generator)
    both = torch.stack([first, second], 1)
    sources = shifted(digits[both.flatten()], SIDE, generator)
    return Pairs(sources.unflatten(0, (-1, 2)), classes[both])


class Overlapping(Objective):
    """Makes new pairs from each batch of centred digits with one-hot targets."""

    def examples(
        self, inputs: Tensor, target: Tensor, generator: torch.Generator
    ) -> tuple[Tensor, ...]:
        """Both source digits of each pair, and both one-hot targets."""
        differs = ~(target[:, None] & target).any(2)  # (batch, batch)
        lots = uniform(differs.shape, generator, differs)
        partner = (lots + differs).argmax(1)
        # An epoch's last few digits may all be of one class. They stay single.
        found = differs.any(1, keepdim=True)
        second = _SHIFT(inputs[partner], generator) * found[..., None, None]
        return _SHIFT(inputs, generator), second, target, target[partner] & found

    def loss(self, model: Model, examples: tuple[Tensor, ...], progress: float) -> Tensor:
        first, second, first_class, second_class = examples
        images = (first + second).clamp(max=1)
        out = model(images)
        loss = model.loss(out, images, first_class | second_class, progress)
        if not isinstance(model, ReconstructingModel) or model.decoder is None:
            return loss
        drawn = model.decode(out.capsules.repeat(2, 1, 1), torch.cat([first_class, second_class]))
        error = (drawn - torch.cat([first, second])).square().sum() / len(images)
        return loss + model.reconstruction_weight * error
