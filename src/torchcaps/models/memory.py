"""Refuses a model that would not fit in memory or never answer, before any of it is allocated."""

import math
import threading
import warnings
from collections.abc import Mapping
from itertools import chain, count
from typing import Any

import torch
from torch.nn.modules.module import register_module_parameter_registration_hook
from torch.nn.parameter import is_lazy

from torchcaps.errors import TorchcapsError, option
from torchcaps.memory import available_bytes
from torchcaps.models.arguments import check_complete
from torchcaps.models.base import Model
from torchcaps.models.user import is_built_in

# The weights bound a model's size, but not these. Each limit is far beyond any use.
_LARGEST = {"iterations": 100, "stride": 100, "primary_stride": 100}
_LARGEST_FRACTIONAL = 1e9
MAX_INPUT_VALUES = 2**24
MAX_TENSORS = 2000
# Weights, gradients, Adam's two moments, the best epoch's weights, and four more of these while
# a checkpoint is being written.
_TRAINING_COPIES = 9


def refuse_if_too_large(
    name: str, constructor: type[Model], arguments: Mapping[str, Any], batch_size: int | None
) -> None:
    """Check the weights alone or, given a batch size, all that training needs."""
    model = outline(name, constructor, arguments)
    check_room(name, model, arguments, batch_size=batch_size, training=batch_size is not None)


def outline(name: str, constructor: type[Model], arguments: Mapping[str, Any]) -> Model:
    """The model on the meta device, where its tensors have shapes but no memory."""
    check_complete(name, constructor, arguments)
    thread, tensors = threading.get_ident(), count(1)

    def tally(*_: object) -> None:
        if threading.get_ident() == thread and next(tensors) > MAX_TENSORS:
            raise TorchcapsError(
                f"this {name} has too many layers: over {MAX_TENSORS:,} weight tensors."
            )

    try:
        with (
            torch.device("meta"),
            register_module_parameter_registration_hook(tally),
            warnings.catch_warnings(),
        ):  # A constructor may load weights, which an outline has no room for.
            warnings.filterwarnings("ignore", ".*copying from a non-meta parameter")
            return constructor(**arguments)
    except (RuntimeError, TypeError, OverflowError) as error:
        if "overflow" in f"{type(error).__name__} {error}".lower():
            raise TorchcapsError(
                f"this {name} is too large for any memory. {_how_to_shrink(constructor)}"
            ) from error
        if is_built_in(constructor):
            raise
    with torch.random.fork_rng(devices=[]):  # A user's constructor may read its tensors' values.
        return constructor(**arguments)


def count_parameters(model: torch.nn.Module) -> int:
    """The size that is shown wherever one is: frozen and directly solved weights count too."""
    return sum(parameter.numel() for parameter in model.parameters())


def check_room(
    name: str, model: Model, arguments: Mapping[str, Any], *, batch_size: int | None, training: bool
) -> None:
    """Check an `outline`'s weights and, given a batch size, what it takes to run it."""
    if any(map(is_lazy, model.parameters())):
        raise TorchcapsError(f"{name} has lazy layers. Give each layer its sizes in __init__.")
    parameters = count_parameters(model)
    needed = 4 * sum(tensor.numel() for tensor in chain(model.parameters(), model.buffers()))
    if training:  # A frozen encoder is not in the state dict, and is not copied.
        copied = sum(tensor.numel() for tensor in model.state_dict().values())
        needed += 4 * (_TRAINING_COPIES - 1) * copied
    if batch_size is not None:
        needed += model.working_bytes(batch_size)
    if needed > (available := available_bytes()):
        message = (
            f"this {name} has {parameters:,} parameters and needs about {needed / 1e9:,.1f} GB of "
            f"memory, but {available / 1e9:,.1f} GB are free."
        )
        if training or batch_size is None:  # A trained model cannot be made smaller.
            message += f" {_how_to_shrink(type(model))}"
        raise TorchcapsError(message)
    if batch_size is None:
        return
    for key, value in arguments.items():
        largest = _LARGEST_FRACTIONAL if isinstance(value, float) else _LARGEST.get(key)
        if largest and isinstance(value, int | float) and abs(value) > largest:
            raise TorchcapsError(f"{name}'s {key} must be at most {largest:,.0f}; got {value}.")
    if math.prod(arguments.get("input_shape") or ()) > MAX_INPUT_VALUES:
        raise TorchcapsError(
            f"an input of {name} may have at most {MAX_INPUT_VALUES:,} values; its shape is "
            f"{tuple(arguments['input_shape'])}. Train with a smaller {option('image_size')}."
        )


def _how_to_shrink(model: type[Model]) -> str:
    advice = f"Try a smaller {' or '.join(map(option, model.size_options))}"
    if model.smaller_setting:
        advice += f", or {option('set', dict([model.smaller_setting]))}"
    return f"{advice}."
