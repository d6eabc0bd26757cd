from functools import partial

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from torchcaps.ops.conv.volumes import choose, conv3d

channels = st.sampled_from([16, 32, 48])
# Kernel, stride, padding, and how much the input exceeds the kernel.
axes = st.tuples(st.integers(1, 4), st.integers(1, 3), st.integers(0, 2), st.integers(0, 7))
SAME = ((1, 1, 1), (1, 1, 1))
CASES = {"winograd": SAME, "unfolded": ((2, 2, 2), (1, 1, 1))}


def fast(method, stride, padding, volumes, weight, addend=None):
    return conv3d(volumes, weight, stride, padding, addend, method=method)


def exact(stride, padding, volumes, weight, addend=0):
    return torch.conv3d(volumes, weight, None, stride, padding) + addend


def check(agree, method, geometry, *shapes):
    torch.manual_seed(0)
    tensors = [torch.randn(shape) for shape in shapes]
    agree(partial(fast, method, *geometry), partial(exact, *geometry), tensors, 2e-5)


@settings(max_examples=40, derandomize=True, deadline=None)
@given(
    st.integers(1, 3),
    st.tuples(channels, channels),
    st.tuples(st.integers(1, 9), st.integers(1, 14) | st.just(41), st.integers(1, 19)),
    st.integers(1, 3),
)
def test_winograd_agrees_with_torch(agree, batch, sizes, sides, threads):
    shapes = [(batch, sizes[1], *sides), (*sizes, 3, 3, 3), (batch, sizes[0], *sides)]
    before = torch.get_num_threads()
    torch.set_num_threads(threads)  # Tasks then begin in the middle of a volume.
    try:
        check(agree, "winograd", SAME, *shapes[: 2 + batch % 2])
    finally:
        torch.set_num_threads(before)


@settings(max_examples=50, derandomize=True, deadline=None)
@given(st.integers(1, 3), st.tuples(channels, channels), st.tuples(axes, axes, axes))
def test_unfolded_agrees_with_torch(agree, batch, sizes, three):
    kernel, stride, padding, excess = zip(*three, strict=True)
    sides = [max(1, k + e - p) for k, p, e in zip(kernel, padding, excess, strict=True)]
    check(agree, "unfolded", (stride, padding), (batch, sizes[1], *sides), (*sizes, *kernel))


@pytest.mark.parametrize("sides", [(5, 9, 7), (1, 70, 1)])
def test_a_kernel_of_one_voxel(agree, sides):
    check(agree, "unfolded", ((1, 1, 1), (0, 0, 0)), (3, 32, *sides), (48, 32, 1, 1, 1))


@pytest.mark.parametrize("method", CASES)
@pytest.mark.parametrize("wanted", [0, 1])
def test_one_gradient_alone_and_its_own_gradient(method, wanted):
    tensors = [torch.randn(2, 16, 4, 5, 6), torch.randn(16, 16, 3, 3, 3)]
    asked, found = tensors[wanted].requires_grad_(), []
    for function in (partial(fast, method), exact):
        loss = function(*CASES[method], *tensors).square().sum()
        (first,) = torch.autograd.grad(loss, asked, retain_graph=True)
        (again,) = torch.autograd.grad(loss, asked, create_graph=True)
        found.append([first, *torch.autograd.grad(again.square().sum(), asked)])
    for ours, theirs in zip(*found, strict=True):
        assert (ours - theirs).norm() < 1e-4 * theirs.norm()


@pytest.mark.parametrize(
    ("channels", "side", "stride", "method"),
    [(16, 48, 1, "winograd"), (16, 48, 2, "unfolded"), (1, 48, 1, "direct"), (16, 4, 1, "direct")],
)
def test_shapes_choose_the_method(channels, side, stride, method):
    volumes, weight = (2, channels, side, side, side), (32, channels, 3, 3, 3)
    assert choose(volumes, weight, [stride] * 3, [1] * 3) == method
