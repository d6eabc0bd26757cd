"""Whether a run's config names a known model, and its weights fit that."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from torchcaps.errors import TorchcapsError
from torchcaps.models import ModelSpec, model_class
from torchcaps.models.arguments import parameters_of
from torchcaps.models.registry import HOW_TO_IMPORT, is_known
from torchcaps.models.user import is_built_in
from torchcaps.runs.config import RunConfig
from torchcaps.runs.errors import damaged, too_new

_FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)


def restore_spec(config: RunConfig, path: Path) -> ModelSpec:
    """The stored arguments, and the defaults of any that a user's model has gained since."""
    if not is_known(config.model):
        raise TorchcapsError(
            f"{path} has the model {config.model!r:.100}, which is not registered. "
            f"{HOW_TO_IMPORT} Otherwise it comes from a later release of torchcaps."
        )
    # That includes `backbone`, with which `create_model` would look outside the run.
    if unknown := config.arguments.keys() - parameters_of(model_class(config.model)).keys():
        if not is_built_in(model_class(config.model)):
            raise TorchcapsError(
                f"{path} has the argument {min(unknown)!r:.100}, which {config.model} no longer "
                "takes. Import the version of the model that was trained."
            )
        raise too_new(path, f"the argument {min(unknown)!r} of {config.model}")
    try:
        return ModelSpec.resolve(config.model, config.arguments)
    except (TorchcapsError, OverflowError) as error:
        raise damaged(path, error) from error


def check_weights(found: Mapping[str, Tensor], wanted: Mapping[str, Tensor], path: Path) -> None:
    """Raise unless `found` can take the place of `wanted`."""

    def layout(tensor: Tensor | None) -> Any:
        if tensor is None:
            return None
        return tensor.shape, float if tensor.dtype in _FLOATS else tensor.dtype

    for name in sorted({*found, *wanted}):
        if layout(found.get(name)) != layout(wanted.get(name)):
            raise damaged(path, f"its weights do not fit the model in its config, first {name}")
        if not found[name].sum(dtype=torch.float32).isfinite():
            raise damaged(path, f"its weights hold NaN or infinity, first {name}")
