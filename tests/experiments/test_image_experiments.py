from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.io import savemat
from torch.nn.functional import one_hot

from torchcaps import TorchcapsError, create_model
from torchcaps import functional as F
from torchcaps.experiments import EXPERIMENTS, records
from torchcaps.experiments.experiment import Record, Setup
from torchcaps.experiments.images import (
    affine,
    affnist,
    common,
    few_images,
    mnist,
    multimnist,
    overlaps,
    small_data,
)
from torchcaps.experiments.images.distortions import framed, seeded, shuffled, warped
from torchcaps.models import model_class, resolve_arguments
from torchcaps.models.recipe import choose_recipe
from torchcaps.training import TrainOptions

pytestmark = pytest.mark.usefixtures("reference_backend")


@pytest.fixture(autouse=True)
def empty_data_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCHCAPS_DATA", str(tmp_path))


def dots(count):
    """Centred one-pixel digits whose brightness tells their class, and one-hot targets."""
    classes, images = torch.arange(count) % 10, torch.zeros(count, 1, 36, 36)
    images[:, 0, 18, 18] = (classes + 1) / 10
    return images, one_hot(classes, 10).bool()


@pytest.mark.parametrize("budget", ["cpu", "paper"])
@pytest.mark.parametrize("name", ["mnist", "multimnist", "affine", "small-data", "mff"])
def test_real_budgets_name_real_settings(name, budget):
    trials = list(EXPERIMENTS[name].trials(Setup(budget, None)))
    assert len({records.stem(trial) for trial in trials}) == len(trials)
    for trial in trials:
        options = TrainOptions.from_keywords(trial.options)
        recipes, data = model_class(options.model).recipes, {"kind": "image", "examples": 100}
        recipe = recipes[
            choose_recipe(recipes, options.recipe, **data, vectors=False, finetune=False)
        ]
        resolve_arguments(options.model, {**recipe.arguments, **options.model_arguments()})
        replace(recipe, **options.recipe_changes())


def test_folds_of_few_images_test_each_image_once():
    data = common.read("mnist", True)
    folds = [few_images._fold(data, seed) for seed in range(3)]
    tested = [image.tobytes() for fold in folds for image in fold.inputs[fold.splits["test"]]]
    assert sorted(tested) == sorted(image.tobytes() for image in data.inputs)
    assert all(np.bincount(fold.targets[fold.splits["test"]]).tolist() == [4] * 3 for fold in folds)


def test_training_pairs_differ_in_class_and_move_apart():
    first, second, *targets = overlaps.Overlapping().examples(*dots(300), seeded(0))
    assert not (targets[0] & targets[1]).any()
    places = []
    for images, target in zip((first, second), targets, strict=True):
        torch.testing.assert_close(images.sum((1, 2, 3)), (target.int().argmax(1) + 1) / 10)
        places.append(images.nonzero()[:, 2:] - 18)
        assert places[-1].unique().tolist() == list(range(-4, 5))
    assert (places[0] == places[1]).all(1).sum() < 15


def test_a_digit_without_a_partner_stays_single():
    _, second, _, target = overlaps.Overlapping().examples(*dots(1), seeded(0))
    assert not second.any() and not target.any()


def test_each_capsule_redraws_its_own_digit():
    model = create_model("capsnet", input_shape=(1, 36, 36), **common._TINY["capsnet"])
    objective = overlaps.Overlapping()
    first, second, one, other = examples = objective.examples(*dots(8), seeded(0))
    out = model((first + second).clamp(max=1))
    errors = [
        (model.decode(out.capsules, target) - source).square().sum()
        for source, target in ((first, one), (second, other))
    ]
    expected = F.margin_loss(out.scores, one | other) + 0.0005 * sum(errors) / 8
    torch.testing.assert_close(objective.loss(model, examples, 0), expected, atol=1e-6, rtol=1e-6)


def test_making_pairs_reads_no_values():
    """A recorded GPU step must not, and tensors on the meta device have none."""

    class Generator(torch.Generator):
        device = torch.device("meta")

    examples = overlaps.Overlapping().examples(*(x.to("meta") for x in dots(4)), Generator())
    assert [tuple(x.shape) for x in examples] == [(4, 1, 36, 36)] * 2 + [(4, 10)] * 2


def test_fixed_pairs_are_clipped_and_repeatable():
    digits, classes = torch.full((20, 1, 28, 28), 200, dtype=torch.uint8), torch.arange(20) % 2
    pairs, again = (overlaps.fixed_pairs(digits, classes, 3, seeded(0)) for _ in range(2))
    assert pairs.classes.sum(1).tolist() == [1] * 60
    assert pairs.images().unique().tolist() == [0, 200, 255]
    assert torch.equal(pairs.images(), again.images())


def test_both_digits_must_be_named():
    scores, classes = torch.tensor([[0.1, 0.3, 0.9]] * 3), torch.tensor([[1, 2], [2, 1], [2, 0]])
    assert multimnist.both_right(scores, classes).tolist() == [True, True, False]


def test_warps_keep_all_ink_and_reach_every_edge():
    digits = framed(torch.full((200, 1, 20, 20), 255, dtype=torch.uint8), 28)
    images = warped(digits, 40, seeded(0))[:, 0].float()
    areas = images.sum((1, 2)) / (255 * 400)
    _, _, wide, tall = torch.rand(4, 200, generator=seeded(0)) * 0.4 + 0.8
    torch.testing.assert_close(areas, wide * tall, atol=0.03, rtol=0)
    assert all(
        edge.any() for edge in (images[:, 0], images[:, -1], images[..., 0], images[..., -1])
    )


def test_shuffling_moves_every_piece_whole():
    def pieces(images):
        return images[:, 0, 2:26, 2:26].unfold(1, 12, 12).unfold(2, 12, 12).reshape(-1, 4, 144)

    digits = torch.randint(256, (30, 1, 28, 28), dtype=torch.uint8, generator=seeded(0))
    same = (pieces(digits)[:, :, None] == pieces(shuffled(digits, seeded(0)))[:, None]).all(3)
    assert (same.sum(1) == 1).all() and (same.sum(2) == 1).all()
    assert not same.diagonal(dim1=1, dim2=2).any()


def test_networks_are_compared_at_one_validation_accuracy():
    trials = {trial.row: trial for trial in EXPERIMENTS["affine"].trials(Setup("cpu", None))}
    runs = {
        "CapsNet": [(96, 70), (98, 80)],
        "CNN": [(99, 70), (95, 50)],
        "Residual CNN": [(99, 90)],
    }
    found = EXPERIMENTS["affine"].findings(
        [
            Record(trials[row], 0, {(row, "Validation"): x, (row, "Affine"): y}, 0, "", [], {})
            for row in runs
            for x, y in runs[row]
        ]
    )
    assert [found.cells[f"{row}, matched", "Affine"] for row in runs] == [[80], [65], [90]]
    generated, unmatched = found.notes
    assert "not affNIST" in generated and "Residual CNN could not be matched" in unmatched


def test_real_affnist_files_take_the_place_of_ours(tmp_path):
    def first_trial():
        return next(iter(EXPERIMENTS["affine"].trials(Setup("cpu", None))))

    generated = first_trial()
    images = np.random.default_rng(0).integers(256, size=(6, 1, 40, 40), dtype=np.uint8)
    (folder := tmp_path / "affnist" / "test_batches").mkdir(parents=True)
    for name, rows in (("1.mat", slice(3)), ("2.mat", slice(3, 6))):
        content = {"image": images[rows].reshape(3, -1).T, "label_int": np.arange(6)[None, rows]}
        savemat(folder / name, {"affNISTdata": content})
    found, digits = affine._test_sets("smoke", tuple(affnist.find_files()))["Affine"]
    assert np.array_equal(found, images) and digits.tolist() == list(range(6))
    assert records.stem(first_trial()) != records.stem(generated)
    (note,) = affine._findings([Record(first_trial(), 0, {}, 0, "", [], {})]).notes
    assert "is affNIST, from 2" in note


def test_bad_affnist_files(tmp_path):
    (path := tmp_path / "affnist" / "training.mat").parent.mkdir()
    path.write_bytes(b"not MATLAB")
    with pytest.raises(TorchcapsError, match="no unpacked test files"):
        affnist.find_files()
    with pytest.raises(TorchcapsError, match="no readable affNIST file"):
        affnist.read_files([path])
    for pixels, label, message in ((784, 1, "1600 bytes"), (1600, 10, "other than 0 to 9")):
        content = {"image": np.zeros((pixels, 1), np.uint8), "label_int": label}
        savemat(path, {"affNISTdata": content})
        with pytest.raises(TorchcapsError, match=message):
            affnist.read_files([path])


def test_small_sets_are_balanced_and_drawn_by_the_seed():
    data = common.read("mnist", True)
    samples = [small_data.few(count, data, seed) for count, seed in ((2, 0), (4, 0), (2, 1))]
    assert np.bincount(samples[0].targets[samples[0].splits["train"]]).tolist() == [2, 2, 2]
    small, large, other = (set(one.digests[one.splits["train"]]) for one in samples)
    assert small < large < set(data.digests[data.splits["train"]]) and small != other


def test_mistakes_that_two_runs_share_add_no_noise_to_their_difference():
    worse, better = np.zeros((2, 10_000), bool)
    worse[:1000], better[9:1000], better[-4:] = True, True, True
    points, noise = mnist.gain([worse], [better])
    assert (points, noise) == pytest.approx((0.05, 13**0.5 / 100), rel=1e-3)
