"""What a kind of input must offer, so that one plan serves them all."""

import os
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
import torch
from msgspec import Meta

from torchcaps.data import Dataset
from torchcaps.data.messages import plural
from torchcaps.errors import TorchcapsError, option
from torchcaps.kinds.preprocessing import Preprocessing
from torchcaps.kinds.store import Store
from torchcaps.models import Model, ModelSpec, Recipe
from torchcaps.validation import Count, Switch

_MEANT_FOR = {
    "image_size": "images",
    "max_length": "text",
    "vectors": "text",
    "spacing": "volumes",
    "intensity": "volumes",
}
_Intensity = Annotated[Literal["scan", "dataset"], Meta(description="scan or dataset")]


@dataclass(kw_only=True)
class InputOptions:
    """The options of `train` that fitting depends on."""

    image_size: tuple[int, int] | None = None
    spacing: tuple[float, float, float] | None = None
    intensity: _Intensity | None = None
    max_length: Count | None = None
    vectors: str | os.PathLike[str] | None = None
    backbone: str | os.PathLike[str] | None = None
    finetune: Switch | None = None
    set: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Fitted:
    """A preprocessing, all examples encoded by it, and the model that suits them.

    Attributes:
        files: What the run must keep beside the preprocessing's own files, by name.
        vectors: The `WordVectors` that a fresh model starts from.
    """

    preprocessing: Preprocessing
    store: Store
    model: ModelSpec
    files: Mapping[str, bytes] = field(default_factory=dict)
    vectors: Any = None

    @classmethod
    def encode(
        cls, preprocessing: Preprocessing, dataset: Dataset, train: np.ndarray, model: ModelSpec
    ) -> Self:
        """Encode all examples, and give the model the arguments that follow from them."""
        store = preprocessing.encode_dataset(dataset)
        sizes = store.sizes(train)
        model = model.with_arguments(**preprocessing.model_arguments())
        lengths = [] if sizes is None else sizes.tolist()
        return cls(preprocessing, store, model.with_derived(lengths, dataset.multi_label))

    def all_files(self) -> dict[str, bytes]:
        return {**self.files, **self.preprocessing.files()}


class Kind(ABC):
    """A kind of input, as it is before any data is seen.

    Attributes:
        name: As in `Dataset.kind` and `Model.kind`.
        preprocessing: The class of what `fit` gives.
        default_model: For a user who names none.
        other_models: Other values of `Model.kind` whose models read it.
        options: Those of `_MEANT_FOR` that apply to it.
        baseline_model: The ordinary network that `compare` adds.
        rival: The model other than a network that `compare` adds.
        recipe_row: The row of a model's recipes that suits it, if not the one of its `name`.
        by_columns: Whether new data must be read by a run's columns, channels and rate.
        segments: Whether this is a form for inputs with masks.
        pretrained, segmented: Its forms for a pretrained encoder, and for inputs with masks.
    """

    name: ClassVar[str]
    preprocessing: ClassVar[type[Preprocessing]]
    default_model: ClassVar[str]
    other_models: ClassVar[tuple[str, ...]] = ()
    options: ClassVar[tuple[str, ...]] = ()
    baseline_model: ClassVar[str | None] = None
    rival: ClassVar[str | None] = None
    recipe_row: ClassVar[str | None] = None
    by_columns: ClassVar[bool] = False
    segments: ClassVar[bool] = False

    def __init__(self, pretrained: "Kind | None" = None, segmented: "Kind | None" = None) -> None:
        self.pretrained, self.segmented = pretrained, segmented

    @abstractmethod
    def fit(
        self, dataset: Dataset, train: np.ndarray, model: ModelSpec, options: InputOptions
    ) -> Fitted:
        """Fit a preprocessing to the examples `train` and to what the model needs."""

    def is_read_by(self, model: type[Model] | torch.nn.Module) -> bool:
        """Whether a model, or a pretrained encoder, takes this input."""
        same_task = getattr(model, "segments", False) == self.segments
        return same_task and model.kind in (self.name, *self.other_models, "any")

    def check(self, dataset: Dataset, name: str, model: type[Model], options: InputOptions) -> None:
        """Refuse a model or options that do not suit the data, before any work is done."""
        self._check_backbone(dataset, name, model, options)
        if model.segments != self.segments:
            raise TorchcapsError(
                f"{name} {'predicts' if model.segments else 'does not predict'} masks, but "
                f"{dataset.source} has {'them' if self.segments else 'none'}. Choose another "
                f"{option('model')}, such as {self.default_model}."
            )
        if not self.is_read_by(model):
            raise TorchcapsError(
                f"{name} reads {model.kind} input, but {dataset.source} is {self.name}. "
                f"Choose another {option('model')}."
            )
        for key, meant in _MEANT_FOR.items():
            if key not in self.options and getattr(options, key) is not None:
                raise TorchcapsError(
                    f"{option(key)} is for {meant}, but {dataset.source} holds "
                    f"{plural(self.name)}. Leave it out."
                )

    def _check_backbone(
        self, dataset: Dataset, name: str, model: type[Model], options: InputOptions
    ) -> None:
        if not (options.backbone or options.finetune or model.takes_backbone):
            return
        if self.pretrained is None:
            raise TorchcapsError(
                f"Pretrained encoders read images or texts, but {dataset.source} holds "
                f"{'masks' if self.segments else plural(self.name)}. Leave out "
                f"{option('backbone')}, {option('finetune')} and {option('model')}."
            )
        asking = option("finetune", True) if options.finetune else option("model", name)
        backbone = option("backbone", self.suggested_backbone(dataset))
        raise TorchcapsError(f"{asking} needs a pretrained encoder. Add {backbone}.")

    def suggested_backbone(self, dataset: Dataset) -> str | None:
        """A pretrained encoder that could read this data."""
        return None

    def choose_augmentation(
        self, recipe: Recipe, dataset: Dataset, store: Store, train: np.ndarray
    ) -> str:
        """For a user who gives none. It must keep the classes of the examples `train`."""
        return "none"

    def training_store(self, fitted: Fitted, device: torch.device) -> Store:
        """What the model trains on: the encoded examples, or features computed from them once."""
        return fitted.store

    def baseline_store(self, fitted: Fitted, trained_on: Store, device: torch.device) -> Store:
        """What the baseline of `train` reads, given the `training_store`."""
        return fitted.store

    def image_sizes(self, fitted: Any, model: ModelSpec, asked: tuple[int, int]) -> tuple[str, Any]:
        """For resuming: the size that `asked` would give, and the `fitted` preprocessing's."""
        return f"{asked[0]}x{asked[1]}", None

    def read_vectors(self, fitted: Any, path: Path) -> Any:
        """For resuming: what `fit` gave as `vectors` with the `fitted` preprocessing."""
        raise TorchcapsError(f"A run on {plural(self.name)} has no word vectors.")
