"""Settling everything about a run before it writes anything."""

import hashlib
import math
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
import torch
from safetensors.torch import load

from torchcaps.data import Dataset, Split
from torchcaps.data.named import HANDWRITTEN, MIRRORABLE
from torchcaps.data.targets import multi_hot
from torchcaps.errors import TorchcapsError, logger, option
from torchcaps.inference.device import choose_device
from torchcaps.inference.scoring import BATCH_SIZE
from torchcaps.kinds import Fitted, Kind, Preprocessing, Store, kind_named
from torchcaps.models import Model, ModelSpec, Recipe, check_routing, model_class
from torchcaps.models.pretrained import ENCODER_FILE
from torchcaps.runs import RunConfig
from torchcaps.tasks import Task, task_of
from torchcaps.tasks.splits import draw_split
from torchcaps.training.init import EarlierRun
from torchcaps.training.options import TrainOptions
from torchcaps.validation import as_json

# With fewer training examples, the recipe `few-images` or `small` takes the place of `default`.
SMALL_RECIPE_EXAMPLES = 5000
# Below this many, a pretrained encoder helps more than any choice of model.
FEW_EXAMPLES = 2000
# The most input values for `Model.fit_directly`. Each takes about 60 bytes while it is solved.
_MOST_SOLVED = 40_000_000
_ANOTHER_HAND = "rotate=12,scale=0.12,elastic=1.5,unwarped=0.3"


@dataclass(frozen=True, kw_only=True)
class TrainingSettings:
    """The `training` part of a run's config. One of `epochs` and `minutes` is set.

    Attributes:
        vectors: The path given as `--vectors`.
        vectors_digest: A hash of the vectors that the model starts from, if it does.
        max_length: The value given as `--max-length`.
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
        return task_of(self.config)

    @cached_property
    def settings(self) -> TrainingSettings:
        return TrainingSettings.of(self.config)

    @property
    def criterion(self) -> str:
        """The validation figure that chooses the epoch."""
        return self.task.criterion(self.settings.balance)

    def check_memory(self) -> None:
        batch_size = min(self.settings.recipe.batch_size, len(self.split["train"]))
        self.fitted.model.check_memory(batch_size)

    def initial_model(self) -> Model:
        """Fresh weights from the global generator, with whatever is pretrained put in place."""
        model = self.fitted.model.build()
        if self.fitted.vectors:
            model.load_vectors(*map(torch.from_numpy, self.fitted.vectors))
        if model.takes_backbone:
            model.load_encoder(load(self.fitted.files[ENCODER_FILE]))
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
        model.fit_directly([self.store.batch(batch) for batch in batches], present, keep=keep)

    def seen(self) -> np.ndarray:
        """The digests of all examples that the weights are trained on."""
        own = self.dataset.digests[_fitted_rows(self.split, self.settings.recipe.last_fit)]
        return np.union1d(own, self.earlier.seen if self.earlier else own)


def plan_run(
    dataset: Dataset,
    options: TrainOptions,
    split: Split | None = None,
    earlier: EarlierRun | None = None,
) -> Plan:
    """Split the data, fit the preprocessing, and combine the model's recipe with the options.

    A caller that brings the `split` of a new run, as `compare` does, gets neither a last fit nor an
    early stop, so that all its models have the same examples and the budget that it gives them.
    """
    on_equal_terms = split is not None and earlier is None
    kind = kind_named(dataset.kind, pretrained=options.backbone is not None, task=dataset.task)
    task = task_of(dataset)
    name = _choose_model(kind, dataset, options)
    recipes, seed = model_class(name).recipes, options.seed or 0
    if (asked := options.recipe or "default") not in recipes:
        raise TorchcapsError(f"{name} has no recipe {asked!r}. Choose from: {', '.join(recipes)}.")
    split = split or draw_split(
        dataset, options.data, options.seed_of_split(), recipes[asked].max_validation
    )
    train = split["train"]

    recipe_name, recipe = _choose_recipe(kind, model_class(name), dataset, len(train), options)
    # A last fit would wipe out what an earlier run has learned from other data.
    if on_equal_terms or (earlier and earlier.knows_more_than(dataset)):
        recipe = replace(recipe, last_fit=False)
    classes = {"num_classes": len(task.outputs)}
    arguments = {**options.model_arguments(), **classes}
    if earlier:
        tuning = {"finetune": True} if options.finetune else {}
        fitted = earlier.fit(dataset, split, {**arguments, **tuning})
    else:
        model = ModelSpec.resolve(name, {**recipe.arguments, **arguments})
        fitted = kind.fit(dataset, _fitted_rows(split, recipe.last_fit), model, options)
    fitted = replace(fitted, model=fitted.model.with_arguments(**task.model_arguments()))
    preprocessing = fitted.preprocessing
    if clash := {*classes, *preprocessing.model_arguments()} & options.set.keys():
        raise TorchcapsError(
            f"{min(clash)} follows from the data. Leave it out of {option('set')}."
        )
    if recipe.augment_if_suited and options.augment is None and kind.augments_unasked:
        present = multi_hot(dataset.targets, len(dataset.labels))
        more = kind.suited_augmentations(recipe.augment_if_suited, fitted.store, train, present)
        parts = dict.fromkeys([*recipe.augment.split(","), *more])
        recipe = replace(
            recipe, augment=",".join(part for part in parts if part != "none") or "none"
        )
    if preprocessing.augmentation(recipe.augment) and options.backbone and not options.finetune:
        raise TorchcapsError(
            f"A frozen backbone's features are computed once, so {option('augment')} cannot vary "
            f"them. Leave it out, or add {option('finetune', True)}."
        )

    epochs = options.epochs
    if epochs is None and options.minutes is None:
        steps_per_epoch = math.ceil(len(train) * fitted.store.visits / recipe.batch_size)
        epochs = max(recipe.epochs or 1, math.ceil(recipe.min_steps / steps_per_epoch))
    own_budget = on_equal_terms or options.epochs or options.minutes or options.recipe
    settings = TrainingSettings(
        recipe_name=recipe_name,
        epochs=epochs,
        minutes=options.minutes,
        balance=bool(options.balance),
        recipe=replace(recipe, arguments={}, augment_if_suited=()),  # Both have been applied.
        vectors=None if options.vectors is None else str(options.vectors),
        vectors_digest=fitted.vectors.digest() if fitted.vectors else None,
        max_length=options.max_length,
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
        reading=as_json({**dataset.reading, **task.settings(dataset.targets[train])}),
        seed=seed,
        training=as_json(asdict(settings)),
    )
    plan = Plan(config, dataset, split, kind, fitted, fitted.store, earlier)
    plan.check_memory()
    _advise(plan, options)
    return replace(plan, store=kind.training_store(fitted, choose_device(options.device)))


def _fitted_rows(split: Split, last_fit: bool) -> np.ndarray:
    return np.concatenate([split["train"], split["validation"]]) if last_fit else split["train"]


def _choose_model(kind: Kind, dataset: Dataset, options: TrainOptions) -> str:
    name = options.model or kind.choose_model(options, options.recipe)
    if options.model is None and options.backbone is None:
        logger.info(f"Chose the model {name} for {kind.name} input; {option('model')} overrides.")
    kind.check(dataset, name, model_class(name), options)
    if options.routing is not None:
        check_routing(name, options.routing)
    return name


def _choose_recipe(
    kind: Kind, model: type[Model], dataset: Dataset, examples: int, options: TrainOptions
) -> tuple[str, Recipe]:
    """Its name, and the recipe with the user's changes."""
    adapts = options.recipe in (None, "best")
    variant = _suited_recipe(kind, model, options, examples) if adapts else str(options.recipe)
    recipe = model.recipes[variant]
    recipe = replace(recipe, augment=kind.unasked_augmentation(dataset, recipe.augment))
    if not task_of(dataset).varies_unasked:
        recipe = replace(recipe, augment="none", augment_if_suited=())
    if adapts and recipe.augment != "none" and dataset.source in MIRRORABLE:
        recipe = replace(recipe, augment=f"{recipe.augment},flip")
    if variant == "best" and dataset.source in HANDWRITTEN and recipe.augment == "shift=2":
        recipe = replace(recipe, augment=f"{recipe.augment},{_ANOTHER_HAND}")
    changes = {key: getattr(options, key) for key in ("lr", "batch_size", "augment")}
    given = {key: value for key, value in changes.items() if value is not None}
    return options.recipe or variant, replace(recipe, **given)


def _suited_recipe(kind: Kind, model: type[Model], options: TrainOptions, examples: int) -> str:
    """The form of `default`, or of `best`, that suits the data: `small`, or `best-small`."""
    suits = {
        "finetune": bool(options.finetune),
        "scratch": options.vectors is None,
        kind.name: True,
        "few-images": examples < SMALL_RECIPE_EXAMPLES and kind.augments_unasked,
        "small": examples < SMALL_RECIPE_EXAMPLES,
        # A user's own sizes were meant for the network of `default`.
        "quick": not options.set,
    }
    prefix = f"{options.recipe}-" if options.recipe else ""
    names = (prefix + case for case in suits if suits[case])
    return next((name for name in names if name in model.recipes), options.recipe or "default")


def _advise(plan: Plan, options: TrainOptions) -> None:
    dataset, train = plan.dataset, plan.split["train"]
    plan.preprocessing.check_truncation(plan.store, np.arange(len(dataset)), dataset.name)
    serves_rare_classes = plan.fitted.model.model_class.class_offsets is not Model.class_offsets
    if not (options.balance or serves_rare_classes):
        plan.task.mention_imbalance(dataset.targets[train])
    from_files = Path(dataset.source).is_absolute()  # A named set has only its name.
    scarce = from_files and len(train) < FEW_EXAMPLES and not (options.backbone or options.init)
    if scarce and (backbone := plan.kind.suggested_backbone(dataset)):
        logger.info(
            f"With only {len(train):,} training examples, a pretrained encoder usually does much "
            f"better: add {option('backbone', backbone)} (a download of about 90 MB)."
        )
