import pytest
import torch
from torch.nn import functional as plain

from torchcaps import TorchcapsError, create_model

pytestmark = pytest.mark.usefixtures("reference_backend")


def test_it_has_the_size_of_the_paper():
    model = create_model("efficient-capsnet")
    assert sum(parameter.numel() for parameter in model.parameters()) == 161_824


def test_it_follows_the_paper_layer_by_layer():
    torch.manual_seed(0)
    model = create_model("efficient-capsnet", decoder=True).double()
    for parameter in model.parameters():
        parameter.detach().add_(0.02 * torch.randn_like(parameter))
    x = images = torch.rand(3, 1, 28, 28, dtype=torch.float64)
    for stage, stride in zip(model.stages, (1, 1, 1, 2), strict=True):
        x = plain.conv2d(x, stage.conv.weight, stage.conv.bias, stride).relu()
        x = plain.batch_norm(x, None, None, stage.norm.weight, stage.norm.bias, training=True)
    assert x.shape == (3, 128, 9, 9)
    depthwise = model.primary_weight.permute(2, 0, 1)[:, None]
    x = plain.conv2d(x, depthwise, model.primary_bias, groups=128).reshape(3, 16, 8)
    length = x.norm(dim=-1, keepdim=True)
    expected = model.classes((1 - (-length).exp()) * x / length)
    out = model(images, torch.tensor([0, 1, 2]))
    torch.testing.assert_close(out.capsules, expected, rtol=0, atol=1e-9)
    assert out.reconstruction.shape == images.shape


@pytest.mark.parametrize("shape", [(1, 13, 13), (3, 32, 32), (3, 224, 150), (2, 16, 300)])
def test_any_size_that_fits_trains_even_on_one_image(shape):
    model = create_model("efficient-capsnet", num_classes=3, input_shape=shape)
    images, target = torch.rand(1, *shape), torch.tensor([2])
    model.loss(model(images, target), images, target).backward()
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())
    assert sum(parameter.numel() for parameter in model.parameters()) < 250_000


def test_too_small_an_image_is_refused():
    with pytest.raises(TorchcapsError, match="smallest that fits is 13x13"):
        create_model("efficient-capsnet", input_shape=(1, 12, 40))


@pytest.mark.parametrize(
    "layers, sides", [(1, (9, 9)), (7, (21, 21)), (7, (36, 36)), (6, (32, 96))]
)
def test_any_number_of_convolutions(layers, sides):
    model = create_model("efficient-capsnet", input_shape=(1, *sides), channels=[4] * layers)
    assert len(model.stages) == layers + 1
    assert model(torch.rand(1, 1, *sides)).scores.shape == (1, 10)
