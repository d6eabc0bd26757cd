"""The networks of a comparison, each planned once per split and trained once per seed."""

from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from torchcaps.comparison import trees
from torchcaps.comparison.kept import identity
from torchcaps.comparison.linear import linear_name
from torchcaps.comparison.runner import continuing
from torchcaps.comparison.variants import Variants, naming
from torchcaps.data import Dataset, Split
from torchcaps.errors import TorchcapsError, option, warn
from torchcaps.models import list_models, model_class
from torchcaps.models.baseline import Baseline
from torchcaps.training import Outcome, TrainOptions, run_training
from torchcaps.training.api import quiet
from torchcaps.training.loop import DivergedError
from torchcaps.training.plan import Plan, plan_run
from torchcaps.validation import as_json

CAPSULE, UNIFORM = "capsule", "uniform"
_DETAILS = {
    UNIFORM: " without routing",
    "tfidf": " on word counts",
    "linear-probe": " on the encoder's features",
}


class Duration(NamedTuple):
    """The length of one training. One of the two is set."""

    epochs: int | None = None
    minutes: float | None = None


@dataclass(frozen=True)
class Entrants:
    """What is compared: the user's variants, or else a capsule model, its control and baselines.

    Attributes:
        plans: Of each network on the first split. The others are compared with the first.
        shared: The options of the comparison.
    """

    plans: dict[str, Plan]
    shared: TrainOptions
    variants: Variants

    @classmethod
    def plan(
        cls, dataset: Dataset, split: Split, shared: TrainOptions, variants: Variants
    ) -> "Entrants":
        if not variants:
            plans = plan_networks(dataset, split, shared)
            if "routing" not in plans[CAPSULE].config.arguments:  # A user's model has no control.
                del plans[UNIFORM]
            return cls(plans, shared, variants)
        plans = {}
        for name, options in variants.items():
            with naming(name), quiet() if plans else nullcontext():
                plans[name] = _plan(dataset, split, options)
        return cls(plans, shared, variants)

    @property
    def first(self) -> Plan:
        return next(iter(self.plans.values()))

    @property
    def rival(self) -> str | None:
        """The model that is no network."""
        return None if self.variants else self.first.kind.rival

    @cached_property
    def models(self) -> dict[str, str]:
        """What each network, and the rival, is built as."""
        models = {name: plan.config.model for name, plan in self.plans.items()}
        if self.rival:
            models[self.rival] = (
                trees.NAME if self.rival == "trees" else linear_name(self.first.task)
            )
        return models

    @cached_property
    def titles(self) -> dict[str, str]:
        """The one name by which the user reads of each."""
        if self.variants:
            return {name: name for name in self.plans}
        return {name: model + _DETAILS.get(name, "") for name, model in self.models.items()}

    @cached_property
    def identities(self) -> dict[str, str]:
        """Equal for networks that would train alike."""
        found = {}
        for name, plan in self.plans.items():
            options = self.options(name)
            timed = bool(options.minutes) if self.variants else not options.epochs
            found[name] = identity(plan, options, timed=timed)
        return found

    def options(self, name: str) -> TrainOptions:
        """Those with which `train` builds this network."""
        if self.variants:
            return self.variants[name]
        if name == UNIFORM:
            arguments = {key: one for key, one in self.shared.set.items() if key != "routing"}
            return replace(self.shared, routing=UNIFORM, set=arguments)
        return self.shared if name == CAPSULE else baseline_options(name, self.shared)

    def replanned(self, split: Split) -> dict[str, Plan]:
        """The same networks on another fold, whose training examples give the preprocessing."""
        plans: dict[str, Plan] = {}
        for name, plan in self.plans.items():
            if (options := self.options(name)).backbone is not None:
                plans[name] = replace(plan, split=split)  # Its features owe nothing to the split.
            elif name == UNIFORM and not self.variants:
                plans[name] = _with_uniform_couplings(plans[CAPSULE])
            else:
                with quiet():
                    plans[name] = _plan(plan.dataset, split, options)
        return plans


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
    capsule = _plan(dataset, split, options)
    plans = {CAPSULE: capsule, UNIFORM: _with_uniform_couplings(capsule)}
    if name := capsule.kind.baseline_model:
        with quiet():  # It would repeat what the capsule model's plan said.
            plans[name] = _plan(dataset, split, baseline_options(name, options))
        _warn_of_augmentation(capsule, plans[name])
    return plans


def _plan(dataset: Dataset, split: Split, options: TrainOptions) -> Plan:
    return plan_run(dataset, replace(options, epochs=None, minutes=None), split, equal_terms=True)


def train_plan(
    plan: Plan, options: TrainOptions, seed: int, budget: Duration, run: Path
) -> Outcome:
    """Train quietly, or go on with the run in that folder. The test split is left alone."""
    training = {**plan.config.training, **budget._asdict()}
    plan = replace(
        plan,
        config=replace(plan.config, seed=seed, training=training),
        split={**plan.split, "test": plan.split["test"][:0]},
    )
    with quiet():
        where = TrainOptions(
            **continuing(run),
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
    model.check_memory(1)  # A user's model may not take this routing.
    return replace(plan, config=config, fitted=replace(plan.fitted, model=model))


def _warn_of_augmentation(capsule: Plan, baseline: Plan) -> None:
    ours, theirs = (plan.settings.recipe.augment for plan in (capsule, baseline))
    parse = capsule.preprocessing.augmentation
    if parse(ours) != parse(theirs):
        warn(
            f"The recipes augment differently, which may explain a gap: {capsule.config.model} "
            f"has {ours}, and {baseline.config.model} has {theirs}. {option('augment')} gives "
            "both the same."
        )
