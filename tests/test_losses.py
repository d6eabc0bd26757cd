import pytest
import torch

from torchcaps import TorchcapsError, nn
from torchcaps import functional as F

SCORES = torch.tensor([[0.7, 0.4, 0.05], [0.2, 0.95, 0.6]])
TARGET = torch.tensor([0, 2])


def test_margin_loss():
    first = 0.2**2 + 0.5 * 0.3**2
    second = 0.3**2 + 0.5 * (0.1**2 + 0.85**2)
    each = F.margin_loss(SCORES, TARGET, reduction="none")
    assert each.tolist() == pytest.approx([first, second])
    assert F.margin_loss(SCORES, TARGET).item() == pytest.approx((first + second) / 2)
    assert F.margin_loss(SCORES, TARGET, reduction="sum").item() == pytest.approx(first + second)
    weighted = nn.MarginLoss(class_weight=torch.tensor([2.0, 1.0, 3.0]))(SCORES, TARGET)
    assert weighted.item() == pytest.approx((2 * first + 3 * second) / 2)


def test_margin_loss_with_several_labels_and_other_margins():
    target = torch.tensor([[True, True, False], [False, False, False]])
    options = {"positive_margin": 0.8, "negative_margin": 0.5, "negative_weight": 0.25}
    weights = torch.tensor([2.0, 4.0, 9.0])
    each = F.margin_loss(SCORES, target, **options, class_weight=weights, reduction="none")
    assert each.tolist() == pytest.approx([3 * (0.1**2 + 0.4**2), 0.25 * (0.45**2 + 0.1**2)])


def test_spread_loss():
    expected = (0.2**2 + 0.1**2 + 0.85**2) / 2
    assert nn.SpreadLoss(margin=0.5)(SCORES, TARGET).item() == pytest.approx(expected)
    assert F.spread_loss(SCORES, torch.eye(3)[TARGET], margin=0.5).item() == pytest.approx(expected)
    several = F.spread_loss(SCORES[:1], torch.tensor([[1, 1, 0]]), margin=0.5)
    assert several.item() == pytest.approx(0.15**2)


@pytest.mark.parametrize("target", [TARGET, torch.eye(3)[TARGET]])
def test_spread_loss_takes_a_tensor_as_margin(target):
    found = F.spread_loss(SCORES, target, margin=torch.tensor(0.5))
    assert found == F.spread_loss(SCORES, target, margin=0.5)
    with pytest.raises(TorchcapsError, match=r"single number; got shape \(3,\)"):
        F.spread_loss(SCORES, target, margin=torch.ones(3))


def test_losses_never_read_values_on_the_host():
    """Meta tensors have no values, so whatever would make the host wait for a GPU raises."""
    scores, target = SCORES.to("meta"), TARGET.to("meta")
    weights, margin = torch.ones(3, device="meta"), torch.ones((), device="meta")
    assert F.margin_loss(scores, target, class_weight=weights).is_meta
    assert F.spread_loss(scores, target, margin=margin, class_weight=weights).is_meta


def test_autocast_does_not_round_class_weights():
    loss = nn.MarginLoss(class_weight=torch.tensor([1.001, 1.0, 3.003]))
    with torch.autocast("cpu", torch.bfloat16):
        found = loss(SCORES, TARGET)
    assert found == loss(SCORES, TARGET)


@pytest.mark.parametrize(
    ("target", "options", "message"),
    [
        (torch.tensor([0, 3]), {}, "from 0 to 2; got 0 to 3"),
        (torch.tensor([0, 1, 2]), {}, r"\(2,\) or multi-hot \(2, 3\); got torch.int64 \(3,\)"),
        (torch.tensor([0.0, 1.0]), {}, "integer class indices"),
        (TARGET, {"class_weight": torch.ones(2)}, r"class_weight must be \(3,\)"),
        (TARGET, {"reduction": "max"}, "mean, sum or none"),
    ],
)
def test_bad_arguments(target, options, message):
    with pytest.raises(TorchcapsError, match=message):
        F.margin_loss(SCORES, target, **options)
