"""SegCaps, UCaps, U-Net and DeepCaps against their papers' sizes, and their losses."""

import pytest
import torch

from torchcaps import create_model
from torchcaps.models import model_class, segmenting
from torchcaps.models.quick_trunk import whitening_filters


@pytest.mark.parametrize(
    ("name", "arguments", "count"),
    [
        ("segcaps", {"decoder": False}, 1_416_112),
        ("segcaps", {}, 1_425_649),
        ("ucaps", {"decoder": False}, 6_531_927),
        ("ucaps", {}, 6_548_632),
        ("deepcaps", {"decoder": False}, 8_441_920),
        ("deepcaps", {"decoder": False, "input_shape": (3, 64, 64)}, 13_359_424),
    ],
)
def test_the_papers_parameters(name, arguments, count):
    with torch.device("meta"):
        assert sum(map(torch.numel, create_model(name, **arguments).parameters())) == count


@pytest.mark.parametrize("name", ["segcaps", "ucaps", "unet"])
@pytest.mark.parametrize(("space", "classes"), [((13, 18), 2), ((9, 10, 7), 3)])
def test_any_size_gets_a_score_for_each_pixel(name, space, classes):
    arguments = {**model_class(name).recipes["default"].arguments}
    arguments |= {"decoder": True} if name != "unet" else {}
    shape = (2, *[16] * len(space))
    model = create_model(name, num_classes=classes, input_shape=shape, **arguments)
    inputs, target = torch.rand(2, 2, *space), torch.randint(-1, classes, (2, *space))
    out = model(inputs, target)
    assert out.scores.shape == (2, classes, *space)
    model.loss(out, inputs, target).backward()
    assert all(one.grad.isfinite().all() and one.grad.any() for one in model.parameters())


def test_unknown_pixels_cost_nothing():
    target = torch.tensor([[[0, 1, -1]]])
    for last in (0.1, 0.9):
        scores = torch.tensor([[[[1.0, 0.0, last]], [[0.0, 1.0, 1 - last]]]])
        present = segmenting.one_hot(target, scores)
        assert (
            segmenting.cross_entropy(scores, present) == segmenting.dice_loss(scores, present) == 0
        )


def test_doubling_is_a_transposed_convolution():
    layer, x = segmenting.Doubling(3, 4, 3), torch.randn(2, 2, 3, 4, 3)
    weight = layer.weight.view(2, 2, 2, 4, 3).permute(4, 3, 0, 1, 2)
    wanted = torch.conv_transpose3d(x.movedim(-1, 1), weight, layer.bias, 2)
    torch.testing.assert_close(layer(x).movedim(-1, 1), wanted)


def test_deepcaps_decoder_is_not_told_the_class():
    model = create_model("deepcaps", stem_channels=8, types=(2, 2, 2, 2), num_classes=2).eval()
    capsules = torch.randn(1, 1, 32).repeat(2, 2, 1)
    first, second = model.decode(capsules, torch.tensor([0, 1]))
    assert first.shape == (1, 28, 28)
    torch.testing.assert_close(first, second)


def test_the_papers_deepcaps_starts_with_a_living_last_cell():
    torch.manual_seed(0)
    model, found = create_model("deepcaps"), []
    model.cells[3].pair.register_forward_hook(lambda *call: found.append(call[2]))
    model(torch.rand(4, 1, 28, 28))
    assert found[0].std(0).mean() > 0.05


@pytest.mark.parametrize("shape", [(1, 16, 16), (3, 32, 32), (5, 70, 40)])
@pytest.mark.parametrize("target", [torch.tensor([0, 2]), torch.tensor([[1, 1, 0], [0, 0, 0]])])
def test_the_quick_recipe_trains_every_weight(shape, target):
    arguments = model_class("mff-capsnet").recipes["quick"].arguments
    model = create_model("mff-capsnet", num_classes=3, input_shape=shape, **arguments)
    images = torch.rand(2, *shape)
    out = model(images, target)
    model.loss(out, images, target).backward()
    assert max(model.trunk.maps[0]) <= 24 and out.reconstruction.shape == (1, *shape)
    assert all(one.grad.isfinite().all() for one in model.parameters())


def test_whitening_evens_out_smooth_pictures():
    torch.manual_seed(0)
    steps = torch.arange(3.0, dtype=torch.float64)
    root = torch.linalg.cholesky(0.9 ** (steps - steps[:, None]).abs())
    patches = 0.06**0.5 * root @ torch.randn(20_000, 3, 3, dtype=torch.float64) @ root.T
    outputs = whitening_filters(12, 1)[:6].flatten(1) @ patches.flatten(1).T
    assert torch.allclose(outputs.cov(), torch.eye(6, dtype=torch.float64), atol=0.25)
