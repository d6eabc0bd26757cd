"""Random moves and changes of light for volumes, and for pictures or volumes with their masks."""

import math
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn.functional import affine_grid, grid_sample, pad

from torchcaps.kinds.amounts import parse_amounts
from torchcaps.kinds.image.augment import AMOUNTS
from torchcaps.kinds.preprocessing import uniform


@dataclass(frozen=True)
class ScanAugmentation:
    """The amounts are those of `ImageAugmentation`. A volume turns about each of its axes.

    Attributes:
        masked: Whether the last channel is a mask, which moves along and is never interpolated.
    """

    masked: bool
    shift: int = 0
    rotate: float = 0.0
    scale: float = 0.0
    unwarped: float = 0.0
    flip: bool = False
    vflip: bool = False
    brightness: float = 0.0
    contrast: float = 0.0

    @classmethod
    def parse(cls, description: str, *, masked: bool) -> Self | None:
        known = {name: one for name, one in AMOUNTS.items() if name != "elastic"}
        amounts = parse_amounts(description, known, "masks" if masked else "volumes")
        return cls(masked, **amounts) if any(amounts.values()) else None

    def __call__(self, batch: Tensor, generator: torch.Generator) -> Tensor:
        def draw() -> Tensor:
            return uniform((len(batch), *[1] * (batch.ndim - 1)), generator, batch)

        channels = batch.shape[1] - self.masked
        if self.brightness or self.contrast:
            light, masks = batch.tensor_split([channels], 1)
            mean = light.mean(tuple(range(2, batch.ndim)), keepdim=True)
            light = (light - mean) * (1 + (2 * draw() - 1) * self.contrast)
            light = (light + mean + (2 * draw() - 1) * self.brightness).clamp(0, 1)
            batch = torch.cat([light, masks], 1)
        for axis, wanted in ((-1, self.flip), (-2, self.vflip)):
            if wanted:
                batch = torch.where(draw() < 0.5, batch.flip(axis), batch)
        if self.shift:
            batch = self._shifted(batch, generator)
        if not (self.rotate or self.scale):
            return batch
        grid, (light, masks) = self._grid(batch, generator), batch.tensor_split([channels], 1)
        parts = [grid_sample(light, grid, align_corners=False)]
        if self.masked:
            parts.append(grid_sample(masks, grid, "nearest", align_corners=False))
        return torch.where(draw() < self.unwarped, batch, torch.cat(parts, 1))

    def _shifted(self, batch: Tensor, generator: torch.Generator) -> Tensor:
        space, reach = batch.shape[2:], min(self.shift, *batch.shape[2:])
        starts = uniform((len(space), len(batch)), generator, batch) * (2 * reach + 1)
        windows = pad(batch, [reach] * 2 * len(space))
        for axis, side in enumerate(space, 2):
            windows = windows.unfold(axis, side, 1)
        picks: Any = (torch.arange(len(batch), device=batch.device), slice(None), *starts.long())
        return windows[picks]

    def _grid(self, batch: Tensor, generator: torch.Generator) -> Tensor:
        axes = batch.ndim - 2
        angles = (2 * uniform((len(batch), axes, axes), generator, batch) - 1).triu(1)
        turns = rotation((angles - angles.mT) * math.radians(self.rotate))
        zoom = 1 + (2 * uniform((len(batch), 1, 1), generator, batch) - 1) * self.scale
        # The grid runs from -1 to 1 on every axis, from the last, so a turn must undo their sizes.
        sides = torch.stack([batch.new_full((), side) for side in batch.shape[:1:-1]])
        matrix = pad(turns / zoom * sides / sides[:, None], (0, 1))
        return affine_grid(matrix, list(batch.shape), align_corners=False)


def rotation(skew: Tensor) -> Tensor:
    """The exponential of skew matrices, by Rodrigues's formula. `matrix_exp` waits for a GPU."""
    half_turns = skew.square().sum((1, 2), keepdim=True).div(2).sqrt() / math.pi
    identity = torch.eye(skew.shape[1], device=skew.device)
    return identity + half_turns.sinc() * skew + (half_turns / 2).sinc() ** 2 / 2 * skew @ skew
