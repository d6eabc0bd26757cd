import copy
import math
import runpy
from pathlib import Path

import pytest
import torch

from torchcaps import TorchcapsError, nn
from torchcaps import functional as F

ROUTINGS = {
    "self-attention": nn.SelfAttentionRouting,
    "inverted": lambda **options: nn.InvertedDotProductRouting(3, **options),
    "readout": lambda **options: nn.InvertedDotProductRouting(readout=True, **options),
    "uniform": nn.UniformRouting,
    "random": nn.RandomRouting,
}
each_routing = pytest.mark.parametrize("name", ROUTINGS)
each_sharing = pytest.mark.parametrize("shared", [False, True], ids=["own", "shared"])


def shaken(layer):
    """With no parameter at a value that could hide a mistake."""
    for parameter in layer.parameters():
        parameter.detach().add_(0.2 * torch.randn_like(parameter))
    return layer.eval()


def softmax(logits):
    powers = [logit.exp() for logit in logits]
    return [power / sum(powers) for power in powers]


def slow(name, layer, children, real):
    """One example's parents and last couplings, from the formulas, a capsule at a time."""
    routing, (parents, dim) = layer.routing, layer.weight.shape[-3:-1]
    own, everyone = layer.weight.ndim == 4, range(parents)
    votes = {
        (i, j): layer.weight[(i, j) if own else j] @ children[i]
        + layer.vote_bias[(i, j) if own else j]
        for i in real
        for j in everyone
    }
    scale = 1 / math.sqrt(len(real))

    def totals(coupling):
        return [
            scale * sum(coupling[i][j] * votes[i, j] for i in real) + layer.bias[j]
            for j in everyone
        ]

    if name == "self-attention":
        coupling = {}
        for i in real:  # with the children-by-children matrix that the layer avoids
            logits = [sum(votes[i, j] @ votes[k, j] for k in real) for j in everyone]
            shares = softmax([scale * logit / math.sqrt(dim) for logit in logits])
            coupling[i] = [shares[j] + routing.prior[(i, j) if own else j] for j in everyone]
        return [(1 - (-s.norm()).exp()) * s / s.norm() for s in totals(coupling)], coupling
    coupling = {i: [torch.ones((), dtype=torch.float64) / parents] * parents for i in real}
    if name == "random":
        coupling = {i: softmax(routing.logits[i] / 2) for i in real}
    if name in ("uniform", "random"):
        return [s * s.norm() / (1 + s @ s) for s in totals(coupling)], coupling
    out = None
    for _ in range(3 if name == "inverted" else 2):
        if out is not None:
            coupling = {
                i: softmax([votes[i, j] @ out[j] / math.sqrt(dim) for j in everyone]) for i in real
            }
        centred = [s - s.mean() for s in totals(coupling)]
        gain, shift = routing.norm.weight, routing.norm.bias
        out = [s / (s @ s / dim + 1e-5).sqrt() * gain + shift for s in centred]
    if name == "readout":
        logits = [routing.readout.weight[0] @ v + routing.readout.bias[0] for v in out]
        out = [v / v.norm() / (1 + (-logit).exp()) for v, logit in zip(out, logits, strict=True)]
    return out, coupling


@each_routing
@each_sharing
def test_a_dense_layer_follows_the_formulas(name, shared):
    torch.manual_seed(0)
    routing = ROUTINGS[name](count_scaling="sqrt")
    layer = nn.DenseCaps(None if shared else 7, 3, 4, 5, routing=routing, vote_bias=True, bias=True)
    layer = shaken(layer.double())
    x, mask = torch.randn(2, 7, 3, dtype=torch.float64), torch.ones(2, 7, dtype=torch.bool)
    mask[1, [0, 4]] = False
    x = x.masked_fill(~mask[..., None], math.nan).requires_grad_()
    out, couplings = layer(x, mask), layer.coupling(x, mask)
    expected = []
    for index in range(2):
        real = mask[index].nonzero()[:, 0].tolist()
        parents, coupling = slow(name, layer, x[index], real)
        expected.append(torch.stack(parents))
        table = torch.stack([torch.stack(coupling[i]) for i in real])
        torch.testing.assert_close(couplings[index, real], table, rtol=0, atol=1e-9)
    assert not couplings[~mask].any()
    torch.testing.assert_close(out, torch.stack(expected), rtol=0, atol=1e-9)
    upstream, leaves = torch.randn_like(out), [x, *layer.parameters()]
    grads = [torch.autograd.grad(one, leaves, upstream) for one in (out, torch.stack(expected))]
    torch.testing.assert_close(*grads, rtol=0, atol=1e-9)


@each_routing
@each_sharing
def test_a_convolution_follows_the_formulas(name, shared):
    torch.manual_seed(0)
    options = {"routing": ROUTINGS[name](count_scaling="sqrt"), "vote_bias": True, "bias": True}
    layer = shaken(nn.ConvCaps1d(2, 3, 3, 4, 3, 2, 1, shared=shared, **options).double())
    x = torch.randn(1, 5, 2, 3, dtype=torch.float64)
    padded = torch.nn.functional.pad(x[0], (0, 0, 0, 0, 1, 1))
    for window, real in enumerate([range(2, 6), range(6), range(4)]):
        parents, _ = slow(name, layer, padded[2 * window :][:3].flatten(0, 1), real)
        torch.testing.assert_close(layer(x)[0, window], torch.stack(parents), rtol=0, atol=1e-9)


LAYERS = {
    "dense": (lambda s, **o: nn.DenseCaps(None if s else 37, 5, 7, 11, **o), (19, 37, 5)),
    "conv": (lambda s, **o: nn.ConvCaps2d(3, 8, 5, 4, 3, 2, 1, shared=s, **o), (3, 5, 6, 3, 8)),
}


@pytest.mark.parametrize("name", ["self-attention", "inverted", "random"])
@pytest.mark.parametrize("kind", LAYERS)
@each_sharing
def test_the_kernels_agree_with_the_reference(name, kind, shared, watch_kernels):
    torch.manual_seed(0)
    make, shape = LAYERS[kind]
    layer = shaken(make(shared, routing=ROUTINGS[name](backend="fused"), vote_bias=True))
    twin = copy.deepcopy(layer).double()
    twin.routing.backend = "reference"
    x, mask = F.squash(torch.randn(shape)), torch.rand(shape[:-1]) > 0.2
    results = []
    for module, dtype in ((layer, torch.float32), (twin, torch.float64)):
        leaf = x.to(dtype).requires_grad_()
        with watch_kernels() as seen:
            out = module(leaf, mask)
        # Random couplings of shared weights are a pooling, which needs no kernel.
        assert ("attend" in seen.names) == (module is layer and not (shared and name == "random"))
        upstream = torch.randn(out.shape, generator=torch.Generator().manual_seed(1)).to(dtype)
        results.append([out, *torch.autograd.grad(out, [leaf, *module.parameters()], upstream)])
    for fast, plain in zip(*results, strict=True):
        assert (fast - plain).abs().max() < 1e-4 * plain.abs().max()


@each_sharing
def test_the_operator_is_a_good_citizen(shared):
    torch.manual_seed(0)
    weight = torch.randn(*[6][: not shared], 3, 4, 5)
    tensors = [one.requires_grad_() for one in (torch.randn(2, 6, 5), weight, torch.randn(2, 3, 4))]
    torch.library.opcheck(torch.ops.torchcaps.attend.default, (*tensors, [], []))
    second = []
    for backend in ("fused", "reference"):
        torch.manual_seed(0)
        routing = nn.SelfAttentionRouting(backend=backend)
        layer = nn.DenseCaps(None if shared else 6, 5, 3, 4, routing=routing)
        (grad,) = torch.autograd.grad(layer(tensors[0]).sum(), tensors[0], create_graph=True)
        second.append(torch.autograd.grad(grad.square().sum(), layer.weight))
    torch.testing.assert_close(*second, rtol=1e-3, atol=1e-4)


@each_routing
@each_sharing
def test_nothing_to_route_stays_finite(name, shared):
    layer = nn.DenseCaps(None if shared else 6, 4, 3, 5, routing=ROUTINGS[name]())
    x = torch.zeros(2, 6, 4, requires_grad=True)
    out = layer(x, torch.tensor([True, False]))
    grads = torch.autograd.grad(out.sum(), [x, *layer.parameters()])
    assert all(one.isfinite().all() for one in (out, *grads))
    assert layer(torch.zeros(0, 6, 4)).shape == (0, 3, 5)


@pytest.mark.parametrize("name", ["self-attention", "uniform", "random"])
@pytest.mark.parametrize(("children", "parents"), [(16, 10), (1152, 10), (96, 32), (200, 100)])
def test_parents_start_near_the_length_asked_for(name, children, parents):
    torch.manual_seed(0)
    layer = nn.DenseCaps(children, 8, parents, 16, routing=ROUTINGS[name](), initial_length=0.5)
    x = 0.5 * torch.nn.functional.normalize(torch.randn(3, children, 8), dim=-1)
    assert 0.35 < layer(x).norm(dim=-1).mean() < 0.65


@each_routing
def test_a_head_learns_by_its_lengths(name):
    torch.manual_seed(0)
    target = torch.arange(48) % 3
    x = torch.randn(48, 5, 12) + 2 * torch.eye(12)[target, None]
    head = nn.CapsuleHead(12, 3, channels_first=False, routing=ROUTINGS[name]())
    optimiser = torch.optim.Adam(head.parameters(), 1e-2)
    for _ in range(30):
        optimiser.zero_grad()
        F.margin_loss(head(x).norm(dim=-1), target).backward()
        optimiser.step()
    lengths = head.eval()(x).norm(dim=-1)
    assert lengths.max() <= 1 and (lengths.argmax(1) == target).float().mean() > 0.9


def test_random_couplings_change_in_training_only():
    layer, x = nn.DenseCaps(None, 4, 3, 4, routing=nn.RandomRouting()), torch.randn(2, 300, 4)
    assert not torch.equal(layer(x), layer(x))
    twin = nn.DenseCaps(None, 4, 3, 4, routing=nn.RandomRouting())
    twin.load_state_dict(layer.state_dict())
    assert torch.equal(layer.eval()(x), twin.eval()(x))
    torch.testing.assert_close(layer.coupling(x).sum(-1), torch.ones(2, 300))


def test_self_attention_is_linear_in_its_children():
    layer = nn.DenseCaps(None, 4, 3, 4, routing=nn.SelfAttentionRouting(backend="reference"))
    assert layer(torch.randn(1, 300_000, 4)).shape == (1, 3, 4)  # The matrix would be 1 TB.


@each_routing
def test_other_types_and_tools(name):
    layer = nn.ConvCaps1d(2, 4, 3, 4, 3, shared=False, routing=ROUTINGS[name]()).eval()
    x = F.squash(torch.randn(2, 6, 2, 4))
    with torch.autocast("cpu"):
        torch.testing.assert_close(layer(x), layer.forward(x).float())
    torch.testing.assert_close(torch.func.vmap(lambda one: layer(one[None])[0])(x), layer(x))
    torch.testing.assert_close(torch.compile(layer, fullgraph=True, backend="eager")(x), layer(x))
    half = copy.deepcopy(layer).bfloat16()(x.bfloat16())
    assert half.dtype == torch.bfloat16 and (half - layer(x)).abs().max() < 0.1


def test_impossible_shapes_are_refused_when_the_layer_is_built():
    with pytest.raises(TorchcapsError, match="out_dim must be at least 2"):
        nn.DenseCaps(6, 4, 3, 1, routing=nn.InvertedDotProductRouting())
    with pytest.raises(TorchcapsError, match="at least two children"):
        nn.DenseCaps(1, 4, 3, 4, routing=nn.SelfAttentionRouting())
    with pytest.raises(TorchcapsError, match=r"UniformRouting\(\).*got 'unifrom'"):
        nn.CapsuleHead(8, 3, channels_first=True, routing="unifrom")


def test_votes():
    x, weight, bias = torch.randn(2, 3, 4), torch.randn(3, 5, 6, 4), torch.randn(3, 5, 6)
    x[0, 1] = math.nan
    votes = F.votes(x, weight, mask=x[..., 0].isfinite(), vote_bias=bias)
    torch.testing.assert_close(votes[1, 2, 4], weight[2, 4] @ x[1, 2] + bias[2, 4])
    assert not votes[0, 1].any() and votes.isfinite().all()


def test_the_example_routing_learns():
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples/own_routing.py"))
    assert example["train"](steps=60) > 0.8
