"""Every layer under PyTorch's own tools, on the CPU and on a GPU where there is one."""

import copy

import pytest
import torch
from torch.func import functional_call, grad, jvp, vmap

from torchcaps import nn
from torchcaps.ops import routing, squash
from torchcaps.ops.backend import use_backend

EVERYTHING = {
    "routing": nn.DynamicRouting(2, leaky=True, amend=True, count_scaling="sqrt"),
    "vote_bias": True,
    "bias": True,
}
# How to make each layer, the shape of its input, and what else it takes.
LAYERS = {
    "PrimaryCaps1d": (lambda: nn.PrimaryCaps1d(2, 2, 4, 3, scale=0.5), (4, 2, 6), None),
    "PrimaryCaps2d": (lambda: nn.PrimaryCaps2d(2, 2, 4, 3, 2, 1), (4, 2, 5, 5), None),
    "PrimaryCaps3d": (lambda: nn.PrimaryCaps3d(2, 2, 4, 2), (4, 2, 3, 3, 3), None),
    "DenseCaps": (lambda: nn.DenseCaps(5, 8, 3, 16), (4, 5, 8), None),
    "ConvCaps1d": (lambda: nn.ConvCaps1d(2, 4, 3, 5, 3, 2, 1, **EVERYTHING), (4, 5, 2, 4), "mask"),
    "ConvCaps2d": (lambda: nn.ConvCaps2d(2, 4, 3, 5, 2, shared=False), (4, 3, 3, 2, 4), None),
    "CapsuleHead": (lambda: nn.CapsuleHead(6, 3, channels_first=False), (4, 5, 6), "mask"),
    "MarginLoss": (lambda: nn.MarginLoss(class_weight=torch.rand(3)), (4, 3), "target"),
    "SpreadLoss": (lambda: nn.SpreadLoss(margin=0.5), (4, 3), "target"),
}
CUDA = pytest.param(
    "cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
)


@pytest.fixture(params=["cpu", CUDA])
def device(request, monkeypatch):
    # With these, "auto" takes the kernels even at tiny sizes.
    monkeypatch.setattr(routing, "_FUSED_FROM_VOTES", 0)
    monkeypatch.setattr(squash, "_FUSED_FROM", 0)
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    return request.param


@pytest.fixture(params=LAYERS)
def case(request, device):
    return build(request.param, device)


def build(name, device):
    torch.manual_seed(0)
    make, shape, extra = LAYERS[name]
    others = {
        None: [],
        "mask": [torch.arange(shape[1]) < torch.tensor([[5], [3], [1], [4]])],
        "target": [torch.tensor([0, 2, 1, 2])],
    }[extra]
    return make().to(device), *(one.to(device) for one in (0.3 * torch.randn(shape), *others))


def results(layer, x, *others, function=None):
    x = x.detach().requires_grad_()
    out = (layer if function is None else function)(x, *others)
    return out, *torch.autograd.grad(out.float().sin().sum(), [x, *layer.parameters()])


def assert_near(found, expected, tolerance=1e-4):
    for a, b in zip(found, expected, strict=True):
        assert a.shape == b.shape
        assert b.any()
        assert (a.double() - b).norm() <= tolerance * b.double().norm()


def test_compile(case):
    torch.compiler.reset()
    compiled = torch.compile(case[0], fullgraph=True, backend="aot_eager")
    assert_near(results(*case, function=compiled), results(*case))


def test_compile_keeps_the_kernels(device):
    torch.compiler.reset()
    graphs, layer = [], nn.DenseCaps(64, 8, 10, 16).to(device)
    compiled = torch.compile(layer, backend=lambda graph, _: graphs.append(graph.code) or graph)
    compiled(torch.randn(16, 64, 8, device=device))
    assert "torchcaps.route" in graphs[0]


def test_compile_for_any_batch_and_length(device):
    torch.compiler.reset()
    layer, x, mask = build("ConvCaps1d", device)
    compiled = torch.compile(layer, fullgraph=True, dynamic=True, backend="aot_eager")
    for inputs in ((x.repeat(2, 2, 1, 1), mask.repeat(2, 2)), (x, mask)):
        assert_near(results(layer, *inputs, function=compiled), results(layer, *inputs))


def test_inductor(device):
    torch.compiler.reset()
    layer, x = build("DenseCaps", device)
    compiled = torch.compile(layer, fullgraph=True)
    assert_near(results(layer, x, function=compiled), results(layer, x))


def test_autocast_gives_kernels_and_reference_the_same_precision(case, device):
    cast = torch.autocast(device, torch.bfloat16)(case[0].forward)
    found = results(*case, function=cast)
    rounds = type(case[0]).__name__.startswith(("Primary", "CapsuleHead"))  # in torch's products
    with use_backend("reference"):
        assert_near(found, results(*case, function=cast), 1e-2 if rounds else 1e-4)
    assert_near(found, results(*case), 5e-2 if rounds else 1e-4)


def test_export_holds_standard_operators_only(case):
    layer, *inputs = case
    program = torch.export.export(layer, tuple(inputs))
    assert not any("torchcaps" in str(node.target) for node in program.graph.nodes)
    inputs[0] = inputs[0].flip(0)
    assert_near([program.module()(*inputs)], [layer(*inputs)])


def test_grad_and_jvp(case):
    layer, x, *others = case
    _, *expected = results(*case)

    def loss(x, parameters):
        return functional_call(layer, parameters, (x, *others)).sin().sum()

    parameters = dict(layer.named_parameters())
    grad_x, grad_parameters = grad(loss, (0, 1))(x, parameters)
    assert_near([grad_x, *grad_parameters.values()], expected)
    _, slope = jvp(lambda x: loss(x, parameters), (x,), (expected[0],))
    assert_near([slope], [expected[0].square().sum()])


def test_vmap_gives_each_examples_gradient(case):
    layer, *inputs = case
    inputs = [tensor[:, None] for tensor in inputs]
    found = vmap(grad(lambda *one: layer(*one).sin().sum()))(*inputs)
    expected = [results(layer, *one)[1] for one in zip(*inputs, strict=True)]
    assert_near([found], [torch.stack(expected)])


def test_batched_gradients(case):
    layer, x, *others = case
    out = layer(x.requires_grad_(), *others)
    upstream = torch.randn(2, *out.shape, device=x.device)
    expected = [torch.autograd.grad(out, x, one, retain_graph=True)[0] for one in upstream]
    assert_near(torch.autograd.grad(out, x, upstream, is_grads_batched=True)[0], expected)


def test_double_backward_against_float64(case):
    layer, x, *others = case
    found = []
    for dtype in (torch.float32, torch.float64):
        inputs = [x.to(dtype).detach().requires_grad_(), *layer.to(dtype).parameters()]
        out = layer(inputs[0], *others)
        assert out.dtype == dtype
        (first,) = torch.autograd.grad(out.sin().sum(), inputs[0], create_graph=True)
        found.append(torch.autograd.grad(first.square().sum(), inputs))
    assert_near(*found, 1e-3)


def test_inference_mode_then_training_of_a_copy(case):
    layer, *inputs = case
    with torch.inference_mode():
        found = layer(*inputs)
    assert_near([found], results(copy.deepcopy(layer), *inputs)[:1], 0)


@pytest.mark.parametrize("name", LAYERS)
def test_meta_device(name):
    layer, *inputs = build(name, "cpu")
    with torch.device("meta"):
        empty = LAYERS[name][0]()
    found = results(empty, *(tensor.to("meta") for tensor in inputs))
    assert all(tensor.is_meta for tensor in found)
    assert [one.shape for one in found] == [one.shape for one in results(layer, *inputs)]
    empty.to_empty(device="cpu").load_state_dict(layer.state_dict())
    assert torch.equal(empty(*inputs), layer(*inputs))
