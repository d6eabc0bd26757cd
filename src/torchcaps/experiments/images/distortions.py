"""Test sets made from digits (count, channels, height, width) in bytes, each fixed by its seed."""

import math

import torch
from torch import Tensor
from torch.nn.functional import affine_grid, grid_sample, pad

from torchcaps.kinds.image.augment import ImageAugmentation

_ROTATION, _SHEAR, _SCALE = math.radians(20), 0.2, 0.2
_ROOM = 8  # Around the frame, so that no warp pushes ink off the canvas.
_CHUNK = 1000


def seeded(seed: int) -> torch.Generator:
    return torch.Generator().manual_seed(seed)


def framed(digits: Tensor, side: int) -> Tensor:
    """Each digit in the centre of a larger black square."""
    return pad(digits, [(side - digits.shape[-1]) // 2] * 4)


def shifted(digits: Tensor, side: int, generator: torch.Generator) -> Tensor:
    """Each digit anywhere in a larger black square."""
    return ImageAugmentation(shift=(side - digits.shape[-1]) // 2)(framed(digits, side), generator)


def warped(digits: Tensor, side: int, generator: torch.Generator) -> Tensor:
    """affNIST's recipe: turn, shear, scale each axis, and move to where all ink is in the frame."""
    return torch.cat([_warped(chunk, side, generator) for chunk in digits.split(_CHUNK)])


def _warped(digits: Tensor, side: int, generator: torch.Generator) -> Tensor:
    canvas, count = framed(digits, side + 2 * _ROOM).float(), len(digits)
    turn, slant, wide, tall = torch.rand(4, count, generator=generator) * 2 - 1
    cos, sin = (turn * _ROTATION).cos(), (turn * _ROTATION).sin()
    one, zero = torch.ones(count), torch.zeros(count)
    scale, shear, rotation = (
        torch.stack(entries, 1).view(count, 2, 2)
        for entries in (
            (1 + wide * _SCALE, zero, zero, 1 + tall * _SCALE),
            (one, slant * _SHEAR, zero, one),
            (cos, -sin, sin, cos),
        )
    )
    # A grid maps each output pixel to its source, hence the inverse.
    backwards = pad(torch.linalg.inv(scale @ shear @ rotation), (0, 1))
    grid = affine_grid(backwards, list(canvas.shape), align_corners=False)
    images = grid_sample(canvas, grid, align_corners=False).round().to(torch.uint8)
    images = pad(images, [side // 2] * 4)
    ink = images.amax(1)
    top, left = (_window(ink.amax(axis) > 0, side, generator) for axis in (2, 1))
    return images.unfold(2, side, 1).unfold(3, side, 1)[torch.arange(count), :, top, left]


def _window(inked: Tensor, side: int, generator: torch.Generator) -> Tensor:
    """Where along one axis a window starts: any of the places that hold the most inked lines."""
    held = inked.unfold(1, side, 1).sum(2)
    return (held + torch.rand(held.shape, generator=generator) / 2).argmax(1)


def shuffled(digits: Tensor, generator: torch.Generator, margin: int = 2) -> Tensor:
    """What lies within the margin, cut into four squares of which none keeps its place."""
    count, channels, side, _ = digits.shape
    inner, half = slice(margin, side - margin), side // 2 - margin
    pieces = digits[..., inner, inner].reshape(count, channels, 2, half, 2, half)
    pieces = pieces.permute(0, 2, 4, 1, 3, 5).flatten(1, 2)  # (count, 4, channels, half, half)
    cycle = torch.rand(count, 4, generator=generator).argsort(1)
    rows, moved = torch.arange(count)[:, None], torch.empty_like(pieces)
    moved[rows, cycle] = pieces[rows, cycle.roll(1, 1)]
    result = digits.clone()
    joined = moved.unflatten(1, (2, 2)).permute(0, 3, 1, 4, 2, 5)
    result[..., inner, inner] = joined.reshape(count, channels, 2 * half, 2 * half)
    return result
