"""Running a model over stored inputs, without training it."""

from collections.abc import Callable
from contextlib import nullcontext
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from torchcaps.data import Store
from torchcaps.errors import TorchcapsError
from torchcaps.models import Model
from torchcaps.ops.backend import use_backend

BATCH_SIZE = 256
# Up to here the plain operations are done before the kernels would have loaded.
FEW_INPUTS = 32
_BATCH_BYTES = 2**30


def apply_model(
    model: Model,
    store: Store,
    indices: np.ndarray,
    output: Literal["scores", "capsules"] = "scores",
    *,
    on_batch: Callable[[int], object] | None = None,
) -> Tensor:
    """One of the model's outputs for every one of `indices`, in their order, on the CPU.

    `on_batch` is told the size of each batch that is done.
    """
    device = next(model.parameters()).device
    batch_size = BATCH_SIZE
    while (
        batch_size > 1 and model.working_bytes(batch_size) - model.working_bytes(1) > _BATCH_BYTES
    ):
        batch_size //= 2
    batches = store.arrange(indices, batch_size)
    results = []
    was_training = model.training
    model.eval()
    backend = use_backend("reference") if len(indices) <= FEW_INPUTS else nullcontext()
    try:
        with torch.no_grad(), backend:
            for positions in batches:
                result = getattr(model(store.batch(indices[positions]).to(device)), output)
                if result is None:
                    raise TorchcapsError(f"This model has no {output}. Train a capsule model.")
                results.append(result)
                if on_batch:
                    on_batch(len(positions))
    finally:
        model.train(was_training)
    return torch.cat(results).cpu()[np.argsort(np.concatenate(batches))]
