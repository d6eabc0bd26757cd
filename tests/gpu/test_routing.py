"""The Triton kernels against the float64 reference, and among the rest of PyTorch.

Without a GPU, `tests/ops/test_triton.py` runs this file in Triton's interpreter.
"""

import copy
import os
import warnings
from contextlib import contextmanager

import pytest
import torch
from torch.utils.checkpoint import checkpoint

from torchcaps import TorchcapsError, nn
from torchcaps import functional as F
from torchcaps.ops.backend import use_backend
from torchcaps.ops.gpu import trial
from torchcaps.ops.routing import gpu_plan

INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"
DEVICE = "cpu" if INTERPRETED else "cuda"
if not (INTERPRETED or torch.cuda.is_available()):
    pytest.skip("needs a CUDA GPU", allow_module_level=True)
launch = pytest.importorskip("torchcaps.ops.gpu.launch", reason="needs Triton")
real_gpu = pytest.mark.skipif(INTERPRETED, reason="needs a CUDA GPU")
both_kinds = pytest.mark.parametrize("shared", [False, True], ids=["own", "shared"])

EVERYTHING = {"leaky": True, "amend": True, "squash_constant": 0.5, "count_scaling": "sqrt"}
BIASES = {"vote_bias": True, "bias": True}


@pytest.fixture(autouse=True)
def poisoned_buffers(monkeypatch):
    """Kernels get buffers full of NaN, so that an element they fail to write shows."""
    torch.manual_seed(0)
    empty = launch.empty
    monkeypatch.setattr(launch, "empty", lambda *arguments: empty(*arguments).fill_(torch.nan))


def routing(iterations=3, **options):
    return nn.DynamicRouting(iterations, **options)


def plain_layer(shared, children=5):
    """Tests of anything but sizes use this one, since each configuration is compiled apart."""
    return nn.DenseCaps(None if shared else children, 8, 3, 16).to(DEVICE)


def children(*shape):
    return (torch.randn(shape) * 0.5 / shape[-1] ** 0.5).to(DEVICE)


def results(layer, x, mask=None, backend="fused"):
    x = x.detach().requires_grad_()
    with use_backend(backend):
        out = layer(x, mask)
    upstream = torch.randn(out.shape, generator=torch.Generator().manual_seed(1)).bfloat16()
    return [out.detach(), *torch.autograd.grad(out, [x, *layer.parameters()], upstream.to(out))]


def assert_near(found, expected, tolerance=1e-4):
    for a, b in zip(found, expected, strict=True):
        assert a.shape == b.shape
        assert (a.double() - b).norm() <= tolerance * b.double().norm() + 1e-9


def assert_agrees(layer, x, mask=None, tolerance=1e-4):
    found = results(layer, x, mask)
    exact = results(copy.deepcopy(layer).double(), x.double(), mask, "reference")
    assert_near(found, exact, tolerance)
    return found


@pytest.mark.parametrize(
    ("make", "shape", "masked"),
    [
        (lambda: plain_layer(False, 11), (67, 11, 8), False),
        (lambda: plain_layer(True), (3, 137, 8), False),
        (lambda: nn.DenseCaps(1, 1, 1, 1, routing=routing(1)), (1, 1, 1), False),
        (
            lambda: nn.ConvCaps2d(
                *(1, 8, 2, 19, (2, 3), (2, 1), (0, 1)),
                shared=False,
                routing=routing(4, **EVERYTHING),
                **BIASES,
            ),
            (2, 5, 3, 1, 8),
            True,
        ),
        (
            lambda: nn.ConvCaps1d(3, 16, 17, 5, 3, 2, 1, routing=routing(**EVERYTHING), **BIASES),
            (2, 6, 3, 16),
            True,
        ),
        (lambda: nn.DenseCaps(None, 64, 9, 64, routing=routing(2), **BIASES), (2, 2, 64), True),
    ],
    ids=["own", "shared", "ones", "own 2d", "shared 1d", "shared but large"],
)
def test_kernels_agree_with_the_reference(make, shape, masked, monkeypatch):
    monkeypatch.setattr(gpu_plan, "_MOST_SHARED_FLOATS", 1024)  # so that "large" is quick
    layer, x = make().to(DEVICE), children(*shape)
    for bias in (layer.bias, layer.vote_bias):
        if bias is not None:
            torch.nn.init.normal_(bias, std=0.05)
    mask = None
    if masked:
        mask = torch.arange(x[..., 0].numel(), device=DEVICE).view(shape[:-1]) % 4 != 3
        x[~mask] = torch.nan
    assert_agrees(layer, x, mask)


@both_kinds
@pytest.mark.parametrize("iterations", [1, 2])
def test_few_iterations_and_sums_of_several_tiles(shared, iterations, monkeypatch):
    monkeypatch.setattr(launch, "_PROGRAMS", 1)
    layer = plain_layer(shared, 9)
    layer.routing = routing(iterations, leaky=iterations == 1)
    assert_agrees(layer, children(70 if iterations == 1 else 2, 9, 8))


@pytest.mark.parametrize(("shared", "dtype"), [(False, torch.bfloat16), (True, torch.float16)])
def test_half_precision(shared, dtype):
    found = assert_agrees(plain_layer(shared).to(dtype), children(2, 5, 8).to(dtype), None, 5e-3)
    assert {tensor.dtype for tensor in found} == {dtype}


@both_kinds
def test_strided_and_misaligned_input(shared):
    layer, x = plain_layer(shared), children(2, 5, 8)
    shifted = torch.cat([x.new_zeros(1), x.flatten()])[1:].view_as(x)
    expected = layer(x)
    assert torch.equal(layer(shifted), expected)
    assert torch.equal(layer(x.mT.contiguous().mT), expected)


@both_kinds
def test_extreme_examples_keep_to_themselves(shared):
    x = (
        children(5, 5, 8)
        * torch.tensor([1, 0, 1e-20, 1e4, torch.nan], device=DEVICE)[:, None, None]
    )
    layer = plain_layer(shared)
    out, grad, _ = results(layer, x)
    assert out[4].isnan().all()
    assert out[:4].isfinite().all()
    assert grad[:4].isfinite().all()
    assert_near([out[:1], grad[:1]], results(layer, x[:1], backend="reference")[:2])


@pytest.mark.parametrize(("dim", "dtype"), [(8, torch.bfloat16), (19, torch.float32)])
def test_squash_and_its_trial(dim, dtype):
    total = torch.randn(dim, 70, 2).to(DEVICE, dtype).transpose(0, 2)
    total[0, 0] = 0
    found = []
    for x in (total.requires_grad_(), total.double()):
        out = F.squash(x, constant=0.5)
        found.append([out, *torch.autograd.grad(out, x, x.detach().flip(1))])
    assert "torchcaps" in found[0][0].grad_fn.name()
    assert_near(*found, 1e-5 if dtype == torch.float32 else 1e-2)


def test_a_trial_passes_and_disturbs_nothing(monkeypatch):
    monkeypatch.setattr(trial, "_verdicts", {})
    layer, x = plain_layer(True), children(2, 5, 8).requires_grad_()
    generators = [torch] if INTERPRETED else [torch, torch.cuda]
    before = [module.get_rng_state() for module in generators]
    with torch.autocast(DEVICE, torch.bfloat16):
        out = checkpoint(layer, x, use_reentrant=False, preserve_rng_state=False)
    out.sum().backward()
    assert list(trial._verdicts.values()) == [""]
    assert all(map(torch.equal, before, [module.get_rng_state() for module in generators]))


@pytest.mark.parametrize("fault", ["failed to build", "disagree"])
def test_a_failed_trial_warns_once_and_takes_the_reference(fault, monkeypatch):
    def broken(*arguments):
        if fault == "failed to build":
            raise RuntimeError("no C compiler")

    monkeypatch.setattr(trial, "_verdicts", {})
    monkeypatch.setattr(launch.Kernel, "__call__", broken)
    layer, x = plain_layer(False), children(2, 5, 8)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        found = [results(layer, x, backend="auto") for _ in range(2)]
    assert len([one for one in caught if fault in str(one.message)]) == 1
    assert_near(found[1], results(layer, x, backend="reference"), 0)
    with pytest.raises(TorchcapsError, match=fault):
        results(layer, x)


def test_shapes_that_do_not_fit_take_the_reference():
    layer, x = nn.DenseCaps(2, 128, 2, 4, vote_bias=True).to(DEVICE), children(2, 2, 128)
    assert_near(results(layer, x, backend="auto"), results(layer, x, backend="reference"), 0)
    with pytest.raises(TorchcapsError, match="up to 128 components"):
        results(layer, x)


@both_kinds
def test_operators_are_registered_soundly(shared):
    x = children(2, 5, 8).requires_grad_()
    arguments = (x, plain_layer(shared).weight, None, None, None, [], [], 2, False, 1.0)
    checks = {"test_utils": "test_faketensor"} if INTERPRETED else {}
    torch.library.opcheck(torch.ops.torchcaps.route.default, arguments, **checks)
    torch.library.opcheck(torch.ops.torchcaps.squash.default, (x.bfloat16(), 1.0), **checks)


def test_a_trial_while_compiling_for_any_size(monkeypatch):
    monkeypatch.setattr(trial, "_verdicts", {})
    weight = plain_layer(True).weight

    def function(x, weight):
        return F.dynamic_routing(F.squash(x), weight, iterations=2, backend="fused")

    compiled = torch.compile(function, fullgraph=True, dynamic=True, backend="aot_eager")
    for shape in ((2, 5, 8), (4, 7, 8)):
        inputs = children(*shape).requires_grad_(), weight
        found = [torch.autograd.grad(f(*inputs).sum(), inputs) for f in (compiled, function)]
        assert_near(*found, 0)


@real_gpu
@pytest.mark.parametrize(
    ("shared", "shape", "parents"),
    [
        (False, (128, 1152, 8), (10, 16)),
        (True, (128, 1152, 8), (3, 16)),
        (False, (17, 61, 4), (1000, 7)),
        (True, (50, 211, 17), (116, 16)),
    ],
)
def test_full_sizes_agree_and_repeat_exactly(shared, shape, parents):
    _, count, dim = shape
    layer = nn.DenseCaps(None if shared else count, dim, *parents, expected_caps=count).cuda()
    x = children(*shape)
    found = assert_agrees(layer, x)
    for _ in range(5):
        assert all(map(torch.equal, results(layer, x), found))


@real_gpu
@both_kinds
def test_more_elements_than_int32_counts(shared):
    if torch.cuda.mem_get_info()[0] < 48 << 30:
        pytest.skip("needs 48 GiB of free GPU memory")
    layer, few = plain_layer(shared, 1024), children(3, 1024, 8)
    x = few.new_zeros((1 << 18) + 3, 1024, 8)
    x[-3:] = few
    found = []
    for tensor in (x.requires_grad_(), few.requires_grad_()):
        out = layer(tensor)[-3:]
        grad, grad_weight = torch.autograd.grad(out.sum(), [tensor, layer.weight])
        found.append([out, grad[-3:], grad_weight])
    assert_near(*found)


@contextmanager
def no_waiting():
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")


@real_gpu
def test_a_step_never_waits_nor_compiles_again_and_can_be_captured(monkeypatch):
    conv = nn.ConvCaps1d(3, 16, 17, 5, 3, 2, 1, routing=routing(**EVERYTHING), **BIASES).cuda()
    dense, margin = plain_layer(True), torch.tensor(0.5, device="cuda")
    parameters = [*conv.parameters(), *dense.parameters()]
    margin_loss = nn.MarginLoss(class_weight=torch.ones(3)).cuda()

    def batch(size, length):
        mask = torch.rand(size, length, device="cuda") < 0.9
        return children(size, length, 3, 16), mask, torch.randint(3, (size,), device="cuda")

    def step(x, mask, target):
        with torch.autocast("cuda", torch.bfloat16):
            hidden = conv(x, mask) * conv.output_mask(mask)[..., None, None]
            scores = dense(torch.nn.functional.pad(hidden, (0, 3))).norm(dim=-1)
            loss = margin_loss(scores, target) + F.spread_loss(scores, target, margin=margin)
        return torch.autograd.grad(loss, parameters)

    first, second, others = batch(5, 9), batch(5, 9), [batch(1, 1), batch(16, 32)]
    step(*first)
    monkeypatch.setattr(launch.Kernel, "compile", None)
    with no_waiting():
        *_, expected = [step(*inputs) for inputs in (*others, second)]
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        found = step(*first)
    for static, fresh in zip(first, second, strict=True):
        static.copy_(fresh)
    graph.replay()
    assert_near(found, expected, 1e-6)


@real_gpu
def test_no_trial_runs_during_a_capture(monkeypatch):
    layer, x = plain_layer(False), children(2, 5, 8)
    expected = results(layer, x, backend="reference")[0]
    monkeypatch.setattr(trial, "_verdicts", {})
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        found = layer(x)
    graph.replay()
    assert not trial._verdicts
    assert_near([found], [expected])


@real_gpu
def test_tensors_on_two_devices_are_refused():
    with pytest.raises(TorchcapsError, match="both cuda:0 and cpu"):
        results(plain_layer(False).cpu(), children(2, 5, 8))
