"""Fast capsule networks for PyTorch.

Names load on first use, so that `torchcaps --help` does not wait for torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from torchcaps.errors import TorchcapsError, TorchcapsWarning
from torchcaps.version import __version__ as __version__

if TYPE_CHECKING:
    from torchcaps import explain, functional, nn
    from torchcaps import sklearn as sklearn
    from torchcaps.comparison import compare
    from torchcaps.export import export_onnx
    from torchcaps.inference import Classifier, Predictor, load, wrap
    from torchcaps.models import Model, Output, Recipe, create_model, list_models, register_model
    from torchcaps.training import train
    from torchcaps.training.audit import audit

__all__ = [
    "Classifier",
    "Model",
    "Output",
    "Predictor",
    "Recipe",
    "TorchcapsError",
    "TorchcapsWarning",
    "audit",
    "compare",
    "create_model",
    "explain",
    "export_onnx",
    "functional",
    "list_models",
    "load",
    "nn",
    "register_model",
    "train",
    "wrap",
]

# `sklearn` is not in `__all__`, where a star import would put it in place of scikit-learn.
_MODULES = ("explain", "functional", "nn", "sklearn")
_HOMES = {
    "Classifier": "inference",
    "Model": "models",
    "Output": "models",
    "Predictor": "inference",
    "Recipe": "models",
    "audit": "training.audit",
    "compare": "comparison",
    "create_model": "models",
    "export_onnx": "export",
    "list_models": "models",
    "load": "inference",
    "register_model": "models",
    "train": "training",
    "wrap": "inference",
}


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return import_module(f"{__name__}.{name}")
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*__all__, *_MODULES})
