"""Training from a tape gives the very weights that calling each step gives."""

import numpy as np
import pytest
import torch
from torch.optim.optimizer import register_optimizer_step_pre_hook

import torchcaps
from torchcaps.models.cnn import CNN
from torchcaps.ops.tape import Tape
from torchcaps.training.step import Step

pytestmark = pytest.mark.filterwarnings("ignore::torchcaps.TorchcapsWarning")
RNG, LABELS = np.random.default_rng(0), np.arange(20) % 2
PICTURES, VOLUMES = RNG.random((20, 24, 24)), RNG.random((20, 16, 16, 16))
IMAGES, SEVERAL = (PICTURES, LABELS), (PICTURES, RNG.random((20, 3)) > 0.5)
THIN = {"width": 0.125}
WARPS = "shift,rotate,scale,elastic,unwarped,flip,vflip,brightness,contrast"
UCAPS = {"types": [1, 2, 1, 1], "dims": [4] * 4}
CAPSNET = {"conv_channels": 16, "primary_types": 2, "decoder_widths": [16], "dropout": 0.2}
CASES = {
    "few images": (IMAGES, {"augment": WARPS, "balance": True}),
    "many images": (IMAGES, {"recipe": "quick"}),
    "many classes": (IMAGES, {"recipe": "quick", "set": {"short_list": True}}),
    "several labels": (SEVERAL, {"set": THIN}),
    "numbers from images": ((PICTURES, RNG.random(20)), {"set": THIN}),
    **{
        name: (IMAGES, {"set": THIN, "routing": name})
        for name in ("random", "self-attention", "inverted-dot-product")
    },
    "capsnet": (IMAGES, {"model": "capsnet", "set": CAPSNET}),
    **{name: (IMAGES, {"model": name}) for name in ("cnn", "efficient-capsnet", "matrix-capsnet")},
    "deepcaps": (IMAGES, {"model": "deepcaps", "set": {"stem_channels": 16, "types": [2] * 4}}),
    "signals": (
        (RNG.random((20, 2, 64)), LABELS),
        {"set": THIN, "augment": "shift,scale,roll,stretch=0.1,noise=1"},
    ),
    "volumes": ((VOLUMES, LABELS), {"set": THIN, "augment": "shift=1,rotate=10,scale=0.1,flip"}),
    "numbers": ((RNG.random((20, 4)), RNG.random(20)), {}),
    "features": ((RNG.random((20, 4)), LABELS), {}),
    "ucaps": ((PICTURES, PICTURES > 0.5), {"set": UCAPS}),
    "unet": ((PICTURES, PICTURES > 0.5), {"model": "unet"}),
    "segcaps": ((PICTURES[:, :16, :16], PICTURES[:, :16, :16] > 0.5), {"model": "segcaps"}),
    "masks of volumes": ((VOLUMES[:, :8], VOLUMES[:, :8] > 0.5), {"set": UCAPS, "window": 8}),
}


@pytest.fixture
def train(monkeypatch, tmp_path):
    """Returns the state and the history's losses, and whether each play of a tape went through."""
    play = Tape.play

    def run(data, rehearsals, **options):
        plays = []
        monkeypatch.setattr("torchcaps.training.taped.REHEARSALS", rehearsals)
        monkeypatch.setattr(Tape, "play", lambda tape: plays.append(play(tape)) or plays[-1])
        usual = {"device": "cpu", "epochs": 2, "batch_size": 4, "test_fraction": 0}
        out = tmp_path / str(rehearsals)
        predictor = torchcaps.train(data, out=out, val_fraction=0.2, **usual, **options)
        history = predictor.run.checkpoint().state.history
        figures = [(row["train_loss"], row.get("train_accuracy")) for row in history]
        return predictor.model.state_dict(), figures, plays

    return run


@pytest.mark.parametrize("name", CASES)
def test_the_same_bits(name, train):
    data, options = CASES[name]
    called, figures, never = train(data, 999, **options)
    taped, taped_figures, plays = train(data, 1, **options)
    assert not never and len(plays) >= 4 and all(plays)
    assert taped_figures == figures
    torch.testing.assert_close(taped, called, rtol=0, atol=0)


def test_a_users_model_is_called_at_every_step(train, own_registry):
    steps = []

    class Counting(CNN):
        def loss(self, *arguments):
            steps.append(self.training)
            return super().loss(*arguments)

    Counting.recipes = {"default": CNN.recipes["small"]}
    assert not train(IMAGES, 1, model=Counting)[2] and sum(steps) == 8


def test_a_global_hook_sees_every_step(train):
    steps = []
    with register_optimizer_step_pre_hook(lambda *_: steps.append(1)):
        assert not train(IMAGES, 1, model="capsnet", set=CAPSNET)[2] and len(steps) == 8


def test_gradients_that_a_failed_recording_left_do_not_count(train, monkeypatch):
    clean, call = train(IMAGES, 998, model="capsnet", set=CAPSNET)[0], Step.__call__

    def after_a_failure(step, *arguments):
        for weight in step._loss.parameters():
            weight.grad = torch.ones_like(weight)
        return call(step, *arguments)

    monkeypatch.setattr(Step, "__call__", after_a_failure)
    weights = train(IMAGES, 999, model="capsnet", set=CAPSNET)[0]
    torch.testing.assert_close(weights, clean, rtol=0, atol=0)
