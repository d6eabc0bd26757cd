"""One training of one model on one split, and all that is measured of it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from time import perf_counter
from typing import Any, Self, cast

import numpy as np
import torch

from torchcaps.comparison.budget import recipe_epochs, steps_per_epoch
from torchcaps.comparison.entrants import Duration, train_plan
from torchcaps.comparison.linear import Linear, fit_probe, fit_tfidf, pooled_rows
from torchcaps.comparison.runner import Arrays, Facts
from torchcaps.comparison.trees import fit_trees
from torchcaps.data.stored import StoredArrays
from torchcaps.explain.routing import evenness, short_lists
from torchcaps.explain.scored import plain_inference
from torchcaps.inference.device import choose_device
from torchcaps.inference.scoring import apply_model
from torchcaps.kinds import Store
from torchcaps.kinds.pretrained.features import FeatureStore
from torchcaps.kinds.store import ArrayStore
from torchcaps.kinds.text.tokens import Tokeniser
from torchcaps.models import Model
from torchcaps.models.memory import count_parameters
from torchcaps.training import TrainOptions
from torchcaps.training.api import quiet
from torchcaps.training.plan import Plan
from torchcaps.validation import as_json

PLAIN = "plain"
_DISTORTED_AT_ONCE = 64
_TRACED = 24


@dataclass(frozen=True, kw_only=True)
class Measured:
    """What one training gave.

    Attributes:
        decisions: On the test examples as they are (`PLAIN`), and under each distortion.
        epochs: How many a network completed, with fractions; `recipe_epochs` are its default.
        settings: What validation chose for a linear model.
    """

    decisions: dict[str, np.ndarray]
    parameters: int
    train_seconds: float
    predict_seconds: float
    train_examples: int
    epochs: float | None = None
    recipe_epochs: int | None = None
    entropy: float | None = None
    settings: dict[str, Any] = field(default_factory=dict)

    def stored(self) -> tuple[Facts, Arrays]:
        return as_json(vars(self) | {"decisions": list(self.decisions)}), self.decisions

    @classmethod
    def restore(cls, facts: Facts, arrays: Arrays) -> Self:
        decisions = {name: arrays[name] for name in facts.pop("decisions")}
        return cls(decisions=decisions, **facts)


def distorted_tests(plan: Plan, options: TrainOptions) -> dict[str, Store]:
    """The test examples under each of the kind's distortions, as the model takes them.

    Each example gets an amount of its own, the same for every model and seed.
    """
    test, stores = plan.split["test"], {}
    for name, distort in plan.preprocessing.distortions().items():
        arrays, generator = StoredArrays(), torch.Generator().manual_seed(int(test[0]))
        for start in range(0, len(test), _DISTORTED_AT_ONCE):
            batch = plan.fitted.store.batch(test[start : start + _DISTORTED_AT_ONCE])
            for example in distort(batch, generator).numpy():
                arrays.append(example)
        distorted = replace(plan.fitted, store=ArrayStore(arrays))
        with quiet():
            stores[name] = plan.kind.training_store(distorted, choose_device(options.device))
    return stores


def measure_network(
    plan: Plan,
    distorted: Mapping[str, Store],
    options: TrainOptions,
    seed: int,
    budgets: Sequence[Duration],
    runs: Path,
) -> Measured:
    """Train in `runs` for each budget, and test the one epoch that does best on validation."""
    outcomes = [
        train_plan(plan, options, seed, budget, runs / str(number))
        for number, budget in enumerate(budgets)
    ]
    criterion = plan.criterion
    kept = max(outcomes, key=lambda one: one.figures.get("validation", {}).get(criterion, 0))
    model, test = kept.classifier.model, plan.split["test"]
    scores, seconds = _timed(lambda: apply_model(model, plan.store, test))
    found = {name: apply_model(model, one, np.arange(len(test))) for name, one in distorted.items()}
    task = kept.classifier.task()
    return Measured(
        decisions={
            name: task.decide(one.numpy()) for name, one in {PLAIN: scores, **found}.items()
        },
        parameters=count_parameters(model),
        train_seconds=sum(one.state.history[-1]["seconds"] for one in outcomes),
        predict_seconds=seconds,
        train_examples=len(plan.split["train"]),
        epochs=sum(one.state.step for one in outcomes) / steps_per_epoch(plan),
        recipe_epochs=recipe_epochs(plan),
        entropy=coupling_entropy(model, plan.store, test),
    )


def measure_tfidf(plan: Plan, distorted: Mapping[str, Store]) -> Measured:
    """On the split of a network's plan, and with its tokens, which suit any script."""
    data, criterion, balance = plan.dataset, plan.criterion, plan.settings.balance
    return _measure_linear(
        plan,
        lambda: fit_tfidf(data, plan.split, criterion, balance=balance, tokeniser=Tokeniser()),
        {PLAIN: [data.inputs[index] for index in plan.split["test"]]},
    )


def measure_probe(plan: Plan, distorted: Mapping[str, Store]) -> Measured:
    """On the features in the plan of a frozen encoder."""
    criterion, balance = plan.criterion, plan.settings.balance
    pooled = cast(FeatureStore, plan.store).pooled()
    tests = {name: cast(FeatureStore, store).pooled() for name, store in distorted.items()}
    return _measure_linear(
        plan,
        lambda: fit_probe(pooled, plan.dataset, plan.split, criterion, balance=balance),
        {PLAIN: pooled_rows(pooled, plan.split["test"]), **tests},
    )


def measure_trees(plan: Plan, distorted: Mapping[str, Store]) -> Measured:
    """On the inputs that the network of the plan gets."""
    matrix = plan.store.batch(np.arange(len(plan.dataset))).flatten(1).numpy()
    criterion, balance = plan.criterion, plan.settings.balance
    return _measure_linear(
        plan,
        lambda: fit_trees(matrix, plan.dataset, plan.split, criterion, balance=balance),
        {PLAIN: matrix[plan.split["test"]]},
    )


def coupling_entropy(model: Model, store: Store, indices: np.ndarray) -> float | None:
    """The mean over routed layers and some of these examples, at the last iteration.

    It is 1 for uniform couplings, 0 if each child picks one parent, and None without routing.
    """
    device, found, lists = next(model.parameters()).device, [], short_lists(model)
    chosen = np.random.default_rng(0).permutation(indices)[:_TRACED]
    with plain_inference():
        # One at a time, since a convolutional layer also routes the padding of a batch.
        for index in chosen[:, None]:
            trace = model.trace(store.batch(index).to(device))
            for name, rounds in trace.couplings.items() if trace else ():
                found.append(evenness([rounds[-1].float().cpu().numpy()], lists.get(name)).entropy)
    return min(1.0, float(np.mean(found))) if found else None


def _measure_linear(plan: Plan, fit: Callable[[], Linear], tests: Mapping[str, Any]) -> Measured:
    model, train_seconds = _timed(fit)
    scores = {name: _timed(lambda one=one: model.scores(one)) for name, one in tests.items()}
    return Measured(
        decisions={name: model.task.decide(one) for name, (one, _) in scores.items()},
        parameters=model.parameters,
        train_seconds=train_seconds,
        predict_seconds=scores[PLAIN][1],
        train_examples=len(plan.split["train"]),
        settings=model.settings,
    )


def _timed(work: Callable[..., Any]) -> tuple[Any, float]:
    began = perf_counter()
    return work(), perf_counter() - began
