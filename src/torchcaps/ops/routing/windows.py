"""Which children belong to which window of a capsule convolution."""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad


class Window(NamedTuple):
    """A sliding window over (batch, *space, types, ...), with one entry per spatial axis."""

    kernel_size: tuple[int, ...]
    stride: tuple[int, ...]
    padding: tuple[int, ...]

    def output_size(self, space: Sequence[int]) -> tuple[int, ...]:
        """The number of windows along each axis."""
        return tuple((n + 2 * p - k) // s + 1 for n, k, s, p in zip(space, *self, strict=True))

    def pad(self, tensor: Tensor) -> Tensor:
        """Surround the spatial axes with zeros, or with False."""
        if not any(self.padding):
            return tensor
        amounts = [0, 0] * (tensor.ndim - 1 - len(self.padding))
        return pad(tensor, amounts + [p for p in reversed(self.padding) for _ in range(2)])

    def padded_mask(self, capsules: Tensor, mask: Tensor | None) -> Tensor | None:
        """The mask for `pad(capsules)`. Padding holds no capsules, so it casts no votes."""
        if mask is None and any(self.padding):
            mask = torch.ones_like(capsules[..., 0], dtype=torch.bool)
        return None if mask is None else self.pad(mask)

    def unfold(self, padded: Tensor) -> Tensor:
        """Copy (batch, *space, types, ...) to (batch * windows, offsets * types, ...)."""
        axes = len(self.kernel_size)
        windows = padded
        for axis, (size, step) in enumerate(zip(self.kernel_size, self.stride, strict=True)):
            windows = windows.unfold(1 + axis, size, step)
        windows = windows.movedim(tuple(range(-axes, 0)), tuple(range(1 + axes, 1 + 2 * axes)))
        return windows.flatten(1 + axes, 1 + 2 * axes).flatten(0, axes)

    def children(self, capsules: Tensor, mask: Tensor | None) -> tuple[Tensor, Tensor | None]:
        """The capsules and mask of every window, as one batch for dense routing."""
        mask = self.padded_mask(capsules, mask)
        return self.unfold(self.pad(capsules)), None if mask is None else self.unfold(mask)

    def thinned(self, padded: Tensor, dilation: Sequence[int]) -> Tensor:
        """Every so many positions of each window, with the windows laid end to end.

        An axis of dilation 1 stays as it is.
        """
        for axis, (size, step, gap) in enumerate(zip(*self[:2], dilation, strict=True), 1):
            if gap > 1:
                taps = padded.unfold(axis, size, step)[..., ::gap]
                padded = taps.movedim(-1, axis + 1).flatten(axis, axis + 1)
        return padded

    def output_mask(self, mask: Tensor) -> Tensor:
        """From (batch, *space), the windows that each example would have without batch padding."""
        # The layer's own padding surrounds the real part of each example, wherever that ends.
        reach = mask
        for axis, amount in enumerate(self.padding):
            if amount:
                sides = [0, 0] * (mask.ndim - 2 - axis) + [2 * amount] * 2
                reach = pad(reach, sides).unfold(1 + axis, 2 * amount + 1, 1).any(-1)
        complete = self.unfold(reach[..., None]).all(-1)
        return complete.reshape(len(mask), *self.output_size(mask.shape[1:]))


@functools.lru_cache(maxsize=256)
def locate(window: Window, shape: tuple[int, ...]) -> tuple[Tensor, Tensor]:
    """Where windows lie in a contiguous, padded (batch, *space, types), in capsules.

    Returns:
        The first capsule of each window, and the distance from it to each offset.
    """
    batch, *space, types = shape
    starts = torch.arange(batch, device="cpu") * (math.prod(space) * types)
    offsets = torch.zeros(1, dtype=torch.int64, device="cpu")
    for axis, (size, step) in enumerate(zip(window.kernel_size, window.stride, strict=True)):
        places = torch.arange(space[axis], device="cpu") * math.prod(space[axis + 1 :]) * types
        starts = (starts[:, None] + places[: space[axis] - size + 1 : step]).flatten()
        offsets = (offsets[:, None] + places[:size]).flatten()
    return starts, offsets


# Dense routing is the case of no spatial axes: one window per example, holding every child.
WHOLE = Window((), (), ())
