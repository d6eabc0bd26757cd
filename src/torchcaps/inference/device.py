"""From the value of `--device` to a device that works."""

import torch

from torchcaps.errors import TorchcapsError


def choose_device(name: str | torch.device | None) -> torch.device:
    """The named device. None and `auto` mean a CUDA GPU if there is one, otherwise the CPU."""
    if name is None or name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        device = torch.device(name)
        torch.zeros(1, device=device).item()
    except Exception as error:  # Each missing backend raises a type of its own.
        reason = str(error).partition("\n")[0].partition(". ")[0]
        raise TorchcapsError(f"Cannot use --device {name}: {reason}. Try --device cpu.") from error
    return device
