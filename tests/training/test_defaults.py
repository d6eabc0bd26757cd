"""What `train` chooses when it is told nothing."""

from dataclasses import replace

import numpy as np
import pytest

import torchcaps
from torchcaps.data import Dataset
from torchcaps.kinds.image.preprocessing import ImagePreprocessing
from torchcaps.training import TrainOptions
from torchcaps.training.plan import TrainingSettings, plan_run

pytestmark = pytest.mark.usefixtures("reference_backend")


def noise(shape, count=40):
    return Dataset(
        kind="image",
        source="noise",
        inputs=np.random.default_rng(0).integers(0, 256, (count, *shape), dtype=np.uint8),
        targets=np.arange(count) % 2,
        labels=("a", "b"),
        splits={"train": np.arange(count)},
    )


def planned(data, **options):
    config = plan_run(data, TrainOptions(**options)).config
    return config, TrainingSettings.of(config)


@pytest.mark.parametrize(
    ("shape", "trained_at"),
    [
        ((1, 28, 28), [1, 28, 28]),
        ((3, 8, 8), [3, 24, 24]),
        ((5, 100, 200), [5, 32, 64]),
        ((3, 8, 700), [3, 24, 64]),
    ],
)
def test_model_and_size_follow_the_images(shape, trained_at, caplog):
    caplog.set_level("INFO", "torchcaps")
    config, _ = planned(noise(shape))
    assert (config.model, config.arguments["input_shape"]) == ("mff-capsnet", trained_at)
    assert "Chose the model mff-capsnet" in caplog.text


def test_few_images_get_more_epochs_and_a_smaller_network():
    (few, short), (many, long) = (planned(noise((3, 16, 16), count)) for count in (40, 7000))
    assert (short.recipe_name, few.arguments["blocks"]) == ("few-images", [1, 1, 1])
    assert short.epochs == short.recipe.min_steps > 100 and short.recipe.prefer_last
    assert (long.recipe_name, long.epochs, many.arguments["quick"]) == ("quick", 29, True)


def test_the_papers_trunk_has_a_recipe_of_its_own():
    config, settings = planned(noise((3, 16, 16), 7000), recipe="narrow")
    assert (settings.recipe_name, config.arguments["blocks"]) == ("narrow", [3, 3, 2])


def test_a_preset_overrides_the_recipes_arguments():
    config, settings = planned(
        noise((1, 16, 16), 7000), model="cnn", set={"preset": "sabour-mnist"}
    )
    assert (settings.recipe_name, config.arguments["channels"]) == ("quick", [256, 256, 128])


@pytest.mark.parametrize("given", [{"num_classes": 5}, {"input_shape": [3, 9, 9]}])
def test_an_argument_that_the_data_overrules_is_refused(given):
    with pytest.raises(torchcaps.TorchcapsError, match="follows from the data"):
        planned(noise((3, 16, 16)), set=given)


def test_best_suits_the_data_and_holds_out_less_of_it():
    few, many = noise((1, 16, 16)), noise((1, 16, 16), 20_000)
    small, large = (planned(data, recipe="best")[1] for data in (few, many))
    assert (small.recipe_name, small.recipe.batch_size) == ("best-small", 32)
    assert (large.recipe_name, large.recipe.batch_size) == ("best", 128)
    usual, best = (plan_run(many, TrainOptions(recipe=name)).split for name in (None, "best"))
    assert (len(usual["validation"]), len(best["validation"])) == (2000, 1000)
    assert np.array_equal(usual["test"], best["test"])
    asked = TrainOptions.from_keywords({"recipe": "best", "val_fraction": 0.2})
    assert len(plan_run(many, asked).split["validation"]) == 4000


@pytest.mark.parametrize("recipe", [None, "best"])
def test_flips_follow_the_images_and_not_their_name(recipe):
    own = noise((1, 16, 16), 7000)
    assert planned(replace(own, source="cifar10"), recipe=recipe)[1].recipe.augment == "shift=2"
    own.inputs[::2, :, ::4] = 255
    assert planned(own, recipe=recipe)[1].recipe.augment == "shift=2,flip"
    assert planned(own, recipe=recipe, augment="shift=1")[1].recipe.augment == "shift=1"


@pytest.mark.parametrize("model", ["cnn", "mff-capsnet"])
def test_images_with_several_labels(tmp_path, model):
    targets = np.random.default_rng(1).random((80, 3)) < 0.5
    images = noise((3, 16, 16), 80).inputs // 8 + 200 * targets[..., None, None].astype(np.uint8)
    data = replace(noise((3, 16, 16), 80), inputs=images, targets=targets, labels=("r", "g", "b"))
    classifier = torchcaps.train(data, out=tmp_path, model=model, epochs=20, device="cpu")
    bright = np.full((1, 3, 16, 16), 215, np.uint8)
    assert classifier.predict(bright) == [["r", "g", "b"]]
    assert (
        0.5 < classifier.probabilities(bright).min() <= classifier.probabilities(bright).max() <= 1
    )


def test_too_large_a_size_is_refused_before_any_image_has_it(monkeypatch):
    monkeypatch.setattr(ImagePreprocessing, "encode_dataset", lambda *_: pytest.fail("encoded"))
    with pytest.raises(torchcaps.TorchcapsError, match="smaller image_size="):
        planned(noise((3, 16, 16)), image_size=10**6)


@pytest.mark.parametrize("channels", [3, 5])
def test_a_backbone_is_suggested_only_if_it_could_read_the_images(channels, caplog, tmp_path):
    caplog.set_level("INFO", "torchcaps")
    planned(replace(noise((channels, 16, 16)), source=str(tmp_path)))
    assert ("backbone=" in caplog.text) == (channels == 3)
