"""The options of `train`, checked before any work is done."""

import math
import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from difflib import get_close_matches
from numbers import Integral, Real
from typing import Any, Self

import torch

from torchcaps.data import DataOptions
from torchcaps.data.paths import as_path
from torchcaps.errors import TorchcapsError, option
from torchcaps.inference import Classifier
from torchcaps.kinds import InputOptions
from torchcaps.models import model_name

# Beyond any use, and small enough that products of counts fit 64 bits.
_LARGEST_COUNT = 10**12
Callback = Callable[[dict[str, Any]], object]


@dataclass(kw_only=True)
class TrainOptions(InputOptions):
    """What the user asked for. None leaves the choice to the recipe, or to the resumed run."""

    model: str | None = None
    out: str | os.PathLike[str] | None = None
    epochs: int | None = None
    minutes: float | None = None
    seed: int | None = None
    split_seed: int | None = None
    init: Any = None
    resume: bool = False
    overwrite: bool = False
    recipe: str | None = None
    batch_size: int | None = None
    lr: float | None = None
    augment: str | None = None
    balance: bool | None = None
    routing: str | None = None
    device: str | torch.device | None = None
    devices: int | None = None
    precision: str | None = None
    progress: bool = True
    callbacks: Sequence[Callback] = ()
    data: DataOptions = field(default_factory=DataOptions)

    @classmethod
    def from_keywords(cls, keywords: Mapping[str, Any], command: str = "train") -> Self:
        """From the flat keywords of `torchcaps.train`, among them the data options."""
        of_data = [field.name for field in fields(DataOptions)]
        own = [field.name for field in fields(cls) if field.name != "data"]
        for name in keywords:
            if name not in own + of_data:
                close = get_close_matches(name, own + of_data, n=1)
                fix = f"Did you mean {close[0]!r}?" if close else "Model arguments go in set={...}."
                raise TorchcapsError(f"{command} has no option {name!r}. {fix}")
        given = {name: value for name, value in keywords.items() if value is not None}
        data = DataOptions(**{name: given.pop(name) for name in of_data if name in given})
        return cls(data=data, **given)

    def __post_init__(self) -> None:
        if self.epochs is not None and self.minutes is not None:
            raise TorchcapsError(f"Give {option('epochs')} or {option('minutes')}, not both.")
        if self.resume and self.overwrite:
            raise TorchcapsError(
                f"Give {option('resume', True)} or {option('overwrite', True)}, not both."
            )
        self.epochs = whole("epochs", self.epochs, least=1)
        self.batch_size = whole("batch_size", self.batch_size, least=1)
        self.max_length = whole("max_length", self.max_length, least=1)
        self.devices = whole("devices", self.devices, least=1)
        self.seed = whole("seed", self.seed, least=0, most=math.inf)
        self.split_seed = whole("split_seed", self.split_seed, least=0, most=2**63 - 1)
        self.callbacks = _callbacks(self.callbacks)
        if isinstance(self.init, Classifier):
            self.init = self.init.run.path
        self.minutes = _positive("minutes", self.minutes)
        self.lr = _positive("lr", self.lr)
        self.image_size = _size(self.image_size)
        self.model = None if self.model is None else model_name(self.model)
        for name, expected, example in (
            ("recipe", str, "a name"),
            ("routing", str, "a name such as 'uniform'"),
            ("augment", str, "text such as 'shift=2,flip' or 'none'"),
            ("balance", bool, "True or False"),
            ("out", (str, os.PathLike), "a path"),
            ("init", (str, os.PathLike), "a run folder or a Classifier"),
            ("vectors", (str, os.PathLike), "a path"),
            ("backbone", (str, os.PathLike), "a hub ID or a folder"),
            ("finetune", bool, "True or False"),
            ("set", Mapping, "a dict of model arguments"),
        ):
            if (value := getattr(self, name)) is not None and not isinstance(value, expected):
                raise TorchcapsError(f"{name} must be {example}; got {value!r}.")
        if self.vectors is not None:
            self.vectors = str(as_path(self.vectors, option("vectors")).resolve())
        if self.init is not None:
            self.init = str(as_path(self.init, option("init")).resolve())
        if self.backbone is not None:
            folder = as_path(self.backbone, option("backbone"))
            self.backbone = str(folder.resolve() if folder.is_dir() else self.backbone)

    def seed_of_split(self) -> int:
        return (self.seed or 0) if self.split_seed is None else self.split_seed

    def model_arguments(self) -> dict[str, Any]:
        """`set`, with the routing."""
        if self.routing is None:
            return dict(self.set)
        if self.set.get("routing", self.routing) != self.routing:
            raise TorchcapsError(f"Give {option('routing')} or {option('set')} routing, not both.")
        return {**self.set, "routing": self.routing}


def whole(name: str, value: Any, *, least: int, most: float = _LARGEST_COUNT) -> int | None:
    if value is None:
        return None
    if not isinstance(value, Integral) or int(value) < least:
        raise TorchcapsError(
            f"{option(name)} must be a whole number from {least} up; got {value!r}."
        )
    if int(value) > most:
        raise TorchcapsError(f"{option(name)} must be at most {most:,}; got {value!r}.")
    return int(value)


def _callbacks(given: Any) -> tuple[Any, ...]:
    functions = tuple(given) if isinstance(given, list | tuple) else (given,)
    if not all(map(callable, functions)):
        raise TorchcapsError(f"callbacks must be a list of functions; got {given!r}.")
    return functions


def _positive(name: str, value: Any) -> float | None:
    if value is None:
        return None
    if not isinstance(value, Real) or not 0 < float(value) < math.inf:
        raise TorchcapsError(f"{option(name)} must be a number above 0; got {value!r}.")
    return float(value)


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
