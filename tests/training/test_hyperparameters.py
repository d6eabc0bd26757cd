"""Every setting of a recipe, and of the loss, is in the user's reach."""

import pytest
import torch

import torchcaps
from torchcaps import Recipe, TorchcapsError
from torchcaps.data import read_dataset
from torchcaps.functional import margin_loss, spread_loss
from torchcaps.training import TrainOptions
from torchcaps.training.plan import plan_run

pytestmark = pytest.mark.usefixtures("reference_backend")


@pytest.fixture(scope="module")
def planned(bars_folder):
    dataset = read_dataset(bars_folder)
    return lambda **options: plan_run(dataset, TrainOptions.from_keywords(options)).config


def test_a_setting_changes_nothing_else(planned):
    plain, changed = planned(), planned(set={"recipe.weight_decay": 0.3})
    assert changed == planned(weight_decay=0.3)
    assert changed.arguments == plain.arguments
    recipe = plain.training["recipe"] | {"weight_decay": 0.3}
    assert changed.training == plain.training | {"recipe": recipe}


def test_a_recipe_object_keeps_the_network_and_the_length_unless_it_names_them(planned):
    plain, own = planned(), planned(recipe=Recipe(lr=0.02, batch_size=32, schedule="cosine"), lr=1)
    assert (own.arguments, own.training["epochs"]) == (plain.arguments, plain.training["epochs"])
    wanted = {"lr": 1, "schedule": "cosine", "muon": 0, "augment": "none"}
    assert wanted.items() <= own.training["recipe"].items()
    named = planned(recipe="paper")
    given = planned(recipe=torchcaps.models.model_class(named.model).recipes["paper"])
    assert given.arguments == named.arguments
    assert given.training | {"recipe_name": "paper"} == named.training


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"recipe.decay": 1}, "no setting 'decay'"),
        ({"recipe.weight_decay": -1}, "weight_decay must be 0 or more"),
        ({"recipe.betas": [0.9, 1]}, "betas must be at least 0 and below 1"),
        ({"recipe.schedule": "fast"}, "one of linear, cosine"),
        ({"recipe.last_fit": True}, "no last_fit"),
        ({"weight_decay": 0.1}, "did you mean recipe.weight_decay"),
        ({"negative_margin": 0.95}, "below positive_margin"),
    ],
)
def test_a_bad_setting_is_named(planned, settings, message):
    with pytest.raises(TorchcapsError, match=message):
        planned(set=settings)


def test_the_decay_shrinks_the_weights_and_resuming_keeps_it(bars_folder, tiny, tmp_path):
    def trained(name, decay, **more):
        options = {**tiny, "out": tmp_path / name, "epochs": 2, "weight_decay": decay}
        return torchcaps.train(bars_folder, **options, **more).model.conv.weight.norm()

    decayed = trained("decayed", 20)
    assert decayed < trained("plain", 0) / 2
    assert trained("decayed", 20, resume=True) == decayed
    with pytest.raises(TorchcapsError, match=r"recipe.weight_decay': 20.0"):
        trained("decayed", 1, resume=True)


@pytest.mark.parametrize(
    "name", ["capsnet", "efficient-capsnet", "mff-capsnet", "deepcaps", "capsule-a", "capsule-b"]
)
def test_the_margins_reach_the_loss(name):
    margins = {"positive_margin": 0.7, "negative_margin": 0.2, "negative_weight": 2.0}
    sizes = {"vocab_size": 9, "orphan": False} if name.startswith("capsule-") else {}
    with torch.device("meta"):
        model = torchcaps.create_model(name, num_classes=3, **sizes, **margins)
    scores, target = torch.tensor([[0.5, 0.6, 0.15]]), torch.tensor([0])
    loss = model.loss(torchcaps.Output(scores), scores, target, 0.0)
    assert loss == margin_loss(scores, target, **margins) == pytest.approx(0.2**2 + 2 * 0.4**2)


def test_the_spread_loss_has_margins_too():
    with torch.device("meta"):
        model = torchcaps.create_model("matrix-capsnet", spread_margins=(0.25, 0.75))
    scores, target = torch.tensor([[0.5, 0.6, 0.15]]), torch.tensor([0])
    loss = model.loss(torchcaps.Output(scores), scores, target, 0.5)
    assert loss == spread_loss(scores, target, margin=0.5)
