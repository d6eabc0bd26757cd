"""Decoders learn to draw, whatever the images' brightness."""

import numpy as np
import pytest
import torch

import torchcaps

pytestmark = pytest.mark.filterwarnings("ignore::torchcaps.TorchcapsWarning")
CAPSNET = {"model": "capsnet", "set": {"conv_channels": 16, "primary_types": 2}}


@pytest.mark.parametrize(
    ("options", "on_white"),
    [({}, False), ({"recipe": "quick"}, True), (CAPSNET, False), (CAPSNET, True)],
)
def test_thin_strokes_are_drawn_better_than_by_their_mean(options, on_white, tmp_path):
    rng, labels = np.random.default_rng(0), np.arange(320) % 4
    images = np.zeros((len(labels), 1, 28, 28), np.uint8)
    for (image,), label, (top, left) in zip(
        images, labels, rng.integers(0, 2, (320, 2)), strict=True
    ):
        image[3 + 5 * label + top :][:2, 4 + left : 20 + left] = 255
    images = 255 - images if on_white else images
    usual = {"epochs": 12, "batch_size": 32, "augment": "none", "device": "cpu"}
    model = torchcaps.train((images, labels), out=tmp_path, **usual, **options).model.eval()
    inputs = torch.from_numpy(images) / 255
    with torch.no_grad():
        error = (model.decode(model(inputs).capsules) - inputs).square().mean()
    assert error < 0.8 * inputs.var(0).mean()


def test_init_starts_a_new_decoder_so_too_and_keeps_a_trained_one(tmp_path):
    def level(brightness, out, **options):
        lit = np.random.default_rng(0).random((40, 1, 28, 28)) < brightness
        data = (255 * lit.astype(np.uint8), np.arange(40) % 2)
        usual = {"epochs": 1, "lr": 1e-9, "device": "cpu", "out": tmp_path / out}
        model = torchcaps.train(data, **usual, **options).model
        return model.decoder and model.decoder.layers[-2].bias.sigmoid().mean().item()

    level(0.1, "bare", model="capsnet", set={**CAPSNET["set"], "decoder": False})
    dark = level(0.1, "dark", init=tmp_path / "bare", set={"decoder": True})
    assert dark == pytest.approx(0.1, abs=0.01)
    assert level(0.8, "bright", init=tmp_path / "dark") == pytest.approx(dark)
