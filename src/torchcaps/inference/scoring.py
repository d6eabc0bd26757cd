"""Running a model over stored inputs, without training it."""

from contextlib import nullcontext
from typing import Literal

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from torchcaps.errors import TorchcapsError
from torchcaps.kinds import Store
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
    progress: bool = False,
) -> Tensor:
    """One of the model's outputs for every one of `indices`, in their order, on the CPU.

    With `progress`, a terminal shows a bar once the work takes a second.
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
    hidden = None if progress else True
    bar = tqdm(total=len(indices), unit="ex", leave=False, disable=hidden, delay=1)
    try:
        with torch.no_grad(), backend, bar:
            for positions in batches:
                result = getattr(model(store.batch(indices[positions]).to(device)), output)
                if result is None:
                    raise TorchcapsError(f"This model has no {output}. Train a capsule model.")
                results.append(result)
                bar.update(len(positions))
    finally:
        model.train(was_training)
    return torch.cat(results).cpu()[np.argsort(np.concatenate(batches))]
