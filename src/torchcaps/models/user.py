"""Finds a user's own model classes, and names what one lacks."""

import inspect
from collections.abc import Iterator
from typing import Any

from torchcaps.errors import TorchcapsError
from torchcaps.models.arguments import parameters_of
from torchcaps.models.base import Model


def is_built_in(model: type[Model]) -> bool:
    return model.__module__.startswith("torchcaps.")


def defined_models(base: type[Model] = Model) -> Iterator[type[Model]]:
    """The user's classes that have been imported, the latest first."""
    for model in reversed(base.__subclasses__()):
        yield from defined_models(model)
        if not is_built_in(model):
            yield model


def check_class(model: Any) -> None:
    """Raise unless the class has all that training needs."""
    if not (isinstance(model, type) and issubclass(model, Model)):
        raise TorchcapsError(
            f"A model must be a subclass of torchcaps.Model, given as the class; got "
            f"{model!r:.80}. For a module that is trained already, use torchcaps.wrap."
        )
    if not isinstance(getattr(model, "kind", None), str):
        problem = 'the input that it reads, such as kind = "image" or kind = "text"'
    elif inspect.isabstract(model):
        problem = f"the method {min(model.__abstractmethods__)}"
    elif "num_classes" not in parameters_of(model):
        problem = "an __init__ that takes num_classes"
    elif not is_built_in(model) and "default" not in model.recipes:
        problem = 'a recipe called "default" among its recipes'
    else:
        return
    raise TorchcapsError(f"{model.__name__} needs {problem}.")
