"""SegCaps's layers, and dilated and 3-D capsule convolutions."""

import copy
import itertools

import pytest
import torch

from torchcaps import TorchcapsError, nn
from torchcaps.functional import dynamic_routing, squash
from torchcaps.ops.conv.volumes import conv3d


def outputs_and_gradients(layer, x):
    x = x.detach().requires_grad_()
    out = layer(x)
    upstream = torch.linspace(-1, 1, out.numel()).view(out.shape).to(out)
    return [out, *torch.autograd.grad(out, [x, *layer.parameters()], upstream)]


def assert_kernel_matches_float64(layer, x):
    exact = copy.deepcopy(layer).double()
    exact.routing.backend = "reference"
    pairs = outputs_and_gradients(layer, x), outputs_and_gradients(exact, x.double())
    for found, wanted in zip(*pairs, strict=True):
        assert (found - wanted).norm() <= 2e-5 * wanted.norm()


@pytest.mark.parametrize(
    ("layer", "space", "sizes", "routing", "options"),
    [
        (nn.TypeConvCaps2d, (9, 7), (3, 4, 5, 6, 3, 1, 1), {}, {}),
        (nn.TypeConvCaps2d, (8, 8), (2, 8, 4, 16, 5, 2, 2), {"leaky": True}, {"bias": False}),
        (nn.TypeConvCaps2d, (5, 5), (1, 3, 1, 2, 1), {"iterations": 1}, {}),
        (nn.TypeConvCaps2d, (6, 6), (4, 3, 3, 3, 3), {"iterations": 4}, {"agreement": "cosine"}),
        (nn.TypeConvCaps3d, (4, 5, 3), (3, 8, 2, 4, 3, 1, 1), {"count_scaling": "sqrt"}, {}),
        (nn.TypeConvCaps3d, (5, 4, 4), (2, 3, 3, 4, 3, 2), {}, {"shared": False, "vote_bias": 1}),
        (nn.TypeConvTransposeCaps2d, (3, 5), (2, 4, 3, 4, 4, 2, 1), {"squash_constant": 0.5}, {}),
        (nn.TypeConvTransposeCaps3d, (2, 3, 2), (2, 4, 3, 4, 2, 2), {}, {"shared": False}),
    ],
)
def test_the_kernel_agrees_with_the_reference(layer, space, sizes, routing, options):
    torch.manual_seed(0)
    built = layer(*sizes, routing=nn.DynamicRouting(**routing, backend="fused"), **options)
    assert_kernel_matches_float64(built, squash(torch.randn(3, *space, *sizes[:2])))


def test_it_is_the_papers_routing_of_each_types_convolution():
    torch.manual_seed(0)
    layer, x = nn.TypeConvCaps2d(3, 4, 2, 5, 3), torch.randn(2, 3, 3, 3, 4)
    assert sum(map(torch.numel, layer.parameters())) == (9 * 4 + 1) * 2 * 5
    votes = torch.einsum("byxtd,cdyx->btc", x, layer.weight).unflatten(-1, (2, 5))
    logits = torch.zeros(2, 3, 2)
    for _ in range(3):
        couplings = logits.softmax(2)
        parents = squash(torch.einsum("btj,btje->bje", couplings, votes) + 0.1)
        logits = logits + torch.einsum("btje,bje->btj", votes, parents)
    torch.testing.assert_close(layer(x)[:, 0, 0], parents)
    torch.testing.assert_close(layer.coupling(x)[:, 0, 0], couplings)


def test_any_routing_gets_the_same_votes():
    class Own(nn.DynamicRouting):
        def forward(self, capsules, weight, **given):
            return dynamic_routing(capsules, weight, **given)

    usual, own = nn.TypeConvCaps2d(3, 4, 2, 5, 3), nn.TypeConvCaps2d(3, 4, 2, 5, 3, routing=Own())
    own.load_state_dict(usual.state_dict())
    x = torch.randn(2, 5, 4, 3, 4)
    torch.testing.assert_close(own(x), usual(x))
    for routing in (nn.SelfAttentionRouting(), nn.InvertedDotProductRouting(), nn.RandomRouting()):
        assert nn.TypeConvCaps2d(3, 4, 2, 5, 3, routing=routing)(x).shape == (2, 3, 2, 2, 5)


def test_lengths_survive_depth():
    torch.manual_seed(0)
    layers = [nn.TypeConvCaps2d(4, 8, 4, 8, 3, 1, 1, bias=False) for _ in range(10)]
    out = torch.nn.Sequential(*layers)(squash(torch.randn(1, 24, 24, 4, 8) / 8**0.5))
    assert 0.3 < out[:, 8:16, 8:16].norm(dim=-1).mean() < 0.95


def test_wrong_arguments_are_named():
    with pytest.raises(TorchcapsError, match=r"expects \(batch, height, width, 2, 4\)"):
        nn.TypeConvCaps2d(2, 4, 2, 4, 3)(torch.randn(1, 8, 5, 5))
    with pytest.raises(TorchcapsError, match="amend"):
        nn.TypeConvCaps2d(2, 4, 2, 4, 3, routing=nn.DynamicRouting(amend=True))
    with pytest.raises(TorchcapsError, match="dilation must be"):
        nn.ConvCaps2d(2, 4, 2, 4, 3, dilation=0)
    with pytest.raises(TorchcapsError, match="the smallest that fits is 5x5"):
        nn.ConvCaps2d(2, 4, 2, 4, 3, dilation=2)(torch.randn(1, 4, 4, 2, 4))


@pytest.mark.parametrize("shared", [True, False])
@pytest.mark.parametrize(
    ("layer", "space", "kernel", "stride", "padding", "dilation"),
    [
        (nn.ConvCaps1d, (11,), (3,), (2,), (2,), (3,)),
        (nn.ConvCaps2d, (7, 6), (3, 2), (1, 2), (1, 0), (2, 1)),
        (nn.ConvCaps3d, (4, 4, 5), (2, 3, 2), (1, 1, 2), (0, 1, 0), (1, 1, 1)),
        (nn.ConvCaps3d, (5, 4, 5), (2, 2, 2), (2, 1, 1), (1, 0, 0), (2, 1, 3)),
    ],
)
def test_each_window_is_routed_alone(layer, space, kernel, stride, padding, dilation, shared):
    torch.manual_seed(0)
    options = {
        "dilation": dilation,
        "shared": shared,
        "routing": nn.DynamicRouting(backend="fused"),
    }
    built, x = layer(2, 4, 3, 5, kernel, stride, padding, **options), torch.randn(2, *space, 2, 4)
    out = built(x)
    edges = [0] * 4 + [edge for edge in reversed(padding) for _ in range(2)]
    padded = torch.nn.functional.pad(x, edges)
    for place in itertools.product(*map(range, out.shape[1:-2])):
        axes = zip(place, kernel, stride, dilation, strict=True)
        window = [slice(at * step, at * step + size * gap, gap) for at, size, step, gap in axes]
        children = padded[:, *window].flatten(1, -2)
        torch.testing.assert_close(out[:, *place], dynamic_routing(children, built.weight))
    assert built.coupling(x).shape[:-2] == out.shape[:-2]
    assert_kernel_matches_float64(built, x)


@pytest.mark.parametrize(("channels", "stride"), [(1, 1), (16, 1), (16, 2)])
def test_volumes_are_convolved_as_torch_does(channels, stride):
    x, weight = torch.randn(2, channels, 9, 20, 24), torch.randn(16, channels, 3, 3, 3)
    wanted = torch.conv3d(x, weight, None, stride, 1)
    found = conv3d(x, weight, [stride] * 3, [1] * 3, addend=wanted)
    assert (found - 2 * wanted).norm() < 1e-5 * wanted.norm()
