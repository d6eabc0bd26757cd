import pytest
import torch

from torchcaps import TorchcapsWarning
from torchcaps.inference import device

pytestmark = pytest.mark.skipif(
    torch.cuda.is_available() or torch.mps.is_available(), reason="stands in for absent devices"
)


def test_a_card_that_torch_cannot_run_on_is_passed_over(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    with pytest.warns(TorchcapsWarning, match="cannot run on the GPU"):
        assert device.choose_device("auto").type == "cpu"


@pytest.mark.parametrize(("version", "chosen"), [("2.13.1", "cpu"), ("2.14.0", "mps")])
def test_mps_is_chosen_once_its_gradients_are_right(version, chosen, monkeypatch):
    monkeypatch.setattr(torch.mps, "is_available", lambda: True)
    monkeypatch.setattr(torch, "ones", lambda *_, **__: torch.zeros(1))
    monkeypatch.setattr(torch, "__version__", torch.torch_version.TorchVersion(version))
    assert device.choose_device(None).type == chosen


def test_training_says_what_its_device_lacks(monkeypatch, caplog):
    caplog.set_level("INFO", "torchcaps")
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (7, 5))  # A T4
    device.mention_limits(torch.device("cuda"))
    assert "plain PyTorch" in caplog.text
    monkeypatch.setattr(torch, "__version__", torch.torch_version.TorchVersion("2.13.0"))
    with pytest.warns(TorchcapsWarning, match="wrong gradients"):
        device.mention_limits(torch.device("mps"))
