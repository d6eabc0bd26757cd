"""Which augmentations `train` adds unasked, on few images."""

import numpy as np
import pytest
from sklearn.datasets import load_digits

from torchcaps.data import Dataset
from torchcaps.training import TrainOptions
from torchcaps.training.plan import plan_run

pytestmark = pytest.mark.usefixtures("reference_backend")
COUNT = 200
CLASSES = np.arange(COUNT) % 2


def added(images, targets=CLASSES, **options):
    data = Dataset(
        kind="image",
        source="made-up",
        inputs=images.clip(0, 255).astype(np.uint8)[:, None],
        targets=targets,
        labels=tuple(map(str, np.unique(targets))),
        splits={"train": np.arange(len(images))},
    )
    augment = plan_run(data, TrainOptions(**options)).settings.recipe.augment
    return {part.split("=")[0] for part in augment.split(",")} & {"flip", "vflip", "brightness"}


def noise():
    return np.random.default_rng(0).normal(100, 5, (COUNT, 24, 24))


def stripes():
    images = noise()
    images[CLASSES == 0, 2::5] += 100
    images[CLASSES == 1, :, 2::5] += 100
    return images


def test_textures_take_everything():
    assert added(stripes()) == {"flip", "vflip", "brightness"}


@pytest.mark.parametrize(("axes", "kept"), [((0, 1, 2), "vflip"), ((0, 2, 1), "flip")])
def test_left_and_right_are_not_mixed_up_nor_top_and_bottom(axes, kept):
    images = noise()
    images[CLASSES == 0, 8:16, 2:8] += 100
    images[CLASSES == 1, 8:16, 16:22] += 100
    assert added(images.transpose(axes)) == {kept, "brightness"}


def test_writing_is_never_mirrored():
    digits = load_digits()
    assert not added(16 * digits.images[:400], digits.target[:400]) & {"flip", "vflip"}


def test_classes_that_differ_in_brightness_keep_it():
    assert added(noise() + 15 * CLASSES[:, None, None]) == {"flip", "vflip"}


def test_nothing_is_added_where_no_class_can_be_seen():
    assert added(noise()) == added(np.zeros((COUNT, 24, 24))) == set()


@pytest.mark.parametrize("options", [{"augment": "shift=1"}, {"recipe": "small"}])
def test_the_users_choice_stands(options):
    assert added(stripes(), **options) == set()
