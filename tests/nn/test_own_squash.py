"""`squash=` on the primary layers and on dynamic routing."""

import pickle

import pytest
import torch

from torchcaps import TorchcapsError, nn
from torchcaps import functional as F

LAYERS = {
    "primary 1d": (lambda **o: nn.PrimaryCaps1d(3, 2, 4, 3, **o), (2, 3, 7)),
    "primary 2d": (lambda **o: nn.PrimaryCaps2d(3, 2, 4, 3, **o), (2, 3, 7, 5)),
    "primary 3d": (lambda **o: nn.PrimaryCaps3d(3, 2, 4, 3, **o), (2, 3, 4, 4, 4)),
    # Large enough for the kernels, which must stand back.
    "dense": (lambda **o: nn.DenseCaps(99, 8, 9, 4, routing=nn.DynamicRouting(**o)), (16, 99, 8)),
    "conv": (
        lambda **o: nn.ConvCaps1d(2, 3, 5, 4, 2, routing=nn.UniformRouting(**o)),
        (2, 6, 2, 3),
    ),
}
each_layer = pytest.mark.parametrize(("make", "shape"), LAYERS.values(), ids=LAYERS)


@each_layer
def test_it_takes_the_place_of_the_usual_one(make, shape):
    own, usual = make(squash=lambda total: F.squash(total, constant=0.3)), make(squash_constant=0.3)
    own.load_state_dict(usual.state_dict())
    x = torch.randn(shape)
    torch.testing.assert_close(own(x), usual(x), rtol=1e-4, atol=1e-5)
    if hasattr(own, "couplings"):
        torch.testing.assert_close(own.couplings(x), usual.couplings(x), rtol=1e-4, atol=1e-5)


@each_layer
def test_a_module_is_trained_and_pickled_with_its_layer(make, shape):
    layer = pickle.loads(pickle.dumps(make(squash=torch.nn.LayerNorm(4))))
    layer(torch.randn(shape)).pow(3).sum().backward()
    (gain,) = (one for name, one in layer.named_parameters() if name.endswith("squash.weight"))
    assert gain.grad.all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"squash": "tanh"}, "must be a function"),
        ({"squash": torch.nn.Tanh}, "must be a function"),
        ({"squash": torch.tanh, "squash_constant": 0.5}, "give it or squash"),
        ({"squash": lambda total: total.norm(dim=-1)}, "must keep the shape"),
        ({"squash": torch.tanh, "backend": "fused"}, "usual squash built in"),
    ],
)
def test_mistakes(options, message):
    make, shape = LAYERS["dense"]
    with pytest.raises(TorchcapsError, match=message):
        make(**options)(torch.randn(shape))
