"""The networks of a comparison, each planned once per split and trained once per seed."""

import tempfile
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from torchcaps.data import Dataset, Split
from torchcaps.errors import TorchcapsError, option, warn
from torchcaps.models import (
    list_models,
    model_class,
)
from torchcaps.models.baseline import Baseline
from torchcaps.training import Outcome, TrainOptions, run_training
from torchcaps.training.api import quiet
from torchcaps.training.loop import DivergedError
from torchcaps.training.plan import Plan, plan_run
from torchcaps.validation import as_json

CAPSULE, UNIFORM = "capsule", "uniform"


class Duration(NamedTuple):
    """The length of one training. One of the two is set."""

    epochs: int | None = None
    minutes: float | None = None


def check_model(name: str | None) -> None:
    """Refuse a `--model` that is unknown or has no capsules."""
    if name is not None and issubclass(model_class(name), Baseline):
        capsules = [one for one in list_models() if not issubclass(model_class(one), Baseline)]
        raise TorchcapsError(
            f"{name} is a baseline, and compare adds those itself. {option('model')} names the "
            f"capsule model: {', '.join(capsules)}."
        )


def baseline_options(name: str, options: TrainOptions) -> TrainOptions:
    """A value that suits the capsule model may break a baseline, or hold it back."""
    best = options.recipe == "best" and "best" in model_class(name).recipes
    recipe = options.recipe if best else None
    return replace(options, model=name, recipe=recipe, set={}, lr=None, routing=None)


def plan_networks(dataset: Dataset, split: Split, options: TrainOptions) -> dict[str, Plan]:
    """The plans by their names in the result. Each has its recipe's epochs as its budget.

    A capsule model whose couplings are uniform already, or that takes no `routing`, is the same
    object as its control.
    """
    options = replace(options, epochs=None, minutes=None)
    capsule = plan_run(dataset, options, split)
    plans = {CAPSULE: capsule, UNIFORM: _with_uniform_couplings(capsule)}
    if name := capsule.kind.baseline_model:
        with quiet():  # It would repeat what the capsule model's plan said.
            plans[name] = plan_run(dataset, baseline_options(name, options), split)
        _warn_of_augmentation(capsule, plans[name])
    return plans


def replan(plans: dict[str, Plan], split: Split, options: TrainOptions) -> dict[str, Plan]:
    """The same networks on another fold."""
    capsule = plans[CAPSULE]
    if options.backbone is None:  # The vocabulary must come from this fold's training texts.
        with quiet():
            return plan_networks(capsule.dataset, split, options)
    # An encoder's inputs and features owe nothing to the labels, so all folds share them.
    moved = {id(plan): replace(plan, split=split) for plan in plans.values()}
    return {name: moved[id(plan)] for name, plan in plans.items()}


def train_plan(plan: Plan, options: TrainOptions, seed: int, budget: Duration) -> Outcome:
    """Train quietly, in a folder that is gone afterwards. The test split is left alone."""
    training = {**plan.config.training, **budget._asdict()}
    plan = replace(
        plan,
        config=replace(plan.config, seed=seed, training=training),
        split={**plan.split, "test": plan.split["test"][:0]},
    )
    with tempfile.TemporaryDirectory(prefix="torchcaps-") as folder, quiet():
        where = TrainOptions(
            out=Path(folder, "run"),
            device=options.device,
            devices=options.devices,
            precision=options.precision,
            progress=options.progress,
        )
        try:
            return run_training(plan.dataset, where, plan=plan)
        except DivergedError as error:
            fix = f"Try another {option('seed')} or {option('augment')}."
            if not issubclass(model_class(plan.config.model), Baseline):
                fix = f"Give a {option('lr')} below {plan.settings.recipe.lr:g}."
            raise TorchcapsError(
                f"Training {plan.config.model} with seed {seed} came to NaN or infinity. {fix}"
            ) from error


def _with_uniform_couplings(plan: Plan) -> Plan:
    if plan.config.arguments.get("routing", UNIFORM) == UNIFORM:
        return plan
    model = plan.fitted.model.with_arguments(routing=UNIFORM)
    config = replace(plan.config, arguments=as_json(model.arguments))
    plan = replace(plan, config=config, fitted=replace(plan.fitted, model=model))
    plan.check_memory()
    return plan


def _warn_of_augmentation(capsule: Plan, baseline: Plan) -> None:
    ours, theirs = (plan.settings.recipe.augment for plan in (capsule, baseline))
    parse = capsule.preprocessing.augmentation
    if parse(ours) != parse(theirs):
        warn(
            f"The recipes augment differently, which may explain a gap: {capsule.config.model} "
            f"has {ours}, and {baseline.config.model} has {theirs}. {option('augment')} gives "
            "both the same."
        )
