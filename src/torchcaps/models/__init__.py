"""Whole models: one file each, and the registry."""

from torchcaps.models.base import Model, Output, Trace
from torchcaps.models.recipe import Recipe
from torchcaps.models.registry import (
    check_routing,
    create_model,
    list_models,
    model_class,
    model_name,
    register_model,
    resolve_arguments,
)
from torchcaps.models.spec import ModelSpec

__all__ = [
    "Model",
    "ModelSpec",
    "Output",
    "Recipe",
    "Trace",
    "check_routing",
    "create_model",
    "list_models",
    "model_class",
    "model_name",
    "register_model",
    "resolve_arguments",
]
