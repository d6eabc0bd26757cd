import copy

import pytest
import torch

from torchcaps import TorchcapsError, create_model
from torchcaps import functional as F
from torchcaps.bench import yardstick
from torchcaps.kinds.image.kind import enlarged_size
from torchcaps.models import ModelSpec

SMALL = {"conv_channels": 16, "primary_types": 4, "decoder_widths": [32]}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize(
    ("arguments", "count"),
    [
        ({}, 8_215_568),
        ({"class_bias": True, "init": "code"}, 8_215_728),
        ({"decoder": False}, 6_804_224),
        ({"input_shape": (1, 36, 36)}, 11_361_808),
    ],
)
def test_parameter_counts_are_the_papers(arguments, count):
    assert sum(p.numel() for p in create_model("capsnet", **arguments).parameters()) == count


def test_fused_model_equals_the_yardstick_in_float64():
    ours, theirs = create_model("capsnet"), yardstick.CapsNet().double()
    weights = {
        name.replace("classes.", "").replace("layers.", ""): tensor
        for name, tensor in ours.state_dict().items()
    }
    theirs.load_state_dict({**weights, "primary.weight": weights["primary.weight"] / 32})
    images, target = torch.rand(16, 1, 28, 28), torch.randint(10, (16,))
    with torch.profiler.profile() as profile:
        out = ours(images, target)
    used = {event.key.removeprefix("torchcaps_") for event in profile.key_averages()}
    assert used >= {"patch_conv", "tiled_conv", "squash", "route"}
    ours.loss(out, images, target).backward()
    scores, drawn = theirs(images.double(), target)
    (F.margin_loss(scores, target) + 0.0005 * (drawn - images).square().sum() / 16).backward()
    for found, exact in (
        (out.scores, scores),
        (out.reconstruction, drawn),
        (ours.conv.weight.grad, theirs.conv.weight.grad),
        (ours.primary.weight.grad * 32, theirs.primary.weight.grad),
        (ours.classes.weight.grad, theirs.weight.grad),
    ):
        assert (found - exact).norm() < 1e-3 * exact.norm()


def test_an_image_scores_the_same_alone_and_in_any_batch():
    model, images = create_model("capsnet"), torch.rand(37, 1, 28, 28)
    with torch.no_grad():
        together = model(images).scores
        for part in (slice(0, 1), slice(3, 8), slice(20, 37)):
            torch.testing.assert_close(
                model(images[part]).scores, together[part], atol=1e-4, rtol=0
            )


@pytest.mark.parametrize(("shape", "classes"), [((3, 24, 37), 2), ((5, 17, 17), 120)])
def test_any_image_shape_and_class_count(shape, classes):
    model = create_model("capsnet", num_classes=classes, input_shape=shape, class_dim=6, **SMALL)
    images = torch.rand(3, *shape)
    out = model(images, torch.tensor([0, 1, 1]))
    assert out.scores.shape == (3, classes)
    assert out.capsules.shape == (3, classes, 6)
    assert out.reconstruction.shape == images.shape
    assert model(images).reconstruction is None
    assert model(images[:0]).scores.shape == (0, classes)


def test_the_decoder_sees_one_capsule():
    model, capsules = create_model("capsnet", **SMALL), 0.1 * torch.randn(2, 10, 16)
    capsules[:, 4] *= 5
    alone = capsules * (torch.arange(10) == 4)[:, None]
    assert torch.equal(model.decode(capsules), model.decode(alone, torch.tensor([4, 4])))
    assert not torch.equal(model.decode(capsules), model.decode(capsules, torch.tensor([3, 3])))


def test_trace_holds_each_iteration():
    model = create_model("capsnet", **SMALL)
    first, _, last = model.trace(torch.rand(2, 1, 28, 28)).couplings["classes"]
    torch.testing.assert_close(first, torch.full((2, 6 * 6 * 4, 10), 0.1))
    assert last.std() > 0


def test_a_hundred_classes_learn_from_default_initial_values():
    model = create_model("capsnet", num_classes=100, input_shape=(1, 21, 21), **SMALL)
    images, target = (torch.rand(100, 1, 21, 21) < 0.2).float(), torch.arange(100)
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    for _ in range(80):
        optimizer.zero_grad()
        model.loss(model(images, target), images, target).backward()
        optimizer.step()
    assert (model(images).scores.argmax(1) == target).float().mean() > 0.9


def test_copies_and_autocast():
    model, images = create_model("capsnet", **SMALL), torch.rand(32, 1, 28, 28)
    with torch.autocast("cpu"):
        rough = copy.deepcopy(model)(images).scores
    torch.testing.assert_close(rough.float(), model(images).scores, atol=0.05, rtol=0)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"input_shape": (1, 8, 30)}, "8x30 are too small.*smallest that fits is 17x17"),
        ({"input_shape": (28, 28)}, r"\(channels, height, width\)"),
        ({"input_shape": (3, 4000, 4000), "num_classes": 100}, "GB of memory.*image_size="),
        ({"conv_channels": 10**30}, "too large for any memory"),
        ({"iteration": 2}, "did you mean iterations"),
        ({"iterations": "two"}, "iterations must be a whole number"),
        ({"decoder_widths": [8, 0]}, r"decoder_widths\[1\] must be a positive"),
        ({"init": "zeros"}, "one of scaled, code"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(TorchcapsError, match=message):
        create_model("capsnet", **arguments)


def test_bad_input():
    with pytest.raises(TorchcapsError, match=r"\(batch, 1, 28, 28\); got .* \(2, 28, 28\)"):
        create_model("capsnet", **SMALL)(torch.rand(2, 28, 28))
    with pytest.raises(TorchcapsError, match=r"the models are .*capsnet"):
        create_model("capsulenet")


def test_a_huge_batch_is_refused():
    with pytest.raises(TorchcapsError, match="batch_size="):
        ModelSpec.resolve("capsnet", {}).check_memory(batch_size=10**7)


def test_only_images_that_are_too_small_are_enlarged():
    assert enlarged_size(ModelSpec.resolve("capsnet", {}), (17, 40)) == (17, 40)
    height, width = enlarged_size(ModelSpec.resolve("capsnet", {}), (8, 16))
    assert height >= 17
    assert width == 2 * height


@pytest.mark.parametrize(
    ("preset", "shape", "classes", "children", "count"),
    [
        ("cifar10", (3, 32, 32), 10, 12 * 12 * 64, 62_464 + 10_617_344 + 11_796_480),
        ("svhn", (3, 32, 32), 10, 8 * 8 * 16, 15_616 + 497_760 + 491_520 + 3_715_584),
        ("smallnorb", (2, 48, 48), 5, 8 * 8 * 32, 41_728 + 5_308_672 + 1_310_720 + 2_665_984),
    ],
)
def test_presets_are_the_papers_networks(preset, shape, classes, children, count):
    with torch.device("meta"):
        model = create_model("capsnet", preset=preset, input_shape=shape, num_classes=classes)
    assert len(model.classes.weight) == children
    assert sum(p.numel() for p in model.parameters()) == count
    assert model.recipes[f"paper-{preset}"].arguments["preset"] == preset


def test_a_crop_neither_sees_nor_redraws_the_margins():
    model = create_model("capsnet", preset="smallnorb", input_shape=(2, 30, 33), **SMALL)
    images, target = torch.rand(2, 2, 30, 33), torch.tensor([0, 1])
    other = torch.rand_like(images)
    other[..., 5:25, 5:27] = images[..., 5:25, 5:27]
    first, second = (model.loss(model(x, target), x, target) for x in (images, other))
    assert first == second
    drawn = model(images, target).reconstruction
    assert drawn.shape == images.shape
    assert drawn[..., 5:25, 5:27].count_nonzero() == drawn.count_nonzero() == 2 * 2 * 20 * 22
    assert enlarged_size(ModelSpec.resolve("capsnet", {"preset": "smallnorb"}), (25, 25)) == (
        30,
        30,
    )
    with pytest.raises(TorchcapsError, match="crop must be a share"):
        create_model("capsnet", crop=24)


def test_the_cifar10_preset_ignores_the_light():
    model = create_model("capsnet", preset="cifar10", input_shape=(3, 32, 32), **SMALL)
    images = torch.rand(2, 3, 32, 32)
    torch.testing.assert_close(model(images / 2 + 0.2).scores, model(images).scores)
    assert model(torch.zeros_like(images)).scores.isfinite().all()


def test_smallnorb_ignores_an_images_brightness_and_contrast():
    model = create_model("capsnet", preset="smallnorb", input_shape=(2, 30, 30), **SMALL)
    images = torch.rand(2, 2, 30, 30)
    torch.testing.assert_close(model(images / 2 + 0.3).scores, model(images).scores)


def test_dropout_takes_whole_primary_capsules_and_only_in_training():
    model, seen = create_model("capsnet", dropout=0.25, **SMALL), []
    model.classes.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0] == 0))
    for mode in (True, False):
        model.train(mode)(torch.rand(20, 1, 28, 28))
    assert torch.equal(seen[0].all(-1), seen[0].any(-1)) and not seen[1].any()
    assert seen[0].float().mean().item() == pytest.approx(0.25, abs=0.03)


@pytest.mark.parametrize(("name", "sizes"), [("capsnet", SMALL), ("mff-capsnet", {"width": 0.125})])
def test_shared_matrices_serve_all_primary_capsules(name, sizes):
    model = create_model(name, input_shape=(1, 28, 28), shared=True, **sizes)
    shapes = {one.shape for key, one in model.named_parameters() if key.endswith("classes.weight")}
    assert shapes == {(10, 16, 8)}
    assert model(torch.rand(2, 1, 28, 28)).scores.shape == (2, 10)
