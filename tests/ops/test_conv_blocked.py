from functools import partial

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from torchcaps.ops.conv import choose, conv2d

SAME = {"stride": (1, 1), "padding": (1, 1)}
CASES = {"winograd": SAME, "unfolded": {"stride": (2, 2), "padding": (1, 1)}}
# Kernel, stride, padding, and how much the input exceeds the kernel.
axes = st.tuples(st.integers(1, 8), st.integers(1, 8), st.integers(0, 4), st.integers(0, 20))
layouts = st.sampled_from(["planes", "pixels", "sliced"])


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def laid_out(images, layout):
    if layout == "sliced":
        return images.repeat_interleave(2, 3)[..., ::2]
    return images.contiguous(memory_format=torch.channels_last) if layout == "pixels" else images


def both(method, layout="planes", **options):
    def convolve(method, images, weight, bias=None, addend=None):
        images = laid_out(images, layout)
        return conv2d(images, weight, bias, addend=addend, method=method, **options)

    return partial(convolve, method), partial(convolve, "direct")


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    st.integers(1, 5),
    st.sampled_from([16, 32, 48, 64]),
    st.sampled_from([16, 32, 80]),
    st.tuples(st.integers(1, 14), st.integers(1, 19) | st.just(70)),
    layouts,
    st.tuples(st.booleans(), st.booleans()),
)
def test_winograd_agrees_with_torch(agree, batch, channels, filters, sides, layout, extras):
    tensors = [torch.randn(batch, channels, *sides), torch.randn(filters, channels, 3, 3)]
    tensors.append(torch.randn(filters) if extras[0] else None)
    tensors.append(torch.randn(batch, filters, *sides) if extras[1] else None)
    agree(*both("winograd", layout, **SAME), tensors, 2e-5)
    tensors[0] = torch.randn(batch, channels, sides[0] + 2, sides[1] + 2)
    agree(*both("winograd", layout, padding=(0, 0)), tensors, 2e-5)


@settings(max_examples=80, derandomize=True, deadline=None)
@given(
    st.integers(1, 5),
    st.sampled_from([1, 3, 8, 21]),
    st.sampled_from([16, 48]),
    axes,
    axes,
    layouts,
)
def test_unfolded_agrees_with_torch(agree, batch, channels, filters, down, across, layout):
    kernel, stride, padding, excess = zip(down, across, strict=True)
    sides = [max(1, k + e - p) for k, p, e in zip(kernel, padding, excess, strict=True)]
    tensors = [torch.randn(batch, channels, *sides), torch.randn(filters, channels, *kernel)]
    agree(*both("unfolded", layout, stride=stride, padding=padding), tensors, 3e-6)


@pytest.mark.parametrize("layout", ["planes", "pixels", "sliced"])
def test_pointwise_agrees_with_torch(layout):
    tensors = [torch.randn(shape) for shape in ((3, 5, 4, 6), (7, 5, 1, 1), (7,), (3, 7, 4, 6))]
    fast, direct = both("pointwise", layout, relu=True)
    torch.testing.assert_close(fast(*tensors), direct(*tensors))


@pytest.mark.parametrize("method", CASES)
@pytest.mark.parametrize("threads", [1, 3])
def test_deep_sums_over_several_blocks_and_tasks(agree, monkeypatch, method, threads):
    monkeypatch.setattr(torch, "get_num_threads", lambda: threads)
    tensors = [torch.randn(7, 272, 23, 22), torch.randn(16, 272, 3, 3)]
    agree(*both(method, **CASES[method]), tensors, 2e-5)


@pytest.mark.parametrize("method", CASES)
@pytest.mark.parametrize("shape", ["whole", "broadcast"])
@pytest.mark.parametrize("wanted", range(3))
def test_one_gradient_alone(method, shape, wanted):
    tensors = [torch.randn(2, 16, 9, 9), torch.randn(32, 16, 3, 3)]
    out = conv2d(*tensors, **CASES[method])
    tensors.append(torch.randn(out.shape if shape == "whole" else (32, 1, 1)))
    tensors[wanted].requires_grad_()
    fast, direct = (
        torch.autograd.grad(f(*tensors[:2], addend=tensors[2]).square().sum(), tensors[wanted])[0]
        for f in both(method, **CASES[method])
    )
    assert (fast - direct).norm() < 1e-4 * direct.norm()


@pytest.mark.parametrize("method", CASES)
def test_second_derivatives(agree, method):
    def slope(convolve, images, weight):
        return torch.autograd.grad(
            convolve(images, weight).square().sum(), images, create_graph=True
        )[0]

    functions = [partial(slope, f) for f in both(method, **CASES[method])]
    agree(*functions, [torch.randn(2, 16, 7, 6), torch.randn(16, 16, 3, 3)], 2e-5)


@pytest.mark.parametrize(
    ("name", "rest"),
    [
        ("winograd_conv", (None, 0)),
        ("winograd_conv", (torch.ones(2, 16, 7, 6), 1)),
        ("unfolded_conv", ([2, 2], [1, 0])),
    ],
)
def test_operators_are_registered_soundly(name, rest):
    inputs = [torch.randn(shape, requires_grad=True) for shape in ((2, 16, 7, 6), (16, 16, 3, 3))]
    outcome = torch.library.opcheck(getattr(torch.ops.torchcaps, name), (*inputs, *rest))
    assert set(outcome.values()) == {"SUCCESS"}


@pytest.mark.parametrize(
    ("images", "weight", "stride", "padding", "method"),
    [
        ((128, 16, 32, 32), (16, 16, 3, 3), 1, 1, "winograd"),
        ((32, 256, 8, 8), (256, 256, 3, 3), 1, 1, "winograd"),
        ((1, 256, 8, 8), (256, 256, 3, 3), 1, 1, "direct"),
        ((128, 24, 32, 32), (24, 24, 3, 3), 1, 1, "direct"),
        ((128, 16, 32, 32), (16, 16, 3, 3), 1, 0, "winograd"),
        ((128, 16, 32, 32), (16, 16, 3, 3), 1, 2, "direct"),
        ((128, 16, 32, 32), (32, 16, 3, 3), 2, 1, "unfolded"),
        ((128, 16, 32, 32), (32, 16, 1, 1), 2, 0, "unfolded"),
        ((128, 16, 32, 32), (20, 16, 3, 3), 2, 1, "direct"),
        ((128, 3, 32, 32), (16, 3, 3, 3), 1, 1, "direct"),
    ],
)
def test_shapes_choose_the_method(images, weight, stride, padding, method):
    assert choose(images, weight, (stride, stride), (padding, padding)) == method


def test_a_shortcuts_gradients_are_added_in_place_and_the_callers_is_left_alone():
    images = torch.randn(2, 16, 8, 8, requires_grad=True)
    weight, upstream = torch.randn(16, 16, 3, 3), torch.randn(2, 8, 8, 16).permute(0, 3, 1, 2)
    kept = upstream.clone()

    def gradient(method):
        x = images
        for _ in range(2):
            x = conv2d(x, weight, padding=(1, 1), addend=x, method=method)
        return torch.autograd.grad(x, images, upstream)[0]

    with torch.profiler.profile() as profile:
        found = gradient("winograd")
    assert "aten::add_" in {event.key for event in profile.key_averages()}
    assert torch.equal(upstream, kept)
    torch.testing.assert_close(found, gradient("direct"), atol=1e-2, rtol=1e-3)
