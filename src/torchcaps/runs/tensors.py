"""Safetensors files that carry notes, a checksum, and the identity of their run."""

import json
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from torchcaps.errors import TorchcapsError
from torchcaps.runs.config import RunConfig
from torchcaps.runs.errors import damaged
from torchcaps.runs.files import check_readable
from torchcaps.runs.schema import parse

# One key, because safetensors writes several in random order and equal runs should be equal files.
_KEY = "torchcaps"


def write_tensors(
    path: Path, tensors: Mapping[str, Tensor], config: RunConfig, notes: Mapping[str, Any]
) -> None:
    plain = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    header = {"run": config.checksum, "crc32": _crc32(plain, notes), "notes": notes}
    path.touch()
    mode = path.stat().st_mode  # Safetensors makes its files private, whatever the umask.
    try:
        save_file(plain, path, metadata={_KEY: json.dumps(header)})
    except SafetensorError as error:
        raise OSError(str(error)) from error
    path.chmod(mode)


def read_tensors(path: Path, config: RunConfig) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """The tensors and the notes, once they prove whole and to belong to `config`."""
    check_readable(path)
    try:
        with safe_open(path, framework="pt") as file:
            header = parse((file.metadata() or {})[_KEY])
            # Copies, since a mapped file could not be replaced on Windows.
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
        run, crc32, notes = header["run"], header["crc32"], dict(header["notes"])
        whole = crc32 == _crc32(tensors, notes)
    except OSError as error:
        raise TorchcapsError(f"Cannot read {path}: {error.strerror or error}.") from error
    except KeyError as error:
        raise damaged(path, "torchcaps did not write it") from error
    except (SafetensorError, ValueError, TypeError, RuntimeError) as error:
        raise damaged(path, error) from error
    if run != config.checksum:
        raise damaged(path, "it belongs to another run")
    if not whole:
        raise damaged(path, "its content does not match its checksum")
    return tensors, notes


def is_ours(path: Path) -> bool:
    """Whether `write_tensors` wrote this file."""
    try:
        check_readable(path)
        with safe_open(path, framework="pt") as file:
            return _KEY in (file.metadata() or {})
    except (OSError, SafetensorError, TorchcapsError):
        return False


def _crc32(tensors: Mapping[str, Tensor], notes: Mapping[str, Any]) -> int:
    crc = zlib.crc32(json.dumps(notes).encode())
    for name in sorted(tensors):
        if tensors[name].numel():
            crc = zlib.crc32(tensors[name].reshape(-1).view(torch.uint8).numpy().data, crc)
    return crc
