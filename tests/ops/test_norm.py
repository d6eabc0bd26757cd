import copy
from functools import partial

import pytest
import torch
from torch import nn

from torchcaps.models.residual import NormReLU, normalise_and_pool
from torchcaps.ops import norm
from torchcaps.ops.norm import norm_relu, reference


@pytest.fixture(autouse=True)
def small_maps_are_fused(monkeypatch):
    torch.manual_seed(0)
    monkeypatch.setattr(norm, "_FUSED_FROM", 1)


def tensors_of(shape):
    return [torch.randn(shape) * 2 + 1, torch.randn(shape[1]), torch.randn(shape[1])]


def both(channels, training, *pooling):
    running = torch.randn(channels), torch.rand(channels) + 0.5

    def run(function, x, weight, bias, shift=None):
        moments = (moment.to(x.dtype, copy=True) for moment in running)
        return function(x, weight, bias, *moments, training, 0.1, 1e-3, shift, *pooling)

    return partial(run, norm_relu), partial(run, reference.norm_relu)


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("shape", [(1, 8, 1, 3), (3, 24, 7, 5), (9, 16, 24, 22), (3, 136, 11, 9)])
def test_agrees_with_torch(agree, shape, training):
    agree(*both(shape[1], training), tensors_of(shape), 1e-5)
    agree(*both(shape[1], training), [*tensors_of(shape), torch.rand(shape[1])], 1e-4)


@pytest.mark.parametrize("largest", [True, False])
@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize(
    ("shape", "window"),
    [
        ((9, 48, 24, 16), (2, 2)),
        ((2, 16, 8, 8), (8, 8)),
        ((3, 32, 1, 12), (1, 4)),
        ((3, 16, 7, 5), (2, 2)),
        ((3, 24, 4, 4), (2, 2)),
    ],
)
def test_pooling_agrees_with_torch(agree, shape, window, training, largest):
    sides = both(shape[1], training, window, largest)
    x, *vectors = tensors_of(shape)
    agree(*sides, [x, *vectors], 1e-5)
    agree(*sides, [x.round(), *vectors], 1e-5)  # Of equal values, the first gets the gradient.
    agree(*sides, [x, *vectors, torch.rand(shape[1])], 1e-4)


@pytest.mark.parametrize(
    "pool", [nn.MaxPool2d(2), nn.AvgPool2d((1, 3)), nn.MaxPool2d(2, 1), nn.AvgPool2d(2, 2, 1)]
)
@pytest.mark.parametrize("layer", [NormReLU(16), NormReLU(16, affine=False), nn.GroupNorm(4, 16)])
def test_any_pool_follows_any_norm(layer, pool):
    x = torch.randn(3, 16, 4, 6)
    torch.testing.assert_close(normalise_and_pool(layer, pool, x), pool(layer(x)))


@pytest.mark.parametrize(("watched", "side"), [(0, 4), (1, 2)])
def test_one_kernel_pools_unless_a_hook_would_notice(watched, side):
    modules, x, seen = (NormReLU(16), nn.MaxPool2d(2)), torch.randn(3, 16, 4, 4), []
    assert "Pool" not in normalise_and_pool(*modules, x).grad_fn.name()
    modules[watched].register_forward_hook(lambda module, given, out: seen.append(out.shape))
    normalise_and_pool(*modules, x)
    assert seen == [(3, 16, side, side)]


def test_channels_that_fill_no_vector_go_to_torch():
    tensors, (fast, exact) = tensors_of((4, 5, 6, 6)), both(5, True)
    assert torch.equal(fast(*tensors), exact(*tensors))


def test_the_kernel_runs_and_takes_any_layout():
    x, *vectors = tensors_of((4, 16, 6, 10))
    fast, exact = both(16, True)
    for view in (x, x[..., ::2], x.contiguous(memory_format=torch.channels_last)[1:, :, 1:]):
        out = fast(view.requires_grad_(), vectors[0][:1].expand(16), vectors[1])
        assert "torchcaps" in out.grad_fn.next_functions[0][0].name()
        torch.testing.assert_close(out, exact(view, vectors[0][:1].expand(16), vectors[1]))


def test_a_large_mean_and_a_constant_channel_keep_their_variance():
    x = torch.randn(16, 8, 32, 32) + 1e4
    x[:, 0], x[0, :, 0, 0] = 0.1, 0.1
    mean, variance = torch.zeros(8), torch.ones(8)
    out = norm_relu(x, torch.ones(8), torch.zeros(8), mean, variance, True, 1.0)
    torch.testing.assert_close(variance, x.double().var((0, 2, 3)).float(), rtol=1e-5, atol=1e-9)
    assert out[:, 0].abs().max() < 1e-4


@pytest.mark.parametrize("options", [(True,), (False, (2, 2), True), (False, (2, 2), False)])
@pytest.mark.parametrize("value", [torch.nan, torch.inf])
def test_nan_comes_through(options, value):
    x, *vectors = tensors_of((2, 16, 4, 4))
    x[1, 3, 2, 2], vectors[0] = value, vectors[0].abs()
    fast, exact = both(16, *options)
    assert torch.equal(fast(x, *vectors).isnan(), exact(x, *vectors).isnan())


@pytest.mark.parametrize(
    "options", [{}, {"momentum": None}, {"affine": False}, {"track_running_stats": False}]
)
def test_the_module_keeps_the_statistics_of_batch_norm(options):
    ours, theirs = NormReLU(16, **options), nn.BatchNorm2d(16, **options)
    for training in (True, True, False, True):
        x = torch.randn(3, 16, 4, 5) * 3 + 2
        torch.testing.assert_close(ours.train(training)(x), theirs.train(training)(x).relu())
        torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


def test_backward_in_evaluation_ignores_later_updates():
    layer, x = NormReLU(8).eval(), torch.randn(2, 8, 3, 3, requires_grad=True)
    (expected,) = torch.autograd.grad(copy.deepcopy(layer)(x).sum(), x)
    out = layer(x)
    layer.train()(x * 5)
    torch.testing.assert_close(torch.autograd.grad(out.sum(), x)[0], expected)


@pytest.mark.parametrize("options", [(True,), (False,), (True, (2, 1), True)])
def test_second_derivatives(agree, options):
    def slope(function, x, weight, bias):
        return torch.autograd.grad(function(x, weight, bias).pow(3).sum(), x, create_graph=True)[0]

    agree(*(partial(slope, f) for f in both(16, *options)), tensors_of((3, 16, 4, 5)), 1e-4)


@pytest.mark.parametrize(("shape", "channels"), [((4, 16, 3, 3), 8), ((1, 8, 1, 1), 8)])
def test_shapes_that_do_not_fit_never_reach_the_kernel(shape, channels):
    with pytest.raises((RuntimeError, ValueError), match=r"should contain|more than 1 value"):
        NormReLU(channels)(torch.ones(shape))


@pytest.mark.parametrize(
    "rest", [(None, 1e-5, None, [2, 1], True), (torch.ones(2, 16), 1e-5, torch.ones(16), [], False)]
)
def test_the_operator_is_registered_soundly(rest):
    inputs = [tensor.requires_grad_() for tensor in tensors_of((3, 16, 4, 5))]
    outcome = torch.library.opcheck(torch.ops.torchcaps.norm_relu, (*inputs, *rest))
    assert set(outcome.values()) == {"SUCCESS"}
