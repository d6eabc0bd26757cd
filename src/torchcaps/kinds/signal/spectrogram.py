"""Sound as the logarithm of its power in mel bands."""

import functools
import math
from typing import NamedTuple

import numpy as np

_FLOOR = 1e-8


class Sizes(NamedTuple):
    """Samples in a frame and from frame to frame, and the number of bands."""

    frame: int
    hop: int
    bands: int


def sizes(rate: float) -> Sizes:
    """Frames of about 32 ms, every 10 ms."""
    frame = 2 ** max(4, round(math.log2(0.032 * rate)))
    return Sizes(frame, max(frame // 8, round(0.01 * rate)), min(48, frame // 4))


def log_mel(samples: np.ndarray, rate: float) -> np.ndarray:
    """(bands, frames), with Hann's window. A sound that is shorter than a frame is padded."""
    frame, hop, _ = sizes(rate)
    padded = np.pad(samples, (0, max(0, frame - len(samples))))
    frames = np.lib.stride_tricks.sliding_window_view(padded, frame)[::hop]
    power = np.abs(np.fft.rfft(frames * np.hanning(frame))) ** 2 / frame
    return np.log(_filters(rate) @ power.T + _FLOOR)


@functools.lru_cache(8)
def _filters(rate: float) -> np.ndarray:
    """Triangles of height 1, evenly spaced in log(1 + f / 700) from 0 to half the rate."""
    frame, _, bands = sizes(rate)
    mels = np.log1p(np.fft.rfftfreq(frame, 1 / rate) / 700)
    return np.maximum(
        0, 1 - np.abs(mels / mels[-1] * (bands + 1) - np.arange(1, bands + 1)[:, None])
    )
