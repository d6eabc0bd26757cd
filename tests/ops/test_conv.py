from functools import partial

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from torchcaps.ops.conv import choose, conv2d

# Kernel, stride, padding, and how much the input exceeds the kernel.
axes = st.tuples(st.integers(1, 10), st.integers(1, 4), st.integers(0, 5), st.integers(0, 30))


def check(agree, method, batch, channels, filters, down, across, extras):
    torch.manual_seed(0)
    kernel, stride, padding, excess = zip(down, across, strict=True)
    size = [max(1, k + e - p) for k, p, e in zip(kernel, padding, excess, strict=True)]
    with_bias, channels_last, relu = extras
    images = torch.randn(batch, channels, *size)
    if channels_last:
        images = images.contiguous(memory_format=torch.channels_last)
    bias = torch.randn(filters) if with_bias else None
    convolve = partial(conv2d, stride=stride, padding=padding, relu=relu)
    tensors = [images, torch.randn(filters, channels, *kernel), bias]
    agree(partial(convolve, method=method), partial(convolve, method="direct"), tensors, 3e-4)


@settings(max_examples=80, derandomize=True, deadline=None)
@given(
    st.integers(1, 3),
    st.sampled_from([1, 5, 16, 80]),
    st.sampled_from([1, 7, 16, 64]),
    axes,
    axes,
    st.tuples(st.booleans(), st.booleans(), st.just(False)),
)
def test_tiled_agrees_with_torch(agree, batch, channels, filters, down, across, extras):
    check(agree, "tiled", batch, channels, filters, down, across, extras)


@settings(max_examples=30, derandomize=True, deadline=None)
@given(
    st.integers(1, 3),
    st.integers(1, 4),
    st.sampled_from([16, 48]),
    axes,
    axes,
    st.tuples(st.booleans(), st.booleans(), st.booleans()),
)
def test_patches_agree_with_torch(agree, batch, channels, filters, down, across, extras):
    check(agree, "patches", batch, channels, filters, down, across, extras)


@pytest.mark.parametrize("own", [False, True], ids=["torch's products", "our products"])
def test_tiled_on_any_processor(agree, monkeypatch, own):
    monkeypatch.setattr("torchcaps.ops.conv.cpu_products.is_wide_amd", lambda: own)
    axis = (9, 2, 1, 40)
    check(agree, "tiled", 19, 80, 80, axis, axis, (True, True, False))


def test_tiled_in_several_blocks_of_which_the_last_is_short(agree):
    axis = (5, 1, 2, 85)
    check(agree, "tiled", 3, 16, 64, axis, axis, (True, True, False))


@pytest.mark.parametrize("excess", [11, 19], ids=["one tile", "overlapping tiles"])
def test_tiled_when_it_writes_past_the_cache(agree, monkeypatch, excess):
    monkeypatch.setattr("torchcaps.ops.conv.cpu_transform._STREAMED_FROM", 0)
    axis = (9, 2, 0, excess)
    check(agree, "tiled", 3, 80, 64, axis, axis, (True, True, False))


@pytest.mark.parametrize("frozen", [0, 1])
def test_tiled_with_one_argument_frozen(frozen):
    tensors = [torch.randn(2, 16, 20, 20), torch.randn(16, 16, 9, 9)]
    wanted = tensors[1 - frozen].requires_grad_()
    fast, direct = (
        torch.autograd.grad(conv2d(*tensors, stride=(2, 2), method=method).sum(), wanted)[0]
        for method in ("tiled", "direct")
    )
    assert (fast - direct).norm() < 1e-4 * direct.norm()


@pytest.mark.parametrize(
    ("images", "weight", "stride", "method"),
    [
        ((128, 256, 20, 20), (256, 256, 9, 9), 2, "tiled"),
        ((8, 256, 88, 56), (256, 256, 9, 9), 2, "tiled"),
        ((1, 256, 20, 20), (256, 256, 9, 9), 2, "direct"),
        ((128, 256, 20, 20), (256, 256, 1, 1), 1, "direct"),
        ((128, 32, 8, 8), (96, 32, 1, 1), 1, "unfolded"),
        ((128, 24, 8, 8), (96, 24, 1, 1), 1, "pointwise"),
        ((128, 64, 32, 32), (256, 64, 8, 8), 8, "unfolded"),
        ((128, 64, 40, 40), (64, 64, 15, 15), 1, "direct"),
        ((128, 1, 28, 28), (256, 1, 9, 9), 1, "patches"),
        ((64, 16, 20, 20), (32, 16, 9, 9), 2, "direct"),
        ((128, 1, 28, 28), (250, 1, 9, 9), 1, "direct"),
    ],
)
def test_shapes_choose_the_method(images, weight, stride, method):
    assert choose(images, weight, (stride, stride), (0, 0)) == method


@pytest.mark.parametrize(("batch", "channels"), [(1, 8), (2, 40), (5, 16)])
def test_dots_agree_with_torch(batch, channels):
    tensors = torch.randn(batch, channels, 11, 16), torch.randn(12, channels, 7, 9), torch.randn(12)
    found = conv2d(*tensors, (2, 3), (1, 0), method="dots")
    exact = torch.conv2d(*(tensor.double() for tensor in tensors), (2, 3), (1, 0))
    assert found.shape == exact.shape
    assert (found - exact).norm() < 1e-6 * exact.norm()


def test_dots_serve_inference_only():
    assert choose((1, 256, 20, 20), (256, 256, 9, 9), (2, 2), (0, 0), backward=False) == "dots"
    weight = torch.randn(64, 256, 9, 9, requires_grad=True)
    conv2d(torch.randn(1, 256, 9, 9), weight).sum().backward()
    assert weight.grad.any()


@pytest.mark.parametrize(
    ("images", "weight", "bias"),
    [
        ((64, 64, 20, 20), (64, 256, 9, 9), 64),
        ((16, 3, 28, 28), (64, 1, 5, 5), 64),
        ((16, 1, 28, 28), (64, 1, 5, 5), 16),
        ((9999, 1, 2, 2), (64, 1, 9, 9), 64),
    ],
)
def test_shapes_that_do_not_fit_never_reach_a_kernel(images, weight, bias):
    with pytest.raises(RuntimeError, match=r"Given|Kernel size"):
        conv2d(torch.ones(images), torch.ones(weight), torch.ones(bias))
