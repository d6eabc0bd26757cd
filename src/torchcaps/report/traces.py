"""Signals as a page holds them: lines with their scales, and sound."""

import io
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.ticker import MaxNLocator

from torchcaps.report.pictures import data_uri

MOST_LANES = 12
SOUND_BYTES = 6000  # of a data URI, for a second
_MOST_POINTS = 800
_WIDTH, _HEIGHT, _MARGIN = 1000, 200, 16  # of a lane
_SOUND_RATE = 16_000


def traces(
    values: np.ndarray, names: Sequence[str], start: float, step: float, length: int
) -> dict[str, Any]:
    """A picture with a lane for each of the first channels, the range of each, and the ticks.

    Args:
        values: Shape (channels, samples).
        start, step: The time of the first sample, and from each to the next.
        length: The samples that the axis has room for. What `values` lacks stays blank.
    """
    lines, places = values[:MOST_LANES].astype(float), np.arange(values.shape[1])
    low, high = lines.min(1, keepdims=True), lines.max(1, keepdims=True)
    if len(places) > (most := _MOST_POINTS // math.isqrt(len(lines))):
        # Each stretch keeps its lowest and its highest value.
        starts = np.linspace(0, len(places), most // 2, endpoint=False).astype(int)
        ends = [extreme.reduceat(lines, starts, 1) for extreme in (np.minimum, np.maximum)]
        places, lines = starts.repeat(2), np.stack(ends, -1).reshape(len(lines), -1)
    depths = np.divide(high - lines, high - low, out=np.full(lines.shape, 0.5), where=high > low)
    down = _HEIGHT * np.arange(len(lines))[:, None] + _MARGIN + (_HEIGHT - 2 * _MARGIN) * depths
    across = _WIDTH * (places + 0.5) / length
    path = "".join(
        "M" + " ".join(f"{x:.0f} {y:.0f}" for x, y in zip(across, line, strict=True))
        for line in down
    )
    svg = (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {_HEIGHT * len(lines)}" '
        'preserveAspectRatio="none"><path fill="none" stroke="#1f2328" stroke-linejoin="round" '
        f'vector-effect="non-scaling-stroke" d="{path}"/></svg>'
    )
    first, last = start - step / 2, start + (length - 0.5) * step
    ticks = np.array(
        MaxNLocator(5, steps=[1, 2, 5, 10], integer=step == 1).tick_values(first, last)
    )
    ticks = ticks[(ticks >= first) & (ticks <= last)]
    return {
        "image": data_uri(svg.encode(), "image/svg+xml"),
        "lanes": [
            (names[n] if names else "", *_apart(low.item(n), high.item(n))) for n in range(len(low))
        ],
        "channels": len(values),
        "ticks": [(f"{(one - first) / (last - first):.2%}", f"{one:z.9g}") for one in ticks],
    }


def sound_uri(samples: np.ndarray, rate: float) -> str:
    """Samples from -1 to 1 as a data URI of MP3, which every browser plays."""
    import soundfile
    from scipy.signal import resample_poly

    heard = resample_poly(samples / max(1, np.abs(samples).max()), _SOUND_RATE, round(rate))
    soundfile.write(content := io.BytesIO(), heard, _SOUND_RATE, format="MP3")
    return data_uri(content.getvalue(), "audio/mpeg")


def _apart(low: float, high: float) -> tuple[str, str]:
    """With as many digits as it takes to show the distance between them."""
    digits = 3 + max(0, int(math.log10(max(-low, high) / (high - low)))) if high > low else 6
    digits = max(digits, min(len(f"{max(-low, high):.0f}"), 7))
    return f"{low:z.{digits}g}", f"{high:z.{digits}g}"
