"""From the values of `--device` and `--precision` to a device and a type that work."""

import torch

from torchcaps.errors import TorchcapsError, option


def choose_device(name: str | torch.device | None) -> torch.device:
    """The named device. None and `auto` mean the best there is: CUDA, Apple's MPS, or the CPU."""
    if name is None or name == "auto":
        found = {"cuda": torch.cuda.is_available(), "mps": torch.mps.is_available(), "cpu": True}
        return torch.device(next(kind for kind in found if found[kind]))
    try:
        device = torch.device(name)
        torch.zeros(1, device=device).item()
    except Exception as error:  # Each missing backend raises a type of its own.
        reason = str(error).partition("\n")[0].partition(". ")[0]
        raise TorchcapsError(
            f"Cannot use {option('device', name)}: {reason}. Try {option('device', 'cpu')}."
        ) from error
    return device


def choose_precision(name: str | None, device: torch.device) -> torch.dtype:
    """The type of training's matrix products. None and `auto`: bfloat16 on GPUs built for it."""
    if name is None or name == "auto":
        native = device.type == "cuda" and torch.cuda.get_device_capability(device) >= (8, 0)
        return torch.bfloat16 if native else torch.float32
    if name not in ("float32", "bfloat16"):
        raise TorchcapsError(
            f"{option('precision')} must be auto, float32 or bfloat16; got {name!r}."
        )
    return torch.float32 if name == "float32" else torch.bfloat16
