"""Settling everything about a run before it writes anything."""

import hashlib
import json
import logging
import math
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from torchcaps.data import Dataset, Preprocessing, Split, Store, draw_split
from torchcaps.data.named import MIRRORABLE
from torchcaps.data.targets import class_counts
from torchcaps.data.text.vocabulary import WordVectors
from torchcaps.errors import TorchcapsError
from torchcaps.models import (
    Model,
    Recipe,
    check_memory,
    check_routing,
    default_model,
    model_class,
    resolve_arguments,
)
from torchcaps.runs import RunConfig
from torchcaps.training.backbone_plan import (
    check_augmentation,
    check_backbone_options,
    fit_backbone,
    mention_backbone,
    training_store,
)
from torchcaps.training.fitted import Fitted
from torchcaps.training.image_plan import fit_images
from torchcaps.training.options import TrainOptions
from torchcaps.training.signal_plan import fit_signals
from torchcaps.training.text_plan import fit_texts

logger = logging.getLogger("torchcaps")

# With fewer training examples, a recipe called `small` takes the place of `default`.
SMALL_RECIPE_EXAMPLES = 5000


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The `training` part of a run's config. One of `epochs` and `minutes` is set.

    Attributes:
        vectors: The path given as `--vectors`.
        vectors_digest: A hash of the vectors that the model starts from, if it does.
        max_length: The value given as `--max-length`.
        backbone: The ID or path given as `--backbone`. It is never read again.
    """

    recipe_name: str
    epochs: int | None
    minutes: float | None
    balance: bool
    recipe: Recipe
    vectors: str | None
    vectors_digest: str | None
    max_length: int | None
    backbone: str | None = None

    @classmethod
    def of(cls, config: RunConfig) -> "Settings":
        return cls(**{**config.training, "recipe": Recipe(**config.training["recipe"])})

    def criterion(self, multi_label: bool) -> str:
        """The validation figure that chooses the epoch. Accuracy would let a small class go."""
        return "macro_f1" if self.balance else "f1" if multi_label else "accuracy"


@dataclass(frozen=True)
class Plan:
    """A run's config, with the objects that it describes.

    Attributes:
        store: The encoded inputs of the whole data set, or a frozen encoder's features of them.
        vectors: What a fresh model's embeddings start from.
    """

    config: RunConfig
    dataset: Dataset
    split: Split
    preprocessing: Preprocessing
    store: Store
    vectors: WordVectors | None = None


def plan_run(dataset: Dataset, options: TrainOptions, split: Split | None = None) -> Plan:
    """Combine the data, the model's recipe and the user's options, and check the result."""
    name = options.model or _choose_model(dataset, options)
    model = model_class(name)
    check_backbone_options(name, model.takes_backbone, dataset, options)
    if model.kind not in (_model_kind(dataset), "any"):
        raise TorchcapsError(
            f"{name} reads {model.kind} input, but {dataset.source} is {dataset.kind}. "
            "Choose another --model."
        )
    if options.routing is not None:
        check_routing(name, options.routing)
    seed = options.seed or 0
    recipe_name = options.recipe or "default"
    if recipe_name not in model.recipes:
        raise TorchcapsError(
            f"{name} has no recipe {recipe_name!r}. Choose from: {', '.join(model.recipes)}."
        )
    max_validation = model.recipes[recipe_name].max_validation
    split = split or draw_split(dataset, options.data, seed, max_validation)
    train = split["train"]

    if options.recipe in (None, "best"):
        variant = _suited_recipe(model, options, len(train))
        recipe_name = options.recipe or variant
    else:
        variant = recipe_name
    changes = {key: getattr(options, key) for key in ("lr", "batch_size", "augment")}
    recipe = replace(
        model.recipes[variant],
        **{key: value for key, value in changes.items() if value is not None},
    )
    unasked = options.augment is None and options.recipe in (None, "best")
    if unasked and recipe.augment != "none" and dataset.source in MIRRORABLE:
        recipe = replace(recipe, augment=f"{recipe.augment},flip")
    if options.augment is None and dataset.kind == "signal":  # Its samples may be unlike columns.
        recipe = replace(recipe, augment="none")
    arguments = {
        **recipe.arguments,
        **options.model_arguments(),
        "num_classes": len(dataset.labels),
    }
    fit = fit_backbone if model.takes_backbone else _FIT[dataset.kind]
    preprocessing, store, arguments, vectors = fit(dataset, train, name, arguments, options)
    check_augmentation(preprocessing, recipe.augment, options)
    from_data = {"num_classes": len(dataset.labels), **preprocessing.model_arguments()}
    if clash := from_data.keys() & options.set.keys():
        raise TorchcapsError(f"{min(clash)} follows from the data. Leave it out of --set.")
    arguments = resolve_arguments(name, {**arguments, **from_data})
    check_memory(name, arguments, batch_size=min(recipe.batch_size, len(train)))

    epochs = options.epochs
    if epochs is None and options.minutes is None:
        steps_per_epoch = math.ceil(len(train) / recipe.batch_size)
        epochs = max(recipe.epochs or 1, math.ceil(recipe.min_steps / steps_per_epoch))
    settings = Settings(
        recipe_name=recipe_name,
        epochs=epochs,
        minutes=options.minutes,
        balance=bool(options.balance),
        recipe=replace(recipe, arguments={}),  # They are among the model's arguments by now.
        vectors=None if options.vectors is None else str(options.vectors),
        vectors_digest=vectors.digest() if vectors else None,
        max_length=options.max_length,
        backbone=None if options.backbone is None else str(options.backbone),
    )
    preprocessing.check_truncation(dataset, store, np.arange(len(dataset)))
    _mention_imbalance(dataset, train, settings)
    mention_backbone(dataset, len(train), options)
    files = preprocessing.files()
    config = RunConfig(
        model=name,
        arguments=as_stored(arguments),
        labels=list(dataset.labels),
        multi_label=dataset.multi_label,
        kind=dataset.kind,
        preprocessing=as_stored(preprocessing.settings()),
        files={file: hashlib.sha256(content).hexdigest() for file, content in files.items()},
        source=dataset.source,
        fingerprint=dataset.fingerprint,
        data_options=as_stored(asdict(options.data)),
        reading=as_stored(dict(dataset.reading)),
        seed=seed,
        training=as_stored(asdict(settings)),
    )
    store = training_store(config, preprocessing, store, options)
    return Plan(config, dataset, split, preprocessing, store, vectors)


def as_stored(value: Any) -> Any:
    """A value as it comes back from JSON, so that new and resumed runs see the same."""
    return json.loads(json.dumps(value, default=lambda number: number.item()))


# Fitting is where a kind of input meets the model's needs, which `data` knows nothing of.
_FIT: dict[str, Callable[..., Fitted]] = {
    "image": fit_images,
    "signal": fit_signals,
    "text": fit_texts,
}


def _model_kind(dataset: Dataset) -> str:
    return "image" if dataset.kind == "signal" else dataset.kind


def _choose_model(dataset: Dataset, options: TrainOptions) -> str:
    if options.backbone is not None:
        return default_model("backbone")
    name = default_model(_model_kind(dataset))
    logger.info("Chose the model %s for %s input; --model overrides.", name, dataset.kind)
    return name


def _suited_recipe(model: type[Model], options: TrainOptions, examples: int) -> str:
    """The form of `default`, or of `best`, that suits the data: `small`, or `best-small`."""
    suits = {
        "finetune": bool(options.finetune),
        "scratch": options.vectors is None,
        "small": examples < SMALL_RECIPE_EXAMPLES,
    }
    prefix = f"{options.recipe}-" if options.recipe else ""
    names = (prefix + case for case in suits if suits[case])
    return next((name for name in names if name in model.recipes), options.recipe or "default")


def _mention_imbalance(dataset: Dataset, train: np.ndarray, settings: Settings) -> None:
    counts = class_counts(dataset.targets[train], len(dataset.labels))
    counts = counts[counts > 0]
    if not settings.balance and counts.max() >= 10 * counts.min():
        logger.info(
            "Classes have from %d to %d training examples; --balance keeps the small ones "
            "from being ignored.",
            *(counts.min(), counts.max()),
        )
