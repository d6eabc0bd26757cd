"""Sound, and long windows of other signals, as the logarithm of their power in bands."""

import functools
import math
from typing import NamedTuple

import numpy as np

_FLOOR = 1e-8
# Shorter windows are mostly of beats or movements, whose shape in time is what tells them apart.
_LEAST_WINDOW = 1024
_FRAMES = (512, 256, 128, 64)
_MOST_BANDS = 1024  # of all channels together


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


def frame_for(window: int, channels: int) -> int:
    """The frame of `log_spectra` for windows of this size, or 0 if they are better left alone.

    >>> frame_for(2048, 1), frame_for(1024, 1), frame_for(2048, 12), frame_for(500, 1)
    (512, 256, 128, 0)
    """
    most = min(window // 4, 2 * _MOST_BANDS // channels) if window >= _LEAST_WINDOW else 0
    return next((frame for frame in _FRAMES if frame <= most), 0)


def log_spectra(signal: np.ndarray, frame: int) -> np.ndarray:
    """From (channels, length) to frame / 2 rows for each channel, every quarter of a frame.

    A channel's first row is the frame's mean, which keeps its sign.
    """
    padded = np.pad(signal, ((0, 0), (0, max(0, frame - signal.shape[1]))), "edge")
    frames = np.lib.stride_tricks.sliding_window_view(padded, frame, 1)[:, :: frame // 4]
    means = frames.mean(2, keepdims=True)
    power = np.abs(np.fft.rfft((frames - means) * np.hanning(frame))[..., 1:-1]) ** 2
    floor = _FLOOR * power.mean(2, keepdims=True) + 1e-30  # Signals come in any unit.
    return np.concatenate(np.concatenate([means, np.log(power + floor)], 2).swapaxes(1, 2))


@functools.lru_cache(8)
def _filters(rate: float) -> np.ndarray:
    """Triangles of height 1, evenly spaced in log(1 + f / 700) from 0 to half the rate."""
    frame, _, bands = sizes(rate)
    mels = np.log1p(np.fft.rfftfreq(frame, 1 / rate) / 700)
    return np.maximum(
        0, 1 - np.abs(mels / mels[-1] * (bands + 1) - np.arange(1, bands + 1)[:, None])
    )
