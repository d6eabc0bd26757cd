import pytest
import torch

from torchcaps import TorchcapsError, nn
from torchcaps import functional as F

pytestmark = pytest.mark.usefixtures("reference_backend")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize("space", [(), (5,), (3, 4), (2, 3, 2)])
def test_layouts_agree(space):
    first, last = (nn.CapsuleHead(6, 4, channels_first=flag) for flag in (True, False))
    last.load_state_dict(first.state_dict())
    x = torch.randn(2, 6, *space)
    assert first(x).shape == (2, 4, 16)
    torch.testing.assert_close(first(x), last(x.movedim(1, -1)))


def test_masked_values_touch_nothing():
    head = nn.CapsuleHead(6, 3, channels_first=False)
    x = torch.randn(2, 5, 6)
    mask = torch.tensor([[True] * 3 + [False] * 2, [False] * 5])
    dirty = x.masked_fill(~mask[..., None], torch.nan).requires_grad_()
    out = head(dirty, mask)
    torch.testing.assert_close(out[:1], head(x[:1, :3]))
    out.sum().backward()
    assert out.isfinite().all()
    assert all(one.grad.isfinite().all() for one in (dirty, *head.parameters()))
    assert not dirty.grad[~mask].any()


def test_couplings_run_over_positions_then_types():
    head = nn.CapsuleHead(6, 4, channels_first=True, types=3, routing=nn.DynamicRouting(2))
    x, mask = torch.randn(1, 6, 2, 2), torch.tensor([[[True, False], [True, True]]])
    assert len(head.couplings(x, mask)) == 2
    given = head.coupling(x, mask).sum(-1).view(1, 2, 2, 3)
    torch.testing.assert_close(given, mask[..., None].expand(1, 2, 2, 3).float())


def test_scale_and_number_of_positions_do_not_matter():
    head, x = nn.CapsuleHead(32, 4, channels_first=False), torch.randn(2, 5, 32)
    torch.testing.assert_close(head(x), head(100 * x.repeat(1, 3, 1)), atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("where", ["features", "context"])
def test_learns_many_classes(where):
    target = torch.arange(40) % 40
    x, context = torch.randn(40, 2, 32), torch.zeros(40, 24)
    if where == "features":
        x = 0.5 * x + torch.randn(40, 1, 32)[target]
    else:
        x, context = torch.ones(40, 1, 32), torch.randn(40, 24)[target]
    head = nn.CapsuleHead(
        32, 40, channels_first=False, context_features=24, primary_dim=16, out_dim=4
    )
    optimizer = torch.optim.Adam(head.parameters(), 0.02)
    for _ in range(50):
        optimizer.zero_grad()
        scores = head(x, context=context).norm(dim=-1)
        F.margin_loss(scores, target).backward()
        optimizer.step()
    assert (scores.argmax(1) == target).float().mean() > 0.9


def test_mistakes():
    head = nn.CapsuleHead(6, 3, channels_first=True)
    with pytest.raises(TorchcapsError, match=r"\(batch, 6, \*space\).*\(2, 5, 6\)"):
        head(torch.randn(2, 5, 6))
    with pytest.raises(TorchcapsError, match="mask must be"):
        head(torch.randn(2, 6, 5), torch.ones(2, 6, dtype=torch.bool))
    with pytest.raises(TorchcapsError, match="context_features=0"):
        head(torch.randn(2, 6, 5), context=torch.randn(2, 6))
    with pytest.raises(TorchcapsError, match="dropout"):
        nn.CapsuleHead(6, 3, channels_first=True, dropout=1)
