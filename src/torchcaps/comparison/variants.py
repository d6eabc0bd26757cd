"""The variants of an ablation: each has its own options of `train`, over those that all share."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import fields
from typing import Any

from torchcaps.data import DataOptions
from torchcaps.errors import TorchcapsError, option
from torchcaps.models import model_class, model_name
from torchcaps.models.arguments import parameters_of
from torchcaps.training import TrainOptions

Variants = Mapping[str, TrainOptions]
NOT_FOR_COMPARE = ("resume", "overwrite", "init", "forget", "callbacks")
_SHARED = ("seed", "split_seed", "out", "device", "devices", "progress")


def variant_options(variants: Any, shared: Mapping[str, Any]) -> Variants:
    """From the keywords of each variant, and those of `compare`."""
    if not isinstance(variants, Mapping) or len(variants) < 2:
        raise TorchcapsError(
            "An ablation needs two or more variants, each with a name and its options. "
            "The first is the one that the others are compared with."
        )
    shared = {key: value for key, value in shared.items() if value is not None}
    found = {}
    for name, own in variants.items():
        if not (isinstance(name, str) and name.strip() and name.isprintable()):
            raise TorchcapsError(f"A variant's name must be one line of text; got {name!r}.")
        with naming(name):
            found[name] = _merged(shared, own)
    for key in TrainOptions.from_keywords(shared).model_arguments():
        if not any(key in options.model_arguments() for options in found.values()):
            raise TorchcapsError(f"No variant's model has the argument {key!r}.")
    return found


def _merged(shared: Mapping[str, Any], own: Any) -> TrainOptions:
    if not isinstance(own, Mapping):
        raise TorchcapsError(f"Its options must be a dict; got {own!r}.")
    own = {key: value for key, value in own.items() if value is not None}
    for key in (*NOT_FOR_COMPARE, *_SHARED, *(field.name for field in fields(DataOptions))):
        if key in own:
            raise TorchcapsError(
                f"It cannot have its own {option(key)}. All variants start afresh, on the same "
                "data, splits, seeds and device."
            )
    if "recipe" in own:
        shared = {**shared, "recipe": None}
    ours, theirs = (TrainOptions.from_keywords(one, "compare") for one in (own, shared))
    arguments = theirs.model_arguments()
    if "model" in own:  # It inherits only what that model takes.
        taken = parameters_of(model_class(model_name(own["model"])))
        arguments = {key: value for key, value in arguments.items() if key in taken}
    # As keys of `set`, a variant's value replaces a shared one in whichever way each was given.
    settings = {**arguments, **_recipe(theirs), **ours.model_arguments(), **_recipe(ours)}
    replaced = {*ours.recipe_changes(), "set", "routing"}
    if {"epochs", "minutes"} & {*own, *ours.recipe_changes()}:
        replaced |= {"epochs", "minutes"}
    known = {field.name for field in (*fields(TrainOptions), *fields(DataOptions))}
    keywords = {key: shared[key] for key in shared.keys() & known - replaced}
    keywords |= {key: own[key] for key in own.keys() & known - {"set", "routing"}}
    return TrainOptions.from_keywords({**keywords, "set": settings})


def _recipe(options: TrainOptions) -> dict[str, Any]:
    return {key: one for key, one in options.set.items() if key not in options.set_arguments()}


@contextmanager
def naming(variant: str) -> Iterator[None]:
    """A mistake within it says which variant it concerns."""
    try:
        yield
    except TorchcapsError as error:
        raise TorchcapsError(f"The variant {variant!r}: {error}") from error
