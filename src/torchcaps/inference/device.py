"""From the values of `--device` and `--precision` to a device and a type that work."""

import torch

from torchcaps.errors import TorchcapsError, logger, option, warn
from torchcaps.ops.gpu.trial import unsupported

# Before this release of torch, MPS gets the gradients of channels-last batch normalisation wrong.
_SOUND_MPS = "2.14"


def choose_device(name: str | torch.device | None) -> torch.device:
    """The named device. None and `auto` mean the best that works: CUDA, Apple's MPS, or the CPU."""
    if name is not None and name != "auto":
        if reason := _failure(name):
            raise TorchcapsError(
                f"Cannot use {option('device', name)}: {reason}. Try {option('device', 'cpu')}."
            )
        return torch.device(name)
    if torch.cuda.is_available():
        if not (reason := _failure("cuda")):
            return torch.device("cuda")
        warn(f"This torch cannot run on the GPU ({reason}), so the CPU does the work.")
    sound = torch.mps.is_available() and torch.__version__ >= _SOUND_MPS
    return torch.device("mps" if sound and not _failure("mps") else "cpu")


def _failure(name: str | torch.device) -> str | None:
    """Why a kernel does not run there. A card that torch was not built for still takes memory."""
    try:
        (torch.ones(1, device=name) + 1).item()
    except Exception as error:  # Each missing backend raises a type of its own.
        return str(error).partition("\n")[0].partition(". ")[0] or type(error).__name__
    return None


def mention_limits(device: torch.device) -> None:
    """Say what training on this device would otherwise lack in silence."""
    if device.type == "cuda" and (reason := unsupported(device)):
        logger.info(f"Routing runs in plain PyTorch, which is slower: {reason}.")
    if device.type == "mps" and torch.__version__ < _SOUND_MPS:
        warn(
            f"On MPS, torch before {_SOUND_MPS} computes wrong gradients for some of our models. "
            f"Upgrade torch, or give {option('device', 'cpu')}."
        )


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
