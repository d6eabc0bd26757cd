"""Setting an option to the value that it already has changes nothing, for every model."""

import numpy as np
import pytest

import torchcaps
from torchcaps.data import read_dataset
from torchcaps.models import model_class
from torchcaps.training import TrainOptions
from torchcaps.training.plan import plan_run

pytestmark = [
    pytest.mark.usefixtures("reference_backend"),
    pytest.mark.filterwarnings("ignore::torchcaps.TorchcapsWarning"),
]


def images(count, shape=(1, 20, 20)):
    inputs = np.random.default_rng(0).integers(0, 256, (count, *shape), dtype=np.uint8)
    return inputs, np.arange(count) % 2


def assert_nothing_changes(data, **options):
    dataset = read_dataset(data)

    def planned(**more):
        return plan_run(dataset, TrainOptions(**{**options, **more})).config

    config = planned()
    recipe = config.training["recipe"]
    same = [
        {"set": config.arguments},
        {"set": {key: config.arguments[key] for key in {"iterations"} & config.arguments.keys()}},
        {"recipe": "default", "model": config.model},
        {"recipe": config.training["recipe_name"]},
        {key: recipe[key] for key in ("lr", "batch_size", "augment")},
        {"routing": config.arguments.get("routing")},
    ]
    for more in same:
        assert planned(**more) == config, more


@pytest.mark.parametrize("name", torchcaps.list_models())
def test_for_every_model(name, reviews_csv, request):
    model = model_class(name)
    if model.takes_backbone:
        backbone = request.getfixturevalue("bert")
        assert_nothing_changes(reviews_csv, model=name, backbone=backbone, finetune=True)
    elif model.segments:
        inputs = images(8)[0][:, 0]
        assert_nothing_changes((inputs, (inputs > 127).astype(np.uint8)), model=name)
    elif model.kind == "features":
        assert_nothing_changes(images(40, (5,)), model=name)
    else:
        assert_nothing_changes(reviews_csv if model.kind == "text" else images(40), model=name)


@pytest.mark.parametrize(
    "data",
    [images(7000), images(40, (2, 64)), images(20, (1, 16, 16, 16))],
    ids=["many", "signals", "volumes"],
)
def test_for_the_default_model(data):
    assert_nothing_changes(data)


def test_for_the_default_model_of_text(reviews_csv):
    assert_nothing_changes(reviews_csv)
