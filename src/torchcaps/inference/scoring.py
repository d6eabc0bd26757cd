"""Running a model over stored inputs, without training it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Literal

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from torchcaps.errors import TorchcapsError
from torchcaps.kinds.store import Run, Store
from torchcaps.models import Model
from torchcaps.ops.backend import use_backend

BATCH_SIZE = 256
# Up to here the plain operations are done before the kernels would have loaded.
FEW_INPUTS = 32
_BATCH_BYTES = 2**30
Wanted = Literal["scores", "capsules"] | Callable[[Model, Tensor], Tensor]
"""One of a model's outputs, or a function that calls the model on a batch."""


def apply_model(
    model: Model,
    store: Store,
    indices: np.ndarray,
    output: Wanted = "scores",
    *,
    progress: bool = False,
    often: bool = False,
) -> Tensor:
    """One of the model's outputs for every one of `indices`, in their order, on the CPU.

    With `progress`, a terminal shows a bar once the work takes a second. `often` says that more
    such calls are likely, so that even a few examples are worth a plan's kernels.
    """
    batch_size = BATCH_SIZE
    while (
        batch_size > 1 and model.working_bytes(batch_size) - model.working_bytes(1) > _BATCH_BYTES
    ):
        batch_size //= 2
    few = len(indices) <= FEW_INPUTS and not store.costly and not (often and model.planned)
    order, results, hidden = [], [], None if progress else True
    bar = tqdm(total=len(indices), unit="ex", leave=False, disable=hidden, delay=1)
    with evaluating(model, output, few=few) as run, bar:
        for positions, result in store.outputs(run, indices, batch_size):
            order.append(positions)
            results.append(result)
            bar.update(len(positions))
    return torch.cat(results).cpu()[np.argsort(np.concatenate(order))]


@contextmanager
def evaluating(model: Model, output: str | Wanted, *, few: bool) -> Iterator[Run]:
    """A function from a batch to one of the model's outputs. With `few`, it loads no kernels."""
    device, was_training = next(model.parameters()).device, model.training

    def run(batch: Tensor) -> Tensor:
        if callable(output):
            return output(model, batch.to(device))
        if (result := getattr(model(batch.to(device)), output)) is None:
            raise TorchcapsError(f"This model has no {output}. Train a capsule model.")
        return result

    if any(module.training for module in model.modules()):  # Setting takes longer than asking.
        model.eval()
    try:
        with torch.no_grad(), use_backend("reference") if few else nullcontext():
            yield run
    finally:
        if was_training:
            model.train()
