"""The options of `train`, checked before any work is done."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from difflib import get_close_matches
from typing import Annotated, Any, Self

import torch
from msgspec import Meta

from torchcaps.data import DataOptions
from torchcaps.data.paths import as_path
from torchcaps.errors import TorchcapsError, option
from torchcaps.inference import Classifier
from torchcaps.kinds import InputOptions
from torchcaps.models import model_name
from torchcaps.validation import Count, Name, Positive, Switch, check_options

_Seed = Annotated[int, Meta(ge=0, description="a whole number from 0 up")]
_SplitSeed = Annotated[int, Meta(ge=0, le=2**63 - 1, description="a whole number from 0 up")]
_Augment = Annotated[str, Meta(description="text such as 'shift=2,flip' or 'none'")]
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
    resume: bool = False
    overwrite: bool = False
    recipe: Name | None = None
    batch_size: Count | None = None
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
        check_options(self)
        self.callbacks = _callbacks(self.callbacks)
        if isinstance(self.init, Classifier):
            self.init = self.init.run.path
        if not isinstance(self.init, str | os.PathLike | None):
            raise TorchcapsError(
                f"{option('init')} must be a run folder or a Classifier; got {self.init!r}."
            )
        self.image_size = _size(self.image_size)
        self.model = None if self.model is None else model_name(self.model)
        if not isinstance(self.set, Mapping):
            raise TorchcapsError(f"{option('set')} must be a dict of arguments; got {self.set!r}.")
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

    def model_arguments(self) -> dict[str, Any]:
        """`set`, with the routing."""
        if self.routing is None:
            return dict(self.set)
        if self.set.get("routing", self.routing) != self.routing:
            raise TorchcapsError(f"Give {option('routing')} or {option('set')} routing, not both.")
        return {**self.set, "routing": self.routing}


def _callbacks(given: Any) -> tuple[Any, ...]:
    functions = tuple(given) if isinstance(given, list | tuple) else (given,)
    if not all(map(callable, functions)):
        raise TorchcapsError(f"callbacks must be a list of functions; got {given!r}.")
    return functions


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
