import pytest
import torch

import torchcaps
from torchcaps import TorchcapsError, create_model
from torchcaps import functional as F
from torchcaps.models import ModelSpec

pytestmark = pytest.mark.usefixtures("reference_backend")
SMALL = {"width": 0.125, "blocks": [1, 1, 1]}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def count(module):
    return sum(parameter.numel() for parameter in module.parameters())


@pytest.mark.parametrize(
    ("name", "arguments", "expected"),
    [
        ("mff-capsnet", {}, 8_954_030),
        ("mff-capsnet", {"decoder": False}, 6_923_403),
        ("mff-capsnet", {"input_shape": (1, 28, 28)}, 8_491_692),
        ("cnn", {"preset": "sabour-mnist"}, 35_445_522),
        ("cnn", {"preset": "sabour-multimnist", "input_shape": (1, 36, 36)}, 24_563_978),
    ],
)
def test_parameter_counts(name, arguments, expected):
    with torch.device("meta"):
        assert count(create_model(name, **arguments)) == expected


def test_the_decoder_may_skip_part_of_a_training_batch():
    model = create_model("mff-capsnet", **SMALL, redrawn_share=0.25)
    images, target = torch.rand(6, 3, 32, 32), torch.arange(6)
    out = model(images, target)
    error = (out.reconstruction - images[:2]).square().sum() / 2
    expected = F.margin_loss(out.scores, target) + 0.0005 * error
    torch.testing.assert_close(model.loss(out, images, target), expected)
    assert len(model.eval()(images, target).reconstruction) == 6
    with pytest.raises(TorchcapsError, match="redrawn_share must be above 0"):
        create_model("mff-capsnet", redrawn_share=0)


def test_pooled_capsules_keep_their_grid_and_have_no_weights_for_places():
    model = create_model("mff-capsnet", **SMALL, pooled=True, shared=True).eval()
    assert list(model.trace(torch.rand(1, 3, 32, 32)).grids.values()) == [(4, 4, 32)] * 3
    branch, features = model.branches[0], torch.rand(1, 8, 32, 32)
    reversed_in_squares = features.unflatten(3, (4, 8)).flip(4).flatten(3)
    torch.testing.assert_close(branch(features), branch(reversed_in_squares))


def test_capsules_are_the_weighted_branches_joined_and_not_squashed_again():
    model, images = create_model("mff-capsnet", **SMALL).eval(), torch.rand(3, 3, 32, 32)
    out, trace = model(images), model.trace(images)
    assert out.capsules.shape == (3, 10, 48) and trace.branch_weights.shape == (3, 3)
    assert list(trace.grids.values()) == [(4, 4, 32)] * 3
    for k, (branch, features) in enumerate(zip(model.branches, model.trunk(images), strict=True)):
        assert features.shape[2:] == (32 >> k,) * 2
        primary = branch.primary(branch.norm(features)).flatten(1, 3)
        votes = torch.einsum("bid,ijed->bije", primary, branch.classes.weight)
        coupling = trace.couplings[f"branches.{k}.classes"][-1]
        parents = F.squash((coupling[..., None] * votes).sum(1))
        expected = trace.branch_weights[:, k, None, None] * parents
        torch.testing.assert_close(out.capsules[..., 16 * k : 16 * (k + 1)], expected)
    torch.testing.assert_close(out.scores, out.capsules.norm(dim=-1))


@pytest.mark.parametrize("shape", [(1, 1, 1), (1, 5, 7), (4, 33, 18), (3, 100, 61), (2, 1, 300)])
@pytest.mark.parametrize("name", ["mff-capsnet", "cnn"])
def test_any_size_trains_even_on_one_image(name, shape):
    model = create_model(name, num_classes=3, input_shape=shape, **SMALL)
    images, target = torch.rand(1, *shape), torch.tensor([2])
    out = model(images, target)
    assert out.scores.shape == (1, 3)
    assert name == "cnn" or out.reconstruction.shape == images.shape
    model.loss(out, images, target).backward()
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())


def test_each_part_can_be_removed():
    def built(**changes):
        return create_model("mff-capsnet", **SMALL, **changes)

    images = torch.rand(2, 3, 32, 32)
    assert built(fusion=False)(images).capsules.shape == (2, 10, 16)
    assert built(se=False).trace(images).branch_weights.eq(1).all()
    assert not any("shortcut" in name for name in built(residual=False).state_dict())
    dense = built(decoder_layers="dense")
    assert count(dense.decoder) == 481 * 512 + 513 * 1024 + 1025 * 3072
    with pytest.raises(TorchcapsError, match="decoder=False"):
        built(decoder=False).decode(torch.rand(2, 10, 48))


def test_large_images_with_many_classes_fit_or_are_refused_with_the_option():
    large = {"num_classes": 100, "input_shape": (3, 224, 224)}
    ModelSpec.resolve("mff-capsnet", {**large, "width": 0.25, "primary_types": 8}).check_memory(
        batch_size=16
    )
    with pytest.raises(TorchcapsError, match="image_size="):
        ModelSpec.resolve("mff-capsnet", {**large, "halvings": 0}).check_memory(batch_size=4096)


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("mff-capsnet", {"width": 0}, "width must be positive"),
        ("mff-capsnet", {"blocks": [2, 2]}, "blocks must be 3 numbers"),
        ("mff-capsnet", {"halvings": 9}, "halvings must be from 0 to 5"),
        ("cnn", {"layout": "plain", "kernel_sizes": [4, 3, 3]}, "3 odd numbers"),
        ("cnn", {"channels": []}, "at least one"),
    ],
)
def test_mistakes(name, arguments, message):
    with pytest.raises(TorchcapsError, match=message):
        create_model(name, **arguments)


def test_the_cnn_gives_probabilities():
    images = torch.rand(4, 1, 28, 28)
    one, several = (create_model("cnn", multi_label=m, **SMALL)(images) for m in (False, True))
    assert one.capsules is None and one.scores.sum(1).tolist() == pytest.approx([1] * 4)
    assert several.scores.sum(1).min() > 2


@pytest.mark.parametrize("recipe", ["narrow", "paper"])
@pytest.mark.parametrize("name", ["mff-capsnet", "cnn"])
def test_recipes_learn(tmp_path, bars_folder, name, recipe):
    options = {"epochs": 8, "batch_size": 12, "augment": "none", "set": SMALL, "device": "cpu"}
    torchcaps.train(bars_folder, out=tmp_path, model=name, recipe=recipe, **options)
    assert torchcaps.load(tmp_path).evaluate()["accuracy"] > 0.9


@pytest.mark.parametrize("name", ["mff-capsnet", "cnn"])
@pytest.mark.parametrize("shape", [(3, 32, 32), (1, 17, 45), (2, 1, 50), (1, 9, 16, 12)])
def test_max_pooling_takes_the_place_of_the_stages_strides(name, shape):
    model = create_model(name, input_shape=shape, max_pool=True, **SMALL)
    assert count(model) == count(create_model(name, input_shape=shape, **SMALL))
    inputs = torch.rand(2, *shape)
    assert model(inputs).scores.shape == (2, 10)
    assert [tuple(one.shape[2:]) for one in model.trunk(inputs)] == model.trunk.maps


@pytest.mark.parametrize("max_pool", [True, False])
def test_with_max_pooling_a_stage_ignores_the_order_within_squares(max_pool):
    stage = create_model("cnn", max_pool=max_pool, **SMALL).trunk.stages[1]
    features = torch.randn(2, 8, 6, 6)
    swapped = features[..., [1, 0, 3, 2, 5, 4]]
    assert torch.allclose(stage(features), stage(swapped), atol=1e-4) == max_pool


@pytest.mark.parametrize("max_pool", [False, True])
@pytest.mark.parametrize("pooled", [False, True])
@pytest.mark.parametrize("shape", [(3, 20, 33), (2, 1, 50), (1, 9, 16, 12)])
def test_shared_norms_change_what_shallow_branches_read_and_nothing_else(shape, pooled, max_pool):
    x, found = torch.rand(3, *shape), []
    for shared_norms in (False, True):
        torch.manual_seed(0)
        options = {"pooled": pooled, "max_pool": max_pool, "shared_norms": shared_norms}
        model = create_model("mff-capsnet", input_shape=shape, width=0.25, **options)
        found.append((model(x).capsules, model.trunk(x), model.trace(x).grids))
    (capsules, maps, grids), (shared_capsules, shared_maps, shared_grids) = found
    torch.testing.assert_close(shared_maps[2], maps[2])
    assert (shared_grids, shared_capsules.shape) == (grids, capsules.shape)
    assert all(
        own.min() < 0 == read.min() for own, read in zip(maps[:2], shared_maps, strict=False)
    )
