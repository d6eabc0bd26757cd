"""Models by name."""

from collections.abc import Callable, Mapping
from typing import Any, Literal, TypeVar, get_args, get_origin

import torch
from safetensors.torch import load

from torchcaps.errors import TorchcapsError, option
from torchcaps.models.arguments import bind, check_complete, parameters_of
from torchcaps.models.base import Model
from torchcaps.models.capsnet import CapsNet
from torchcaps.models.capsule_head import CapsuleHeadModel
from torchcaps.models.cnn import CNN
from torchcaps.models.deepcaps import DeepCaps
from torchcaps.models.efficient_capsnet import EfficientCapsNet
from torchcaps.models.feature_capsnet import FeatureCapsNet
from torchcaps.models.linear_head import LinearHead
from torchcaps.models.lstm import LSTM, BiLSTM
from torchcaps.models.matrix_capsnet import MatrixCapsNet
from torchcaps.models.memory import refuse_if_too_large
from torchcaps.models.mff_variants import MFFVariant
from torchcaps.models.ngram_capsnet import NgramCapsNet
from torchcaps.models.pretrained import fetch_backbone
from torchcaps.models.segcaps import SegCaps
from torchcaps.models.text_capsules import CapsuleA, CapsuleB
from torchcaps.models.text_cnn import TextCNN
from torchcaps.models.ucaps import UCaps
from torchcaps.models.unet import UNet
from torchcaps.models.user import check_class, defined_models, is_built_in

_Class = TypeVar("_Class", bound=type[Model])
_MODELS: dict[str, type[Model]] = {
    "bilstm": BiLSTM,
    "capsnet": CapsNet,
    "capsule-a": CapsuleA,
    "capsule-b": CapsuleB,
    "capsule-head": CapsuleHeadModel,
    "cnn": CNN,
    "deepcaps": DeepCaps,
    "efficient-capsnet": EfficientCapsNet,
    "feature-capsnet": FeatureCapsNet,
    "linear-head": LinearHead,
    "lstm": LSTM,
    "matrix-capsnet": MatrixCapsNet,
    "mff-capsnet": MFFVariant,
    "ngram-capsnet": NgramCapsNet,
    "segcaps": SegCaps,
    "text-cnn": TextCNN,
    "ucaps": UCaps,
    "unet": UNet,
}
HOW_TO_IMPORT = (
    "For a model of your own, first import the module that registers it (on the command line, "
    "--import MODULE)."
)


def register_model(name: str) -> Callable[[_Class], _Class]:
    """A decorator that makes a subclass of `Model` known to `train`, `load` and the rest.

    A run stores only the name and the arguments, so the class must be registered wherever the run
    is opened. Defining it again, as a notebook does, replaces it.

    Args:
        name: What `create_model` and the option `model` call it.
    """
    if not isinstance(name, str) or not name.strip():
        raise TorchcapsError('register_model needs a name, as in @register_model("mine").')

    def register(model: _Class) -> _Class:
        check_class(model)
        known = _MODELS.get(name, model)
        if (known.__module__, known.__name__) != (model.__module__, model.__name__):
            raise TorchcapsError(
                f"The name {name!r} is taken by {known.__module__}.{known.__name__}. "
                "Choose another."
            )
        _MODELS[name] = model
        return model

    return register


def model_name(model: str | type[Model]) -> str:
    """The name of a model given by name or as a class. A new class gets its own name."""
    if isinstance(model, str):
        return model
    check_class(model)
    for name, known in _MODELS.items():
        if known is model:
            return name
    register_model(model.__name__)(model)
    return model.__name__


def is_known(name: str) -> bool:
    """Whether `model_class` has this name: a registered one, or that of a class of the user's."""
    return name in _MODELS or any(model.__name__ == name for model in defined_models())


def modules_to_import(name: str | None) -> list[str]:
    """What a new process must import to know the model `name`, or any model if that is None."""
    models = _MODELS.values() if name is None else [model_class(name)]
    modules = {model.__module__ for model in models if not is_built_in(model)}
    if name is not None and "__main__" in modules:
        raise TorchcapsError(
            f"Further processes cannot import {name} from a script or a notebook. Move it into a "
            f"module of its own, or leave out {option('devices')}."
        )
    return sorted(modules - {"__main__"})


def list_models() -> list[str]:
    """The names that `create_model` and the option `model` take."""
    return sorted(_MODELS)


def create_model(name: str, **arguments: Any) -> Model:
    """Build a model with fresh weights. `capsule-head` takes `backbone=`, a hub ID or a folder.

    Example:
        >>> model = create_model("capsnet", num_classes=10, input_shape=(1, 28, 28))
        >>> sum(parameter.numel() for parameter in model.parameters())
        8215568
    """
    constructor = model_class(name)
    if constructor.takes_backbone and "encoder" not in arguments:
        if "backbone" not in arguments:
            raise TorchcapsError(f"{name} needs the argument backbone, a hub ID or a folder")
        backbone = fetch_backbone(arguments.pop("backbone"))
        model = create_model(name, encoder=backbone.description, **arguments)
        model.load_encoder(load(backbone.weights))
        return model
    resolved = resolve_arguments(name, arguments)
    check_complete(name, constructor, resolved)
    if torch.get_default_device().type == "cpu":
        refuse_if_too_large(name, constructor, resolved, None)
    return constructor(**resolved)


def model_class(name: str) -> type[Model]:
    """The class behind a name."""
    if not is_known(name):
        raise TorchcapsError(
            f"unknown model {name!r}; the models are {', '.join(list_models())}. {HOW_TO_IMPORT}"
        )
    if name not in _MODELS:  # It was given to `train` as a class, in another process.
        register_model(name)(next(one for one in defined_models() if one.__name__ == name))
    return _MODELS[name]


def resolve_arguments(name: str, arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Check the arguments and add every default, so that a stored run outlives changed defaults."""
    constructor = model_class(name)
    preset = constructor.presets.get(str(arguments.get("preset", "default")), {})
    return bind(name, constructor, {**preset, **arguments})


def check_routing(name: str, routing: str) -> None:
    """Raise unless the model can route that way."""
    parameter = parameters_of(model_class(name)).get("routing")
    if parameter is None:
        raise TorchcapsError(f"{name} has no capsules to route. Leave out {option('routing')}.")
    known = get_args(parameter.annotation)
    if get_origin(parameter.annotation) is Literal and routing not in known:
        raise TorchcapsError(f"{name} has no routing {routing!r}. Choose from: {', '.join(known)}.")
