"""Settling everything about a run before it writes anything."""

import hashlib
import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from safetensors.torch import load

from torchcaps.data import Dataset, Split
from torchcaps.errors import TorchcapsError, logger, option
from torchcaps.inference.device import choose_device
from torchcaps.inference.scoring import BATCH_SIZE
from torchcaps.kinds import Fitted, Kind, Preprocessing, Store, kind_named
from torchcaps.models import Model, ModelSpec, Recipe, check_routing, model_class
from torchcaps.models.image import ReconstructingModel
from torchcaps.models.pretrained import ENCODER_FILE
from torchcaps.models.pretrained.architectures import AUTO, MEGABYTES, MULTILINGUAL
from torchcaps.models.recipe import choose_recipe
from torchcaps.runs import RunConfig
from torchcaps.tasks import Task, task_of
from torchcaps.tasks.messages import mention_imbalance
from torchcaps.tasks.splits import draw_split
from torchcaps.training.init import EarlierRun
from torchcaps.training.options import TrainOptions
from torchcaps.validation import as_json

# Below this many, a pretrained encoder helps more than any choice of model.
FEW_EXAMPLES = 2000
# The most input values for `Model.fit_directly`. Each takes about 60 bytes while it is solved.
_MOST_SOLVED = 40_000_000
_SAMPLED_IMAGES = 32


@dataclass(frozen=True, kw_only=True)
class TrainingSettings:
    """The `training` part of a run's config. One of `epochs` and `minutes` is set.

    Attributes:
        recipe_name: The row of the model's recipes.
        recipe: That row, with the user's changes.
        vectors: The path given as `--vectors`.
        vectors_digest: A hash of the vectors that the model starts from, if it does.
        max_length, image_size: The values given as `--max-length` and `--image-size`.
        backbone: The ID or path given as `--backbone`. It is never read again.
        split_seed: None if it is the run's seed.
        init: The run whose weights it started from. It is never read again.
        stops_early: Whether `epochs` is only a limit, for a run that keeps learning.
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
    split_seed: int | None = None
    init: str | None = None
    stops_early: bool = False
    image_size: tuple[int, int] | None = None

    @classmethod
    def of(cls, config: RunConfig) -> Self:
        return cls(**{**config.training, "recipe": Recipe(**config.training["recipe"])})


@dataclass(frozen=True)
class Plan:
    """A run's config, with the objects that it describes.

    Attributes:
        store: What the model trains on: `fitted.store`, or a frozen encoder's features of it.
        earlier: The run that a fresh model starts from.
    """

    config: RunConfig
    dataset: Dataset
    split: Split
    kind: Kind
    fitted: Fitted
    store: Store
    earlier: EarlierRun | None = None

    @property
    def preprocessing(self) -> Preprocessing:
        return self.fitted.preprocessing

    @cached_property
    def task(self) -> Task:
        return task_of(self.config).restored(self.config.task_settings)

    @cached_property
    def settings(self) -> TrainingSettings:
        return TrainingSettings.of(self.config)

    @property
    def criterion(self) -> str:
        """The validation figure that chooses the epoch."""
        return self.task.criterion(self.settings.balance)

    def check_memory(self, device: torch.device) -> None:
        """Of the host. A GPU holds the batches itself, and says when it is full."""
        batch_size = min(self.settings.recipe.batch_size, len(self.split["train"]))
        self.fitted.model.check_memory(1 if device.type == "cuda" else batch_size)

    def initial_model(self) -> Model:
        """Fresh weights from the global generator, with whatever is pretrained put in place."""
        model = self.fitted.model.build()
        if self.fitted.vectors:
            model.load_vectors(*map(torch.from_numpy, self.fitted.vectors))
        if model.takes_backbone:
            model.load_encoder(load(self.fitted.files[ENCODER_FILE]))
        if isinstance(model, ReconstructingModel) and model.can_decode():
            train = self.split["train"]
            model.start_decoder(self.store.batch(train[:: len(train) // _SAMPLED_IMAGES + 1]))
        if self.earlier:
            self.earlier.copy_weights(model, self.fitted, self.task.outputs)
        return model

    def fit_directly(self, model: Model, *, last: bool = False) -> None:
        """See `Model.fit_directly`, and for `last`, the recipe's `last_fit`."""
        rows = _fitted_rows(self.split, last)
        sizes = self.store.sizes(rows)
        if sizes is not None and sizes.sum() > _MOST_SOLVED:
            order = np.random.default_rng(self.config.seed).permutation(len(rows))
            rows = rows[order[sizes[order].cumsum() <= _MOST_SOLVED]]
            logger.info(f"Solving for the linear part on a sample of {len(rows):,} examples.")
        batches = [rows[positions] for positions in self.store.arrange(rows, BATCH_SIZE)]
        present = self.task.direct_targets(self.dataset.targets[np.concatenate(batches)])
        keep = self.settings.init is not None and not self.settings.recipe.last_fit
        model.fit_directly(map(self.store.batch, batches), present, keep=keep)

    def seen(self) -> np.ndarray:
        """The digests of all examples that the weights are trained on."""
        own = self.dataset.digests[_fitted_rows(self.split, self.settings.recipe.last_fit)]
        return np.union1d(own, self.earlier.seen if self.earlier else own)


def plan_run(
    dataset: Dataset,
    options: TrainOptions,
    split: Split | None = None,
    earlier: EarlierRun | None = None,
    *,
    equal_terms: bool = False,
) -> Plan:
    """Split the data, fit the preprocessing, and apply the options to the model's recipe.

    Args:
        equal_terms: Leave out the last fit and the early stop, so that models that are compared
            have the same examples and the budget that they are given.
    """
    kind = kind_named(dataset.kind, pretrained=options.backbone is not None, task=dataset.task)
    task, seed = task_of(dataset), options.seed or 0
    name = _choose_model(kind, dataset, options)
    options = with_backbone_chosen(options, kind, dataset)
    changes = options.recipe_changes()
    recipes = {key: replace(one, **changes) for key, one in model_class(name).recipes.items()}
    if changes.get("last_fit") and not model_class(name).fits_directly:
        raise TorchcapsError(f"{name} has no part that is solved for, so it has no last_fit.")

    def row(asked: object, examples: int) -> str:
        start = {"vectors": options.vectors is not None, "finetune": bool(options.finetune)}
        return choose_recipe(
            recipes,
            str(asked or "default"),
            kind=kind.recipe_row or kind.name,
            examples=examples,
            **start,
        )

    # The split comes before the count of training examples, so all examples stand in for them.
    if (provisional := row(options.recipe, len(dataset))) not in recipes:
        known = ", ".join(dict.fromkeys(["default", *recipes]))
        raise TorchcapsError(f"{name} has no recipe {provisional!r}. Choose from: {known}.")
    split = split or draw_split(
        dataset,
        options.data,
        options.seed_of_split(),
        recipes[provisional].max_validation,
        earlier.learned(dataset) if earlier else None,
    )
    train = split["train"]
    recipe_name = row(options.recipe, len(train))
    recipe = recipes[recipe_name]
    # A last fit would wipe out what an earlier run has learned from other data.
    if equal_terms or (earlier and earlier.knows_more_than(dataset)):
        recipe = replace(recipe, last_fit=False)

    arguments = {**options.model_arguments(), "num_classes": len(task.outputs)}
    if earlier:
        tuning = {"finetune": True} if options.finetune else {}
        fitted = earlier.fit(dataset, split, {**arguments, **tuning})
    else:
        model = ModelSpec.resolve(name, arguments, recipe.arguments)
        fitted = kind.fit(dataset, _fitted_rows(split, recipe.last_fit), model, options)
    found = {**task.model_arguments, **fitted.model.model_class.settled(fitted.model.arguments)}
    fitted = replace(fitted, model=fitted.model.with_arguments(**found))
    _check_obeyed(options.set_arguments(), fitted.model)
    preprocessing = fitted.preprocessing

    if "augment" not in changes or recipe.augment_if_suited:
        augment = "none"
        if task.varies_unasked or "augment" in changes:
            augment = kind.choose_augmentation(recipe, dataset, fitted.store, train)
        recipe = replace(recipe, augment=augment)
    if preprocessing.augmentation(recipe.augment) and options.backbone and not options.finetune:
        raise TorchcapsError(
            f"A frozen backbone's features are computed once, so {option('augment')} cannot vary "
            f"them. Leave it out, or add {option('finetune', True)}."
        )

    epochs = options.epochs
    if epochs is None and options.minutes is None:
        steps_per_epoch = math.ceil(len(train) * fitted.store.visits / recipe.batch_size)
        epochs = max(recipe.epochs or 1, math.ceil(recipe.min_steps / steps_per_epoch))
    is_default = recipe_name == row(None, len(train)) and not {"epochs", "min_steps"} & {*changes}
    own_budget = equal_terms or options.epochs or options.minutes or not is_default
    settings = TrainingSettings(
        recipe_name=recipe_name,
        epochs=epochs,
        minutes=options.minutes,
        balance=bool(options.balance),
        recipe=replace(recipe, arguments={}, augment_if_suited=()),  # Both have been applied.
        vectors=None if options.vectors is None else str(options.vectors),
        vectors_digest=fitted.vectors.digest() if fitted.vectors else None,
        max_length=options.max_length,
        image_size=options.image_size,
        backbone=None if options.backbone is None else str(options.backbone),
        split_seed=options.split_seed,
        init=options.init,
        stops_early=not own_budget and recipe.schedule in ("linear", "cosine"),
    )
    files = fitted.all_files()
    config = RunConfig(  # As it comes back from JSON, so that new and resumed runs see the same.
        model=name,
        arguments=as_json(fitted.model.arguments),
        labels=list(dataset.labels),
        multi_label=dataset.multi_label,
        kind=dataset.kind,
        preprocessing=as_json(preprocessing.settings()),
        files={file: hashlib.sha256(content).hexdigest() for file, content in files.items()},
        source=dataset.source,
        fingerprint=dataset.fingerprint,
        data_options=as_json(asdict(options.data)),
        reading=dataset.reading,
        task=dataset.task,
        task_settings=as_json(task.settings(dataset.targets[train])),
        seed=seed,
        training=as_json(asdict(settings)),
    )
    plan = Plan(config, dataset, split, kind, fitted, fitted.store, earlier)
    plan.check_memory(device := choose_device(options.device))
    _advise(plan, options)
    return replace(plan, store=kind.training_store(fitted, device))


def _fitted_rows(split: Split, last_fit: bool) -> np.ndarray:
    return np.concatenate([split["train"], split["validation"]]) if last_fit else split["train"]


def _choose_model(kind: Kind, dataset: Dataset, options: TrainOptions) -> str:
    name = options.model or kind.default_model
    if options.model is None and options.backbone is None:
        logger.info(f"Chose the model {name} for {kind.name} input; {option('model')} overrides.")
    kind.check(dataset, name, model_class(name), options)
    if options.routing is not None:
        check_routing(name, options.routing)
    return name


def with_backbone_chosen(options: TrainOptions, kind: Kind, dataset: Dataset) -> TrainOptions:
    """With an encoder that suits the data in place of `auto`."""
    if options.backbone != AUTO:
        return options
    if (name := kind.suggested_backbone(dataset)) is None:
        raise TorchcapsError(
            f"No usual encoder reads the inputs of {dataset.source}. Leave out "
            f"{option('backbone')}, or name one."
        )
    language = ", as the texts do not look English" * (name == MULTILINGUAL)
    logger.info(f"Chose the backbone {name}{language}: about {MEGABYTES[name]} MB, fetched once.")
    return replace(options, backbone=name)


def _check_obeyed(given: Mapping[str, Any], model: ModelSpec) -> None:
    """Raise if the data or another option has overruled an argument that the user gave."""
    asked = ModelSpec.resolve(model.name, given).arguments
    for key in given:
        if asked[key] is not None and as_json(asked[key]) != as_json(model.arguments[key]):
            raise TorchcapsError(
                f"{key} follows from the data and the other options, and is "
                f"{model.arguments[key]!r:.100} here. Leave it out of {option('set')}."
            )


def _advise(plan: Plan, options: TrainOptions) -> None:
    dataset, train = plan.dataset, plan.split["train"]
    plan.preprocessing.check_truncation(plan.store, np.arange(len(dataset)), dataset.name)
    serves_rare_classes = plan.fitted.model.model_class.class_offsets is not Model.class_offsets
    if not (options.balance or serves_rare_classes):
        mention_imbalance(plan.task, dataset.targets[train])
    from_files = Path(dataset.source).is_absolute()  # A named set has only its name.
    scarce = from_files and len(train) < FEW_EXAMPLES and not (options.backbone or options.init)
    if scarce and (backbone := plan.kind.suggested_backbone(dataset)):
        logger.info(
            f"With only {len(train):,} training examples, a pretrained encoder usually does much "
            f"better: add {option('backbone', backbone)} (about {MEGABYTES[backbone]} MB)."
        )
