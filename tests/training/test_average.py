import pytest
import torch

import torchcaps
from torchcaps.training.loop import Trainer

pytestmark = pytest.mark.usefixtures("reference_backend")
OPTIONS = {
    "model": "cnn",
    "epochs": 4,
    "batch_size": 16,
    "val_fraction": 0,
    "progress": False,
    "set": {"recipe.average": 0.5, "recipe.schedule": "constant", "width": 0.25},
}


def test_the_run_keeps_the_mean_of_its_last_steps(tmp_path, bars_folder, monkeypatch):
    states, take_step = [], Trainer._step

    def step(self, *batch):
        take_step(self, *batch)
        states.append(self._snapshot())

    monkeypatch.setattr(Trainer, "_step", step)
    torchcaps.train(bars_folder, out=tmp_path / "run", **OPTIONS)
    for name, kept in torchcaps.load(tmp_path / "run").model.state_dict().items():
        late = torch.stack([state[name] for state in states[len(states) // 2 :]])
        torch.testing.assert_close(kept, late.mean(0) if kept.is_floating_point() else late[-1])


def test_it_resumes_exactly(tmp_path, bars_folder, train_until):
    steps = []
    torchcaps.train(bars_folder, out=tmp_path / "whole", callbacks=[steps.append], **OPTIONS)
    train_until(steps[-1]["step"] - 2, True, bars_folder, out=tmp_path / "broken", **OPTIONS)
    torchcaps.train(bars_folder, out=tmp_path / "broken", resume=True)
    whole, broken = (tmp_path / name / "model.safetensors" for name in ("whole", "broken"))
    assert whole.read_bytes() == broken.read_bytes()
