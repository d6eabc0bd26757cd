"""From a run's config and files to its preprocessing and its model, once they prove to agree."""

from collections.abc import Mapping
from dataclasses import is_dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from torchcaps.errors import TorchcapsError
from torchcaps.kinds import Kind, Preprocessing
from torchcaps.models import ModelSpec, model_class
from torchcaps.models.arguments import parameters_of
from torchcaps.models.memory import check_room, outline
from torchcaps.models.registry import HOW_TO_IMPORT, is_known
from torchcaps.models.user import is_built_in
from torchcaps.runs.config import RunConfig
from torchcaps.runs.errors import damaged, too_new
from torchcaps.runs.schema import check_fields
from torchcaps.validation import as_json

_FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)


def restore_preprocessing(
    kind: Kind, settings: Mapping[str, Any], files: Mapping[str, bytes], path: Path
) -> Preprocessing:
    """The preprocessing that `settings`, read from `path`, describe."""
    if is_dataclass(schema := kind.preprocessing.schema()):
        check_fields(settings, schema, path)
    try:
        return kind.preprocessing.restore(settings, files)
    except TorchcapsError:
        raise
    except (KeyError, ValueError) as error:
        raise damaged(path, f"preprocessing: {error}") from error


def restore_spec(config: RunConfig, path: Path) -> ModelSpec:
    """The stored arguments, and the defaults of those that the model has gained since."""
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


def check_model(
    config: RunConfig,
    kind: Kind,
    spec: ModelSpec,
    preprocessing: Preprocessing,
    path: Path,
    weights: Mapping[str, Tensor] | None,
    encoder: Mapping[str, Tensor] | None,
) -> None:
    """Raise unless the model fits its labels, its inputs, the weights given, and the memory.

    Nothing is allocated, so a model that passes takes no more room than its files do.
    """
    arguments, constructor = spec.arguments, spec.model_class
    expected = {"num_classes": len(config.labels), "input_shape": None}
    expected |= preprocessing.model_arguments()
    for key, value in expected.items():
        if key in arguments and as_json(arguments[key]) != as_json(value):
            raise damaged(path, f"the model's {key} does not fit its labels or preprocessing")
    try:
        sketch = outline(config.model, constructor, arguments)
    except Exception as error:  # Torch refuses absurd sizes with errors of many types.
        raise damaged(path, error) from error
    network: Any = sketch.encoder if constructor.takes_backbone else sketch
    if not kind.is_read_by(network):
        raise damaged(path, f"its model does not read {config.kind} input")
    if weights is not None:
        check_weights(weights, sketch.state_dict(), path.parent)
    if encoder is not None:
        check_weights(encoder, network.state_dict(), path.parent)
    try:
        check_room(config.model, sketch, arguments, batch_size=1, training=False)
    except TorchcapsError as error:
        raise TorchcapsError(f"Cannot load {path.parent}: {error}") from error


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
