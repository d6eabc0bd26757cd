"""The matrix capsule layers on the reference path. tests/ops/test_em.py has the kernels."""

import itertools
import math

import pytest
import torch

from torchcaps import TorchcapsError, nn

pytestmark = pytest.mark.usefixtures("reference_backend")
OPTIONS = {"inverse_temperature": 0.7, "variance_floor": 0.3}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def capsules(*shape, dtype=torch.float64):
    return nn.MatrixCapsules(torch.randn(*shape, 4, 4, dtype=dtype), torch.rand(shape, dtype=dtype))


def shaken(layer):
    """In float64, with every parameter away from its initial value."""
    with torch.no_grad():
        layer.weight.normal_(std=0.4)
        layer.beta_a.normal_()
        layer.beta_u.normal_(std=0.3)
    return layer.double().eval()


def slow_em(votes, active, layer, prior=None):
    """Procedure 1 of the paper, one number at a time, with the documented departures.

    `votes` maps (child, parent) to 16 numbers. A parent's last index is its type.
    """
    children, parents = ({pair[side] for pair in votes} for side in (0, 1))
    seers = {i: [j for j in parents if (i, j) in votes] for i in children}
    seen = {j: [i for i in children if (i, j) in votes] for j in parents}
    iterations = 3 if layer.routing == "em" else 1
    likelihood = prior or dict.fromkeys(votes, 1.0)
    history, mean, out = [], {}, {}
    for t in range(1, iterations + 1):
        totals = {i: sum(likelihood[i, k] for k in seers[i]) for i in children}
        coupling = {(i, j): likelihood[i, j] / totals[i] for i, j in votes}
        history.append(coupling)
        sharpness = 0.7 * (1 - 0.95**t) / (1 - 0.95**iterations)
        for j in parents:
            weighted = [(coupling[i, j] * active[i], votes[i, j]) for i in seen[j]]
            data = sum(r for r, _ in weighted)
            weighted.append((1e-4, [0.0] * 16))
            mean[j] = [sum(r * v[h] for r, v in weighted) / (data + 1e-4) for h in range(16)]
            variance = [
                sum(r * (v[h] - mean[j][h]) ** 2 for r, v in weighted) / (data + 1e-4) + 0.3
                for h in range(16)
            ]
            even = sum(1 / len(seers[i]) for i in seen[j])
            beta_a, beta_u = layer.beta_a[j[-1]].item(), layer.beta_u[j[-1]].item()
            cost = sum((beta_u + math.log(math.sqrt(s))) * data / even for s in variance)
            out[j] = 1 / (1 + math.exp(-sharpness * (beta_a - cost)))
            for i in seen[j]:
                likelihood[i, j] = out[j] * math.prod(
                    math.exp(-((v - m) ** 2) / (2 * s)) / math.sqrt(2 * math.pi * s)
                    for v, m, s in zip(votes[i, j], mean[j], variance, strict=True)
                )
    return mean, out, history


def assert_matches(found, mean, activations):
    assert found.activations.numel() == len(mean)
    for j in mean:
        assert found.poses[j].flatten().tolist() == pytest.approx(mean[j], abs=1e-9)
        assert found.activations[j].item() == pytest.approx(activations[j], abs=1e-9)


@pytest.mark.parametrize("routing", ["em", "uniform", "random"])
@pytest.mark.parametrize(("stride", "padding"), [((1, 1), (0, 0)), ((2, 1), (1, 0))])
def test_the_convolution_equals_a_slow_loop(routing, stride, padding):
    layer = shaken(nn.ConvMatrixCaps2d(2, 3, (3, 2), stride, padding, routing=routing, **OPTIONS))
    x = capsules(2, 4, 3, 2)
    found, votes, prior, places = layer(x), {}, {}, {}
    for parent in itertools.product(*map(range, found.activations.shape)):
        example, row, column, j = parent
        for i, (down, across, kind) in enumerate(itertools.product(range(3), range(2), range(2))):
            child = (example, row * stride[0] + down - padding[0], column + across, kind)
            if 0 <= child[1] < 4:
                votes[child, parent] = (x.poses[child] @ layer.weight[i, j]).flatten().tolist()
                places[child, parent] = (example, row, column, i, j)
                if routing == "random":
                    prior[child, parent] = math.exp(layer.fixed_prior[i, j])
    active = {child: x.activations[child].item() for child, _ in votes}
    mean, activations, history = slow_em(votes, active, layer, prior)
    assert_matches(found, mean, activations)
    for couplings, expected in zip(layer.couplings(x), history, strict=True):
        exact = torch.zeros_like(couplings)
        for pair, place in places.items():
            exact[place] = expected[pair]
        torch.testing.assert_close(couplings, exact, atol=1e-9, rtol=0)


@pytest.mark.parametrize("coordinates", [True, False])
def test_the_class_layer_equals_a_slow_loop(coordinates):
    layer = shaken(nn.ClassMatrixCaps(2, 3, coordinate_addition=coordinates, **OPTIONS))
    x, votes = capsules(2, 2, 3, 2), {}
    children = list(itertools.product(range(2), range(2), range(3), range(2)))
    for child, j in itertools.product(children, range(3)):
        example, row, column, kind = child
        vote = x.poses[child] @ layer.weight[kind, j]
        if coordinates:
            vote[0, 3] += (row + 0.5) / 2
            vote[1, 3] += (column + 0.5) / 3
        votes[child, (example, j)] = vote.flatten().tolist()
    mean, activations, history = slow_em(
        votes, {i: x.activations[i].item() for i in children}, layer
    )
    assert_matches(layer(x), mean, activations)
    last = [history[-1][i, (i[0], j)] for i in children for j in range(3)]
    assert layer.coupling(x).shape == (2, 12, 3)
    assert layer.coupling(x).flatten().tolist() == pytest.approx(last, abs=1e-9)


def test_gradients_are_the_derivatives():
    layer, x = shaken(nn.ConvMatrixCaps2d(1, 2, (1, 2), **OPTIONS)), capsules(1, 1, 3, 1)
    inputs = [tensor.requires_grad_() for tensor in x]
    assert torch.autograd.gradcheck(lambda *pair: layer(pair), inputs, fast_mode=True)


@pytest.mark.parametrize("padding", [0, 1])
def test_a_padded_example_gives_what_it_would_alone(padding):
    conv = shaken(nn.ConvMatrixCaps2d(2, 3, 2, padding=padding))
    classes = shaken(nn.ClassMatrixCaps(3, 4, coordinate_addition=False))
    x, mask = capsules(2, 4, 5, 2), torch.zeros(2, 4, 5, dtype=torch.bool)
    mask[0, :3, :3] = True
    alone = conv([tensor[:1, :3, :3] for tensor in x])
    for tensor in x:
        tensor[~mask] = torch.nan
        tensor.requires_grad_()
    hidden, kept = conv(x, mask), conv.output_mask(mask)
    out = classes(hidden, kept)
    for found, expected in zip(hidden, alone, strict=True):
        torch.testing.assert_close(found[kept], expected.flatten(0, 2))
        assert not found[~kept].any()
    for found, expected in zip(out, classes(alone), strict=True):
        torch.testing.assert_close(found[:1], expected)
        assert not found[1].any()
    (out.poses.sum() + out.activations.sum()).backward()
    assert all(not tensor.grad[~mask].any() and tensor.grad[mask].any() for tensor in x)
    assert all(parameter.grad.isfinite().all() for parameter in conv.parameters())
    assert conv.coupling(x, mask).sum((1, 2, 3, 4)).tolist() == pytest.approx([3 * 3 * 2, 0])


def test_random_couplings_vary_in_training_only():
    layer, x = nn.ClassMatrixCaps(2, 3, routing="random"), capsules(1, 2, 2, 2)
    assert not torch.equal(layer.coupling(x), layer.coupling(x))
    twin = nn.ClassMatrixCaps(2, 3, routing="random")
    twin.load_state_dict(layer.state_dict())
    assert torch.equal(layer.eval()(x).poses, twin.eval()(x).poses)


def test_primary_capsules_are_a_convolution():
    layer, x = nn.PrimaryMatrixCaps2d(3, 2, 3, stride=2, padding=1), torch.randn(2, 3, 5, 7)
    poses, activations = layer(x)
    channels = torch.conv2d(x, layer.weight, layer.bias, 2, 1)
    assert poses.shape == (2, 3, 4, 2, 4, 4)
    torch.testing.assert_close(poses[..., 1, 2, 3], channels[:, 16 + 2 * 4 + 3])
    torch.testing.assert_close(activations[..., 1], channels[:, 33].sigmoid())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: nn.ConvMatrixCaps2d(2, 3, 3, routing="dynamic"), "one of em, uniform, random"),
        (lambda: nn.ConvMatrixCaps2d(2, 3, 3, iterations=0), "iterations must be a positive"),
        (lambda: nn.ClassMatrixCaps(2, 3, variance_floor=0), "variance_floor must be"),
        (lambda: nn.ClassMatrixCaps(2, 0), "out_caps must be a positive"),
        (lambda: nn.ClassMatrixCaps(2, 3)(torch.ones(2, 3, 3, 2, 16)), "a pair of tensors"),
        (lambda: nn.ClassMatrixCaps(2, 3)(capsules(1, 3, 3, 5)), r"width, 2, 4, 4\).*got \(1, 3"),
        (lambda: nn.ConvMatrixCaps2d(2, 3, 3)(capsules(1, 2, 5, 2)), "smallest that fits is 3x3"),
        (lambda: nn.ClassMatrixCaps(2, 3)(capsules(1, 2, 2, 2), torch.ones(1, 2)), "boolean"),
        (lambda: nn.PrimaryMatrixCaps2d(2, 3)(torch.ones(1, 3, 4, 4)), r"\(batch, 2, height"),
    ],
)
def test_errors_name_the_cause(call, message):
    with pytest.raises(TorchcapsError, match=message):
        call()
