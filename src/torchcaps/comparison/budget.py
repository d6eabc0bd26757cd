"""Paying first-call costs before any clock runs, and choosing the time of each training."""

import math
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from torchcaps.comparison.entrants import Duration, Entrants, train_plan
from torchcaps.comparison.runner import digest, read, write
from torchcaps.inference.scoring import BATCH_SIZE
from torchcaps.runs import TrainingState
from torchcaps.training import TrainOptions
from torchcaps.training.plan import Plan

# Fifteen trainings of this length leave a small data set well within ten minutes.
_USUAL_SECONDS = 25
_LEAST_EPOCHS = 3
_MOST_SECONDS = 600
# Validation adds about a tenth to the steps, and a timed run keeps some seconds for its end.
_VALIDATING, _CLOSING_SECONDS = 1.1, 2
_WARMING_STEPS, _TIMED_STEPS = 4, 20
Budgets = dict[str, list[Duration]]


def steps_per_epoch(plan: Plan) -> int:
    batch_size, examples = plan.settings.recipe.batch_size, len(plan.split["train"])
    examples *= plan.store.visits
    lone = batch_size > 1 and examples % batch_size == 1  # It joins the batch before.
    return max(1, math.ceil(examples / batch_size) - lone)


def recipe_epochs(plan: Plan) -> int:
    """What `train` would take by default."""
    return plan.settings.epochs or 1


def settle_budgets(entrants: Entrants, folder: Path) -> tuple[float | None, Budgets]:
    """The minutes that all networks have, if they do, and the trainings that each makes of them.

    A budget that rests on timings is kept in `folder`, so that a comparison goes on with the same.
    """
    shared, identities = entrants.shared, entrants.identities
    names = {identities[name]: name for name in entrants.plans}
    plans = {key: entrants.plans[name] for key, name in names.items()}
    for key, name in names.items():
        _warm_up(plans[key], entrants.options(name))
    if entrants.variants or shared.epochs:
        budgets = {}
        for name, plan in entrants.plans.items():
            own = entrants.options(name)
            epochs = None if own.minutes else own.epochs or recipe_epochs(plan)
            budgets[name] = [Duration(epochs, own.minutes)]
        return shared.minutes, budgets
    path = folder / f"{digest(list(plans), shared.minutes)[:24]}.json"
    if not (kept := read(path, lambda facts, _: facts["times"])):
        kept = equal_times(plans, shared)
        write(path, {"times": kept}, {})
    minutes, parts = kept
    return minutes, {
        name: [Duration(*one) for one in parts[key]] for name, key in identities.items()
    }


def equal_times(plans: Mapping[str, Plan], options: TrainOptions) -> tuple[float, Budgets]:
    """The minutes that each network has, and how each divides them."""
    paces = {
        name: (_epoch_seconds(plan, options), recipe_epochs(plan)) for name, plan in plans.items()
    }
    minutes = options.minutes or max(fitting_seconds(*pace) for pace in paces.values()) / 60
    budgets = {}
    for name, plan in plans.items():
        whole = _seconds(*paces[name]) / 60
        # A schedule stretched far beyond its recipe overfits: on TREC, text-cnn lost 1.3 and 2.0
        # points of validation accuracy in two seeds at 20 epochs against 6. So a fast model tries
        # both lengths within its time, and validation chooses.
        twice = 1.5 * whole < minutes and len(plan.split["validation"])
        parts = [whole, minutes - whole] if twice else [minutes]
        budgets[name] = [Duration(minutes=part) for part in parts]
    return minutes, budgets


def fitting_seconds(epoch_seconds: float, epochs: int) -> int:
    """The time for a whole recipe; of a long one, for its first few epochs.

    Example:
        >>> [fitting_seconds(seconds, 15) for seconds in (0.5, 3, 40, 4000)]
        [10, 25, 122, 600]
    """
    whole, least = _seconds(epoch_seconds, epochs), _seconds(epoch_seconds, _LEAST_EPOCHS)
    return math.ceil(min(whole, max(_USUAL_SECONDS, least), _MOST_SECONDS))


def _seconds(epoch_seconds: float, epochs: int) -> float:
    return epoch_seconds * epochs + _CLOSING_SECONDS


def _warm_up(plan: Plan, options: TrainOptions) -> None:
    """Take a few steps and score a few examples, so that kernels are compiled and loaded.

    Shapes choose the kernels, so this includes the short last batches.
    """
    batch_size = plan.settings.recipe.batch_size
    train, held = plan.split["train"], plan.split["validation"]
    steps = max(1, _WARMING_STEPS * batch_size // plan.store.visits) + len(train) % batch_size
    _rehearse(plan, options, _some(train, steps), _some(held, BATCH_SIZE + len(held) % BATCH_SIZE))


def _epoch_seconds(plan: Plan, options: TrainOptions) -> float:
    train, batch_size = plan.split["train"], plan.settings.recipe.batch_size
    timed = _some(train, math.ceil(_TIMED_STEPS * batch_size / plan.store.visits))
    epochs = math.ceil(_TIMED_STEPS / steps_per_epoch(plan))
    state = _rehearse(plan, options, timed, train[:0], epochs)
    step_seconds = state.history[-1]["seconds"] / (state.step - 1)  # The first is not timed.
    return _VALIDATING * step_seconds * steps_per_epoch(plan)


def _rehearse(
    plan: Plan, options: TrainOptions, train: np.ndarray, held: np.ndarray, epochs: int = 1
) -> TrainingState:
    brief = replace(plan, split={**plan.split, "train": train, "validation": held})
    unseen = replace(options, progress=False)
    with TemporaryDirectory(prefix="torchcaps-") as folder:
        return train_plan(brief, unseen, plan.config.seed, Duration(epochs), Path(folder)).state


def _some(indices: np.ndarray, count: int) -> np.ndarray:
    return np.sort(np.random.default_rng(0).permutation(indices)[:count])
