"""Many volumes, read one at a time into a store."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from torchcaps.data.formats.grids import Volume, placed
from torchcaps.data.formats.volumes import read_volume
from torchcaps.data.stored import StoredArrays
from torchcaps.errors import TorchcapsError


def stored_volumes(raws: Iterable[Any]) -> StoredArrays:
    """From paths or arrays."""
    stored = StoredArrays()
    for number, raw in enumerate(raws):
        append_alike(stored, read_volume(raw), raw if isinstance(raw, str) else f"volume {number}")
    return stored


def append_alike(stored: StoredArrays, values: np.ndarray, name: object) -> None:
    """In the smallest type, unless its channels differ from the first's."""
    if len(stored) and not stored.has_alpha and len(values) != (first := stored.layout(0)[0][0]):
        raise TorchcapsError(
            f"{name} has {len(values)} channels, but the first example has {first}. "
            "All must have the same."
        )
    small = compact(values)
    stored.append(placed(small, values.grid) if isinstance(values, Volume) else small)


def compact(values: np.ndarray) -> np.ndarray:
    """Whole numbers in the smallest type that holds them."""
    if values.dtype.kind not in "ui":
        return values
    ends = (np.min_scalar_type(end) for end in (values.min(), values.max()))
    return values.astype(np.result_type(*ends), copy=False)
