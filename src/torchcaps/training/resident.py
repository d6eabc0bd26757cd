"""Getting examples to the device without waiting for it."""

import numpy as np
import torch
from torch import Tensor

from torchcaps.kinds import Store

_SHARE_OF_FREE_MEMORY = 0.25
_CHUNK_BYTES = 2**26


def upload(tensor: Tensor, device: torch.device) -> Tensor:
    """A copy from ordinary memory would wait until the GPU has finished its queue."""
    if device.type == "cuda" and tensor.is_cpu:
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


class ResidentStore(Store):
    """Inputs of one shape, all on a device."""

    def __init__(self, inputs: Tensor) -> None:
        self._inputs = inputs

    def __len__(self) -> int:
        return len(self._inputs)

    def batch(self, indices: np.ndarray) -> Tensor:
        return self._inputs[upload(torch.from_numpy(indices), self._inputs.device)]


def on_device(store: Store, device: torch.device) -> Store:
    """`store` in a GPU's memory, if its inputs have one shape and leave most of that free."""
    everything = np.arange(len(store))
    if device.type != "cuda" or store.draws_parts or not store.has_one_shape():
        return store
    one = store.batch(everything[:1])
    if len(store) * one.nbytes > _SHARE_OF_FREE_MEMORY * torch.cuda.mem_get_info(device)[0]:
        return store
    inputs = torch.empty(len(store), *one.shape[1:], dtype=one.dtype, device=device)
    chunk = max(1, _CHUNK_BYTES // one.nbytes)
    for start in range(0, len(store), chunk):
        inputs[start : start + chunk] = store.batch(everything[start : start + chunk])
    return ResidentStore(inputs)
