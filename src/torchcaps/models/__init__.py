"""Whole models: one file each, and the registry."""

from torchcaps.models.base import Model, Output, Trace
from torchcaps.models.recipe import Recipe
from torchcaps.models.registry import (
    baseline_model,
    check_memory,
    check_routing,
    choose_image_size,
    create_model,
    default_model,
    list_models,
    model_class,
    model_name,
    register_model,
    resolve_arguments,
    smallest_image_size,
    text_arguments,
)

__all__ = [
    "Model",
    "Output",
    "Recipe",
    "Trace",
    "baseline_model",
    "check_memory",
    "check_routing",
    "choose_image_size",
    "create_model",
    "default_model",
    "list_models",
    "model_class",
    "model_name",
    "register_model",
    "resolve_arguments",
    "smallest_image_size",
    "text_arguments",
]
