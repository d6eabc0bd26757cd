"""Refuses a model that would not fit in memory, before any of it is allocated."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil
import torch

from torchcaps.errors import TorchcapsError
from torchcaps.models.base import Model

# Weights, gradients, Adam's two moments, the best epoch's weights, and four more of these while
# a checkpoint is being written.
_TRAINING_COPIES = 9
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def available_bytes() -> int:
    """Free memory, or a container's limit if that is lower."""
    limits = [psutil.virtual_memory().available]
    for name in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):  # absent, or "max"
            limits.append(int(Path(name).read_text()))
    return min(limits)


def refuse_if_too_large(
    name: str, constructor: type[Model], arguments: Mapping[str, Any], batch_size: int | None
) -> None:
    """Check the weights alone or, given a batch size, all that training needs."""
    try:
        with torch.device("meta"):
            model = constructor(**arguments)
    except (RuntimeError, TypeError, OverflowError) as error:
        if "overflow" not in f"{type(error).__name__} {error}".lower():
            raise
        raise TorchcapsError(
            f"this {name} is too large for any memory. Try {constructor.shrink_hint}."
        ) from error
    count = sum(parameter.numel() for parameter in model.parameters())
    needed = 4 * count
    if batch_size is not None:
        # A frozen encoder is not in the state dict, and is not copied.
        copied = sum(tensor.numel() for tensor in model.state_dict().values())
        needed += 4 * (_TRAINING_COPIES - 1) * copied + model.working_bytes(batch_size)
    if needed > (available := available_bytes()):
        raise TorchcapsError(
            f"this {name} has {count:,} parameters and needs about {needed / 1e9:,.1f} GB of "
            f"memory, but {available / 1e9:,.1f} GB are free. Try {model.shrink_hint}."
        )
