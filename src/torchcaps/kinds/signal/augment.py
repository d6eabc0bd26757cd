"""Random shifts, gains and noise on whole batches of signals."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from torchcaps.kinds.amounts import BELOW_ONE
from torchcaps.kinds.preprocessing import uniform

_FINER = 8
AMOUNTS = {
    "shift": (2, 1e12, "a whole number of samples"),
    "scale": (0.1, BELOW_ONE, "a share from 0 to below 1"),
    "noise": (0.1, 1e12, "a number of standard deviations"),
    "stretch": (0.05, BELOW_ONE, "a share from 0 to below 1"),
    "roll": (True, 1, "0 or 1"),
}


@dataclass(frozen=True)
class SignalAugmentation:
    """Each standardised signal gets its own amounts.

    Attributes:
        shift: Up to so many samples each way. The gap is filled with the mean.
        scale: The share by which the amplitude may grow or shrink.
        noise: The deviation of added Gaussian noise.
        stretch: The share by which it may run faster or slower. After its end, it starts again.
        roll: Start anywhere, and join the end to the start, as suits a window of a steady signal.
    """

    unfold: Callable[[Tensor], Tensor] = field(compare=False)
    fold: Callable[[Tensor], Tensor] = field(compare=False)
    shift: int = 0
    scale: float = 0.0
    noise: float = 0.0
    stretch: float = 0.0
    roll: bool = False

    def __call__(self, images: Tensor, generator: torch.Generator) -> Tensor:
        signals = self.unfold(images)
        batch, _, length = signals.shape
        draw: dict[str, Any] = {"generator": generator, "device": generator.device}
        if self.stretch:  # Linear interpolation would dull the high frequencies.
            finer = torch.fft.irfft(torch.fft.rfft(signals), _FINER * length) * _FINER
            speeds = 1 + self.stretch * (uniform((batch, 1, 1), generator, signals) * 2 - 1)
            times = speeds * _FINER * torch.arange(length, device=signals.device)
            signals = finer.take_along_dim(times.round().long() % (_FINER * length), 2)
        if self.roll:
            starts = torch.randint(length, (batch,), **draw).to(signals.device)
            windows = signals.repeat(1, 1, 2).unfold(2, length, 1)
            signals = windows[torch.arange(batch, device=signals.device), :, starts]
        if self.shift:
            starts = torch.randint(2 * self.shift + 1, (batch,), **draw).to(signals.device)
            windows = pad(signals, (self.shift, self.shift)).unfold(2, length, 1)
            signals = windows[torch.arange(batch, device=signals.device), :, starts]
        if self.scale:
            gain = uniform((batch, 1, 1), generator, signals) * 2 - 1
            signals = signals * (1 + gain * self.scale)
        if self.noise:
            signals = signals + self.noise * torch.randn(signals.shape, **draw).to(signals)
        return self.fold(signals)
