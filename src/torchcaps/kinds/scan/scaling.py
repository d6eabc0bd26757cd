"""Intensities from 0 to 1, whatever a scanner's units were."""

import numpy as np
import torch
from torch import Tensor

PERCENTILES = (0.5, 99.5)
_SAMPLE = 2**18


def scaled(values: np.ndarray, *, jointly: bool = False) -> Tensor:
    """Each channel of (channels, *space) between its percentiles, or all between theirs."""
    result = torch.from_numpy(values.astype(np.float32, order="C"))
    for part in [result] if jointly else result:
        flat = part.numpy().ravel()
        low, high = np.percentile(flat[:: flat.size // _SAMPLE | 1], PERCENTILES).tolist()
        if high <= low:  # Nearly all is background.
            low, high = float(flat.min()), float(flat.max())
        part.sub_(low).div_(high - low or 1).clamp_(0, 1)
    return result
