"""Choosing a model and spelling its command, without training."""

import shlex

import numpy as np
import pytest

from torchcaps import Model
from torchcaps.cli.train import train
from torchcaps.comparison.entrants import Entrants, baseline_options
from torchcaps.comparison.noise import Sample
from torchcaps.comparison.recommendation import choose, command
from torchcaps.comparison.verdict import Obstacle
from torchcaps.tasks import OneLabel
from torchcaps.training import TrainOptions

BUILT = {"capsule": "capsule-b", "text-cnn": "text-cnn", "tfidf": "logistic regression"}


def chosen(examples, mistakes, speed=1.0, size=1.0, obstacles=()):
    """`mistakes` are by model, in the order of BUILT. `speed` and `size` are text-cnn's."""
    sample = Sample(np.zeros(examples, int), OneLabel("ab"), None)
    decisions = [(np.arange(examples) < count).astype(int) for count in mistakes]
    estimates = {
        name: sample.estimates([one, one])["accuracy"]
        for name, one in zip(BUILT, decisions, strict=False)
    }
    models = {
        name: {"title": BUILT[name], "predict_examples_per_second": 1, "parameters": 1}
        for name in estimates
    }
    models["text-cnn"] |= {"predict_examples_per_second": speed, "parameters": size}
    return choose(models, ["capsule", "text-cnn"], "accuracy", estimates, sample, obstacles)


@pytest.mark.parametrize(
    ("case", "model", "words"),
    [
        ((1000, [50, 150], 9), "capsule", ["beats text-cnn (85.0%)", "9.0 times slower"]),
        ((1000, [50, 52], 3), "text-cnn", ["cannot tell it apart", "3.0 times faster"]),
        ((1000, [50, 52], 1, 0.25), "text-cnn", ["within a point", "4.0 times smaller"]),
        ((1000, [50, 52], 0.5, 0.25), "capsule", ["cannot tell it apart"]),
        ((1000, [50, 52], 1.2), "capsule", ["about as fast"]),
        ((100, [5, 7], 9), "capsule", ["cannot tell it apart from text-cnn (93.0%)"]),
        ((10_000, [500, 590], 9), "capsule", ["beats text-cnn"]),
        ((1000, [150, 200, 50]), "capsule", ["ahead by 10.0 points, more than chance explains"]),
        ((1000, [50, 200, 49]), "capsule", ["ahead by 0.1 points, which may be chance"]),
    ],
)
def test_accuracy_is_weighed_against_speed_and_size(case, model, words):
    name, reason = chosen(*case)
    assert name == model and all(one in reason for one in words), reason


def test_a_weak_comparison_claims_no_winner():
    name, reason = chosen(1000, [150, 50], obstacles=[Obstacle("one seed is few", "Give more.")])
    assert name == "text-cnn" and "beats" not in reason and "regression" not in reason
    assert "cannot tell the models apart, as one seed is few. Give more." in reason


def parsed(line):
    _, _, *arguments = shlex.split(line)
    given = train.make_context("train", arguments).params
    given.pop("modules", None)
    return given.pop("data"), TrainOptions.from_keywords(given)


def test_the_command_gives_train_the_same_options():
    shared = {"text_column": ["a b", "c"], "image_size": (8, 9), "balance": True, "seed": 0}
    own = {"set": {"widths": [1, 2], "decoder": False, "init": "scaled"}, "lr": 0.5}
    options = TrainOptions.from_keywords(shared | own | {"recipe": "paper"})
    for name, model, expected in [
        ("capsule", "capsnet", own | {"recipe": "paper"}),
        ("uniform", "capsnet", own | {"recipe": "paper", "routing": "uniform"}),
        ("cnn", "cnn", {}),
    ]:
        wanted = TrainOptions.from_keywords(shared | expected | {"model": model})
        built = Entrants({}, options, {}).options(name)
        assert parsed(command(model, "my $data's.csv", built)) == ("my $data's.csv", wanted)


class Mine(Model):
    kind = "text"

    def __init__(self, *, num_classes, vocab_size): ...

    def forward(self, tokens): ...


def test_data_in_memory_and_a_users_model(own_registry):
    line = command("cnn", ([], []), TrainOptions(epochs=2))
    assert line == "torchcaps.train(data, model='cnn', epochs=2)"
    options = TrainOptions(model=Mine)
    line = command(options.model, "a.csv", options)
    assert line == f"torchcaps train a.csv --import {__name__} --model Mine"


def test_baselines_share_only_the_recipe_best():
    recipes = [
        baseline_options("cnn", TrainOptions(recipe=one)).recipe for one in ("best", "paper")
    ]
    assert recipes == ["best", None]
