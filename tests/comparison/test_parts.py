"""Folds, plans, budgets, linear models, entropy and the sentence, without training a network."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from torchcaps import TorchcapsError, TorchcapsWarning
from torchcaps.comparison import budget, verdict
from torchcaps.comparison.entrants import plan_networks
from torchcaps.comparison.folds import draw_splits
from torchcaps.comparison.linear import fit_probe
from torchcaps.comparison.measure import (
    PLAIN,
    coupling_entropy,
    distorted_tests,
    measure_tfidf,
)
from torchcaps.comparison.noise import Sample
from torchcaps.data import DataOptions, Dataset, read_dataset
from torchcaps.kinds.store import ArrayStore
from torchcaps.models import Trace
from torchcaps.runs import TrainingState
from torchcaps.tasks import OneLabel
from torchcaps.training import TrainOptions
from torchcaps.training.clock import Clock
from torchcaps.training.plan import TrainingSettings


def texts(count=120):
    """Three classes in the ratio 3:2:1, by customers who wrote four texts each."""
    targets = np.array([0, 0, 0, 1, 1, 2])[np.arange(count) // 4 % 6]
    return Dataset(
        kind="text",
        source="made up",
        inputs=[f"第{number}个很{'好坏贵'[label]}啊" for number, label in enumerate(targets)],
        targets=targets,
        labels=("a", "b", "c"),
        splits={"train": np.arange(count)},
        columns={"customer": [str(number // 4) for number in range(count)]},
    )


def planned(dataset, **keywords):
    options = TrainOptions.from_keywords(keywords)
    (split,) = draw_splits(dataset, options.data, None, 0)
    return plan_networks(dataset, split, options), options


@pytest.mark.parametrize("column", [None, "customer"])
def test_folds_test_each_example_once_and_are_stratified(column):
    data = texts()
    splits = draw_splits(data, DataOptions(group_column=column), 5, seed=0)
    assert sorted(np.concatenate([one["test"] for one in splits])) == list(range(120))
    for split in splits:
        assert sorted(np.concatenate(list(split.values()))) == list(range(120))
        assert np.bincount(data.targets[split["test"]]).tolist() == [12, 8, 4]
        assert len(split["validation"])
        if column:
            assert sum(len(set(members // 4)) for members in split.values()) == 30
    other = draw_splits(data, DataOptions(group_column=column), 5, seed=1)
    assert other[0]["test"].tolist() != splits[0]["test"].tolist()


@pytest.mark.filterwarnings("error")
def test_copies_share_a_fold():
    inputs = [f"text {n % 60}" for n in range(120)]
    for split in draw_splits(replace(texts(), inputs=inputs), DataOptions(), 3, 0):
        assert not {inputs[n] for n in split["test"]} & {inputs[n] for n in split["train"]}


def test_folds_warn_of_duplicates_and_refuse_too_few_groups():
    data = texts()
    with pytest.warns(TorchcapsWarning, match="Duplicates lie in different folds"):
        draw_splits(replace(data, inputs=["same"] * 120), DataOptions(), 2, 0)
    with pytest.raises(TorchcapsError, match="folds=31 needs as many groups, and there are 30"):
        draw_splits(data, DataOptions(group_column="customer"), 31, 0)


def test_the_capsule_models_options_leave_the_baseline_alone():
    plain, _ = planned(texts(), batch_size=8, balance=True)
    own = {"set": {"filters": 4}, "lr": 0.5, "recipe": "code", "routing": "self-attention"}
    with pytest.warns(TorchcapsWarning) as caught:
        plans, _ = planned(texts(), batch_size=8, balance=True, model="capsule-b", **own)
    assert any("augment differently" in str(one.message) for one in caught)
    assert plans["text-cnn"].config == plain["text-cnn"].config
    shared = TrainingSettings.of(plans["text-cnn"].config)
    assert (shared.recipe.batch_size, shared.balance) == (8, True)
    capsule, uniform = plans["capsule"].config, plans["uniform"].config
    assert capsule.arguments["routing"] == "self-attention"
    assert uniform == replace(capsule, arguments={**capsule.arguments, "routing": "uniform"})


def test_all_get_one_time_and_a_fast_model_also_tries_its_recipe(monkeypatch):
    plans, options = planned(texts())
    recipe_seconds = {"ngram-capsnet": 18, "text-cnn": 3}
    monkeypatch.setattr(budget, "recipe_epochs", lambda _: 4)
    monkeypatch.setattr(budget, "_epoch_seconds", lambda p, _: recipe_seconds[p.config.model] / 4)
    minutes, budgets = budget.equal_times(plans, options)
    seconds = {name: [round(60 * one.minutes) for one in parts] for name, parts in budgets.items()}
    assert 60 * minutes == pytest.approx(20)
    assert seconds == {"capsule": [20], "uniform": [20], "text-cnn": [5, 15]}


def test_a_slow_first_step_costs_no_time(monkeypatch):
    monkeypatch.setattr("torchcaps.training.clock.monotonic", iter([0, 100, 101]).__next__)
    state = TrainingState()
    clock = Clock(state, steps=None, minutes=1, closing_examples=0, started=None)
    clock.advance(1)
    clock.advance(1)
    assert (state.seconds, state.progress) == (1, pytest.approx(1 / 60, rel=0.1))


@pytest.mark.parametrize("val_fraction", [None, 0])
def test_tfidf_reads_text_without_spaces(val_fraction):
    plan = planned(texts(), val_fraction=val_fraction)[0]["capsule"]
    assert (
        measure_tfidf(plan, {}).decisions[PLAIN] == plan.dataset.targets[plan.split["test"]]
    ).all()


def test_the_probe_is_tuned_on_validation_alone():
    data, rows = texts(), np.random.default_rng(0).permutation(120)
    split = {"train": rows[:60], "validation": rows[60:90], "test": rows[90:]}
    pooled = {name: np.eye(3)[data.targets] for name in ("mean", "summary")}
    pooled["mean"][split["validation"]] = 0
    pooled["summary"][split["test"]] = 0
    assert fit_probe(pooled, data, split, "accuracy").settings["pooling"] == "summary"


def test_every_model_meets_the_same_distortions(bars_folder):
    plans, options = planned(read_dataset(bars_folder))
    ours, theirs = (distorted_tests(plans[name], options) for name in ("capsule", "cnn"))
    test = plans["cnn"].split["test"]
    plain, everything = plans["cnn"].store.batch(test), np.arange(len(test))
    for name in ("rotated", "scaled"):
        assert ours[name].batch(everything).equal(theirs[name].batch(everything))
        assert (ours[name].batch(everything) - plain).abs().mean() > 0.02


def test_entropy_skips_masked_children_and_rescales_the_others():
    model = torch.nn.Linear(1, 1)
    last = torch.tensor([[[0.2, 0.2], [0.0, 0.0], [3.0, -0.5]]])
    model.trace = lambda inputs: Trace({"layer": [torch.ones(1, 3, 2), last]})
    store = ArrayStore(np.zeros((2, 1)), torch.from_numpy)
    assert coupling_entropy(model, store, np.arange(2)) == pytest.approx(0.5)


def test_the_sentence_names_the_winner():
    found = {
        "tfidf": {"difference": -0.031, "outcome": "worse"},
        "uniform": {"difference": 0.02, "outcome": "better"},
    }
    assert verdict.sentence(
        found, "tfidf", {"tfidf": "an SVM"}, "macro_f1", [], identical=False
    ) == (
        "In macro-F1, capsules trail the best baseline, an SVM, by 3.1 points, which exceeds the "
        "noise; routing beats uniform couplings by 2.0 points, which exceeds the noise."
    )


@pytest.mark.parametrize(
    ("examples", "groups", "seeds", "reason"),
    [(99, 99, 5, "test examples (99;"), (900, 9, 5, "test groups (9;"), (900, 90, 1, "one seed")],
)
def test_too_little_is_an_obstacle(examples, groups, seeds, reason):
    sample = Sample(np.arange(examples) % 2, OneLabel("ab"), np.arange(examples) % groups)
    (obstacle,) = verdict.design_obstacles(sample, seeds, folded=False)
    assert reason in obstacle.reason
