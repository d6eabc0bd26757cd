"""Registers fused kernels as PyTorch operators, so that autograd and torch.compile see them."""

from collections.abc import Callable
from typing import Any

import torch

_LIBRARY = torch.library.Library("torchcaps", "FRAGMENT")


def define(
    schema: str,
    cpu: Callable[..., Any],
    fake: Callable[..., Any],
    cuda: Callable[..., Any] | None = None,
) -> Any:
    """Register `torch.ops.torchcaps.<name>` and return it.

    `torch.library.custom_op` would do the same, but its first call imports the compiler,
    which takes over a second.
    """
    name = _LIBRARY.define(schema)

    def without_autocast(*arguments: Any) -> Any:
        # Kernels read the results of torch's matrix products as float32.
        with torch.autocast("cpu", enabled=False):
            return cpu(*arguments)

    _LIBRARY.impl(name, without_autocast, "CPU")
    if cuda is not None:
        _LIBRARY.impl(name, cuda, "CUDA")
    torch.library.register_fake(f"torchcaps::{name}", fake, lib=_LIBRARY)
    return getattr(torch.ops.torchcaps, name).default
