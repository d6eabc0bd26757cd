"""The options of `train`, checked before any work is done."""

import inspect
import os
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, fields, replace
from difflib import get_close_matches
from typing import Annotated, Any, Self

import numpy as np
import torch
from msgspec import Meta

from torchcaps.data import DataOptions
from torchcaps.data.paths import as_path
from torchcaps.errors import TorchcapsError, option
from torchcaps.inference import Predictor
from torchcaps.kinds import InputOptions
from torchcaps.models import Recipe, model_name
from torchcaps.models.arguments import bind_one
from torchcaps.validation import Count, Name, Positive, Switch, check_options

_Seed = Annotated[int, Meta(ge=0, description="a whole number from 0 up")]
_SplitSeed = Annotated[int, Meta(ge=0, le=2**63 - 1, description="a whole number from 0 up")]
_Augment = Annotated[str, Meta(description="text such as 'shift=2,flip' or 'none'")]
_RECIPE, _SETTINGS = "recipe.", inspect.signature(Recipe).parameters
Callback = Callable[[dict[str, Any]], object]


@dataclass(kw_only=True)
class TrainOptions(InputOptions):
    """What the user asked for. None leaves the choice to the recipe, or to the resumed run."""

    model: str | None = None
    out: str | os.PathLike[str] | None = None
    epochs: Count | None = None
    minutes: Positive | None = None
    seed: _Seed | None = None
    split_seed: _SplitSeed | None = None
    init: Any = None
    forget: bool = False
    resume: bool = False
    overwrite: bool = False
    recipe: Name | Recipe | None = None
    batch_size: Count | None = None
    lr: Positive | None = None
    augment: _Augment | None = None
    balance: Switch | None = None
    routing: Name | None = None
    device: str | torch.device | None = None
    devices: Count | None = None
    precision: str | None = None
    progress: bool = True
    callbacks: Sequence[Callback] = ()
    data: DataOptions = field(default_factory=DataOptions)

    @classmethod
    def from_keywords(cls, keywords: Mapping[str, Any], command: str = "train") -> Self:
        """From the flat keywords of `torchcaps.train`, among them data options and a recipe's."""
        of_data = [field.name for field in fields(DataOptions)]
        own = [field.name for field in fields(cls) if field.name != "data"]
        known = [*own, *of_data, *_SETTINGS]
        for name in keywords:
            if name not in known:
                close = get_close_matches(name, known, n=1)
                fix = f"Did you mean {close[0]!r}?" if close else "Model arguments go in set={...}."
                raise TorchcapsError(f"{command} has no option {name!r}. {fix}")
        given = {name: value for name, value in keywords.items() if value is not None}
        data = DataOptions(**{name: given.pop(name) for name in of_data if name in given})
        changes = {_RECIPE + name: given.pop(name) for name in list(given) if name not in own}
        options = cls(data=data, **given)
        return replace(options, set={**options.set, **changes}) if changes else options

    def __post_init__(self) -> None:
        if self.epochs is not None and self.minutes is not None:
            raise TorchcapsError(f"Give {option('epochs')} or {option('minutes')}, not both.")
        if self.resume and self.overwrite:
            raise TorchcapsError(
                f"Give {option('resume', True)} or {option('overwrite', True)}, not both."
            )
        if not isinstance(self.set, Mapping):
            raise TorchcapsError(f"{option('set')} must be a dict of arguments; got {self.set!r}.")
        if isinstance(self.recipe, Recipe):
            self.set = {**_as_changes(self.recipe), **self.set}
            self.recipe = None
        check_options(self)
        self.recipe_changes()
        self.callbacks = _callbacks(self.callbacks)
        if isinstance(self.init, Predictor):
            self.init = self.init.run.path
        if not isinstance(self.init, str | os.PathLike | None):
            raise TorchcapsError(
                f"{option('init')} must be a run folder or a Classifier; got {self.init!r}."
            )
        self.image_size = _size(self.image_size)
        self.spacing = _spacing(self.spacing)
        self.model = None if self.model is None else model_name(self.model)
        if self.out is not None:
            as_path(self.out, option("out"))
        if self.vectors is not None:
            self.vectors = str(as_path(self.vectors, option("vectors")).resolve())
        if self.init is not None:
            self.init = str(as_path(self.init, option("init")).resolve())
        if self.backbone is not None:
            folder = as_path(self.backbone, option("backbone"))
            self.backbone = str(folder.resolve() if folder.is_dir() else self.backbone)

    def seed_of_split(self) -> int:
        return (self.seed or 0) if self.split_seed is None else self.split_seed

    def set_arguments(self) -> dict[str, Any]:
        """The part of `set` that is for the model."""
        return {key: one for key, one in self.set.items() if not str(key).startswith(_RECIPE)}

    def model_arguments(self) -> dict[str, Any]:
        """Those of `set`, with the routing."""
        if self.routing is None:
            return self.set_arguments()
        if self.set.get("routing", self.routing) != self.routing:
            raise TorchcapsError(f"Give {option('routing')} or {option('set')} routing, not both.")
        return {**self.set_arguments(), "routing": self.routing}

    def recipe_changes(self) -> dict[str, Any]:
        """The settings of the recipe that `set` gives, and then those that have an option."""
        changes = {}
        for key in self.set.keys() - self.set_arguments().keys():
            if (name := key.removeprefix(_RECIPE)) not in _SETTINGS:
                raise TorchcapsError(
                    f"A recipe has no setting {name!r}. It has: {', '.join(_SETTINGS)}."
                )
            changes[name] = bind_one("The recipe", _SETTINGS[name], self.set[key])
        if problem := replace(Recipe(lr=1, batch_size=1), **changes).out_of_range():
            raise TorchcapsError(f"The recipe's {problem}.")
        own = {"lr": self.lr, "batch_size": self.batch_size, "augment": self.augment}
        changes |= {name: value for name, value in own.items() if value is not None}
        if self.augment is not None or (
            "augment" in changes and "augment_if_suited" not in changes
        ):
            changes["augment_if_suited"] = ()
        return changes


def _as_changes(recipe: Recipe) -> dict[str, Any]:
    """As keys of `set`. Where it names no network or no length, the default recipe's stay."""
    settings = {name: getattr(recipe, name) for name in _SETTINGS}
    if not recipe.arguments:
        del settings["arguments"]
    if recipe.epochs is None and not recipe.min_steps:
        del settings["epochs"], settings["min_steps"]
    return {_RECIPE + name: value for name, value in settings.items()}


def _callbacks(given: Any) -> tuple[Any, ...]:
    functions = tuple(given) if isinstance(given, list | tuple) else (given,)
    if not all(map(callable, functions)):
        raise TorchcapsError(f"callbacks must be a list of functions; got {given!r}.")
    return functions


def _spacing(value: Any) -> tuple[float, float, float] | None:
    if value is None:
        return None
    with suppress(ValueError, TypeError):
        given = re.split("[xX×,]", value.removesuffix("mm")) if isinstance(value, str) else value
        x, y, z = np.broadcast_to(np.array(given, float), 3).tolist()
        if all(0 < side < np.inf for side in (x, y, z)):
            return x, y, z
    raise TorchcapsError(
        f"{option('spacing')} must be millimetres above 0, such as 1.5 or 1,1,3; got {value!r}."
    )


def _size(value: Any) -> tuple[int, int] | None:
    if value is None:
        return None
    text = "x".join(map(str, value)) if isinstance(value, tuple | list) else str(value)
    match = re.fullmatch(r"\s*([1-9]\d*)\s*(?:[xX×,]\s*([1-9]\d*)\s*)?", text)
    if not match:
        raise TorchcapsError(
            f"{option('image_size')} must be a number of pixels, or HEIGHTxWIDTH; got {value!r}."
        )
    return int(match[1]), int(match[2] or match[1])
