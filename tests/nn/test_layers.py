import subprocess
import sys

import pytest
import torch

from torchcaps import TorchcapsError, nn
from torchcaps import functional as F


def accuracy_after(steps, scores_of, parameters, target, lr=0.01):
    optimizer = torch.optim.Adam(parameters, lr)
    for _ in range(steps):
        optimizer.zero_grad()
        F.margin_loss(scores := scores_of(), target).backward()
        optimizer.step()
    return (scores.argmax(1) == target).float().mean()


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize(
    ("layer", "convolve", "space"),
    [
        (nn.PrimaryCaps1d, torch.conv1d, (11,)),
        (nn.PrimaryCaps2d, torch.conv2d, (9, 12)),
        (nn.PrimaryCaps3d, torch.conv3d, (5, 6, 7)),
    ],
)
def test_primary_capsules_are_a_grouped_convolution(layer, convolve, space):
    primary, x = layer(3, 4, 5, 3, 2, 1, scale=0.5), torch.randn(2, 3, *space)
    torch.nn.init.normal_(primary.bias)
    channels = convolve(x, 0.5 * primary.weight, primary.bias, 2, 1)
    out = primary(x)
    assert out.shape == (2, *channels.shape[2:], 4, 5)
    torch.testing.assert_close(out[..., 2, :], F.squash(channels[:, 10:15].movedim(1, -1)))


def test_dense_layer_uses_its_weight_as_it_is():
    layer = nn.DenseCaps(12, 4, 3, 5, routing=nn.DynamicRouting(2, leaky=True))
    x, mask = torch.randn(2, 3, 4, 4), torch.tensor([[True, True, False], [True, False, True]])
    options = {"iterations": 2, "leaky": True, "mask": mask.repeat_interleave(4, 1)}
    arguments = x.flatten(1, 2), layer.weight
    assert torch.equal(layer(x, mask), F.dynamic_routing(*arguments, **options))
    assert torch.equal(layer.coupling(x, mask), F.routing_coupling(*arguments, **options))
    assert len(layer.couplings(x)) == 2


def test_each_layer_owns_a_copy_of_its_routing():
    class Gained(nn.Routing):
        def build(self, in_caps, in_dim, out_caps, out_dim):
            self.gain = torch.nn.Parameter(torch.ones(out_caps, 1))

        def forward(self, capsules, weight, **options):
            return self.gain * F.dynamic_routing(capsules, weight, iterations=1, **options)

    routing = Gained()
    first, second = (nn.DenseCaps(6, 4, parents, 5, routing=routing) for parents in (3, 2))
    assert first.state_dict()["routing.gain"].shape == (3, 1)
    assert second(torch.randn(7, 6, 4)).shape == (7, 2, 5)


@pytest.mark.parametrize("options", [{}, {"leaky": True, "amend": True}, {"iterations": 1}])
@pytest.mark.parametrize(("in_caps", "out_caps"), [(1152, 10), (1152, 100), (96, 16), (500, 2)])
def test_lengths_start_in_mid_range(in_caps, out_caps, options):
    layer = nn.DenseCaps(in_caps, 8, out_caps, 16, routing=nn.DynamicRouting(**options))
    children = 0.5 * torch.nn.functional.normalize(torch.randn(8, in_caps, 8), dim=-1)
    assert 0.4 < layer(children).norm(dim=-1).mean() < 0.75


def test_four_stacked_layers_learn():
    sizes = [(64, 8, 32, 8), (32, 8, 16, 8), (16, 8, 16, 8), (16, 8, 4, 16)]
    stack = torch.nn.Sequential(*(nn.DenseCaps(*size) for size in sizes))
    target = torch.arange(64) % 4
    x = F.squash(0.3 * torch.randn(4, 64, 8)[target] + 0.3 * torch.randn(64, 64, 8))
    assert 0.3 < stack(x).norm(dim=-1).mean() < 0.9
    assert accuracy_after(60, lambda: stack(x).norm(dim=-1), stack.parameters(), target) > 0.95


def test_masked_histories_of_1_to_500_items():
    items = torch.nn.Embedding(40, 8)
    interests = nn.DenseCaps(None, 8, 2, 16, routing=nn.DynamicRouting(count_scaling="sqrt"))
    lengths, target = torch.linspace(1, 500, 32).long(), torch.arange(32) % 2
    histories = torch.randint(20, (32, 500)) + 20 * target[:, None]
    mask = torch.arange(500) < lengths[:, None]

    def scores(rows=slice(None), length=500):
        capsules = F.squash(items(histories[rows, :length]))
        return interests(capsules, mask[rows, :length]).norm(dim=-1)

    assert accuracy_after(40, scores, [items.weight, interests.weight], target, lr=0.03) == 1
    for row in (0, 1, 31):
        torch.testing.assert_close(scores([row], lengths[row])[0], scores()[row])


def test_signals_of_4096_samples():
    network = torch.nn.Sequential(
        torch.nn.Conv1d(1, 16, 9, stride=4),
        torch.nn.ReLU(),
        nn.PrimaryCaps1d(16, 2, 8, 9, stride=4),
        nn.DenseCaps(254 * 2, 8, 2, 8),
    )
    target = torch.arange(16) % 2
    x = torch.sin(torch.arange(4096) * (0.1 + 0.6 * target[:, None]) + 6 * torch.rand(16, 1))

    def scores():
        return network(x[:, None]).norm(dim=-1)

    assert accuracy_after(40, scores, network.parameters(), target, lr=1e-3) == 1


@pytest.mark.parametrize(
    ("layer", "shape", "message"),
    [
        (nn.DenseCaps(12, 4, 3, 5), (2, 13, 4), r"\(batch, 12, 4\).*got \(2, 13, 4\)"),
        (nn.DenseCaps(None, 4, 3, 5), (2, 4), r"\(batch, in_caps, 4\).*got \(2, 4\)"),
        (nn.PrimaryCaps2d(3, 2, 4, 9), (2, 1, 9, 9), r"\(batch, 3, height, width\); got \(2, 1,"),
        (nn.PrimaryCaps2d(3, 2, 4, 9, 2, (1, 0)), (2, 3, 8, 8), "smallest that fits is 7x9"),
    ],
)
def test_wrong_shapes(layer, shape, message):
    with pytest.raises(TorchcapsError, match=message):
        layer(torch.ones(shape))


def test_wrong_sizes():
    with pytest.raises(TorchcapsError, match="out_caps must be a positive integer; got 0"):
        nn.DenseCaps(4, 4, 0, 4)
    with pytest.raises(TorchcapsError, match=r"stride must be .* got \(1, 2, 3\)"):
        nn.PrimaryCaps2d(1, 2, 4, 3, stride=(1, 2, 3))
    with pytest.raises(TorchcapsError, match="Routing: DynamicRouting"):
        nn.DenseCaps(4, 4, 2, 4, routing="dynamic")


def test_importing_the_layers_loads_nothing_heavy():
    script = "import sys, torchcaps.nn; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert "torchcaps.nn" in loaded
    assert not loaded & {"numba", "PIL", "matplotlib", "sklearn", "torchcaps.data", "torch._dynamo"}
