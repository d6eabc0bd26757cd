import itertools
from functools import partial

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from torchcaps import TorchcapsError, nn
from torchcaps import functional as F
from torchcaps.bench import yardstick
from torchcaps.ops import routing

BOTH = pytest.mark.parametrize("backend", ["reference", "fused"])
SHARING = pytest.mark.parametrize("shared", [True, False])


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@BOTH
def test_equals_the_yardstick(backend):
    layer = nn.ConvCaps1d(5, 8, 4, 6, 3, routing=nn.DynamicRouting(backend=backend))
    x = F.squash(torch.randn(3, 9, 5, 8))
    torch.testing.assert_close(layer(x), yardstick.conv_route_1d(x, layer.weight))


@BOTH
@SHARING
def test_each_window_is_routed_offset_first(backend, shared):
    options = {"shared": shared, "routing": nn.DynamicRouting(backend=backend)}
    layer = nn.ConvCaps2d(3, 4, 2, 5, (2, 3), (1, 2), **options)
    assert layer.weight.shape == ((2, 5, 4) if shared else (18, 2, 5, 4))
    x = F.squash(torch.randn(2, 4, 8, 3, 4))
    out, coupling = layer(x), layer.coupling(x)
    assert out.shape == (2, 3, 3, 2, 5)
    for row, column in itertools.product(range(3), range(3)):
        children = x[:, row : row + 2, 2 * column : 2 * column + 3].reshape(2, 18, 4)
        expected = F.dynamic_routing(children, layer.weight, backend="reference")
        torch.testing.assert_close(out[:, row, column], expected)
        expected = F.routing_coupling(children, layer.weight, backend="reference")
        torch.testing.assert_close(coupling[:, row, column], expected)


# Kernel, stride, padding, and how much the input exceeds the kernel.
axis = st.tuples(st.integers(1, 4), st.integers(1, 3), st.integers(0, 2), st.integers(0, 5))


@settings(max_examples=80, derandomize=True, deadline=None)
@given(
    axes=st.lists(axis, min_size=1, max_size=2),
    sizes=st.tuples(*map(st.sampled_from, ([1, 3, 17], [1, 5, 37], [3, 8, 16], [1, 6], [5, 16]))),
    switches=st.tuples(*[st.booleans()] * 5),
    iterations=st.integers(1, 3),
)
def test_kernels_agree_with_the_reference(agree, axes, sizes, switches, iterations):
    torch.manual_seed(0)
    kernel, stride, padding, excess = zip(*axes, strict=True)
    batch, types, in_dim, out_types, out_dim = sizes
    shared, zhao, masked, biased, scaled = switches
    x = F.squash(torch.randn(batch, *map(sum, zip(kernel, excess, strict=True)), types, in_dim))
    own = () if shared else (torch.Size(kernel).numel() * types,)
    weight = 0.1 * torch.randn(*own, out_types, out_dim, in_dim)
    biases = [0.05 * torch.randn(weight.shape[:-1]), 0.1 * torch.randn(out_types, out_dim)]
    options = routing.RoutingSettings(
        iterations, zhao, zhao, count_scaling="sqrt" if scaled else "none"
    )
    mask = torch.rand(x.shape[:-1]) < 0.7 if masked else None

    def route(backend, x, weight, vote_bias=None, bias=None):
        more = {"window": routing.Window(kernel, stride, padding), "mask": mask, "backend": backend}
        return routing.route(x, weight, options, vote_bias=vote_bias, bias=bias, **more)

    tensors = [x, weight, *biases] if biased else [x, weight]
    agree(partial(route, "fused"), partial(route, "reference"), tensors, 1e-4)


@BOTH
@SHARING
@pytest.mark.parametrize(("stride", "padding"), [(1, 0), (2, 0), (1, 1), (2, 1), (3, 2)])
def test_padded_examples_keep_their_own_windows(backend, shared, stride, padding):
    options = {"shared": shared, "routing": nn.DynamicRouting(backend=backend), "vote_bias": True}
    layer = nn.ConvCaps1d(2, 4, 3, 4, 3, stride, padding, **options)
    torch.nn.init.normal_(layer.vote_bias, std=0.1)
    lengths = torch.tensor([3, 4, 7, 10])
    x, mask = torch.randn(4, 10, 2, 4), torch.arange(10) < lengths[:, None]
    x[~mask] = torch.nan
    out, kept = layer(x.requires_grad_(), mask), layer.output_mask(mask)
    for row, length in enumerate(lengths):
        torch.testing.assert_close(out[row, kept[row]], layer(x[row, None, :length])[0])
    out.sum().backward()
    assert all(tensor.isfinite().all() for tensor in (out, x.grad, layer.weight.grad))


def test_output_mask_in_two_dimensions():
    layer, mask = nn.ConvCaps2d(1, 2, 1, 2, 3, 2, 1), torch.zeros(1, 9, 9, dtype=torch.bool)
    mask[:, :4, :7] = True
    expected = torch.zeros(1, 5, 5, dtype=torch.bool)
    expected[:, :2, :4] = True
    assert torch.equal(layer.output_mask(mask), expected)
    assert torch.equal(layer.output_mask(mask[..., None]), expected)


@SHARING
def test_neither_windows_nor_votes_are_kept(shared):
    layer, x = nn.ConvCaps1d(32, 16, 4, 16, 9, shared=shared), torch.randn(16, 48, 32, 16)
    kept = []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: kept.append(t.numel()), lambda _: None):
        layer(x.requires_grad_())
    windows = 16 * 40 * 9 * 32 * 16
    assert 0 < sum(kept) < windows / 2


def test_a_users_routing_gets_the_windows():
    class Uniform(nn.Routing):
        def forward(self, capsules, weight, **options):
            return F.dynamic_routing(capsules, weight, iterations=1, **options)

    own, ours = (
        nn.ConvCaps2d(2, 4, 3, 5, 3, 2, 1, routing=r) for r in (Uniform(), nn.DynamicRouting(1))
    )
    own.load_state_dict(ours.state_dict())
    x, mask = torch.randn(2, 5, 6, 2, 4), torch.rand(2, 5, 6) < 0.8
    torch.testing.assert_close(own(x, mask), ours(x, mask))


def test_wrong_shapes():
    layer = nn.ConvCaps1d(2, 4, 3, 4, 5)
    with pytest.raises(TorchcapsError, match=r"\(batch, length, 2, 4\); got \(1, 9, 4, 2\)"):
        layer(torch.ones(1, 9, 4, 2))
    with pytest.raises(TorchcapsError, match="smallest that fits is 5"):
        layer(torch.ones(1, 4, 2, 4))
    with pytest.raises(TorchcapsError, match="mask must be boolean"):
        layer.output_mask(torch.ones(1, 9))


@pytest.mark.parametrize(("name", "shape"), [("weight", (32, 16, 16, 16)), ("bias", (16,))])
def test_replaced_parameters_are_checked(name, shape):
    layer = nn.ConvCaps1d(32, 16, 16, 16, 3, shared=False, bias=True)
    setattr(layer, name, torch.nn.Parameter(torch.ones(shape)))
    with pytest.raises(TorchcapsError, match=f"{name} must be"):
        layer(torch.ones(8, 20, 32, 16))
