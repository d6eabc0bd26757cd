"""The default model of every kind and task, on a pretended CUDA device and on a real one."""

import numpy as np
import pytest
import torch

import torchcaps
from torchcaps.training.step import Step

pytestmark = pytest.mark.filterwarnings("ignore::torchcaps.TorchcapsWarning")
RNG, LABELS = np.random.default_rng(0), np.arange(12) % 2
PICTURES, VOLUMES = RNG.random((12, 16, 16)), RNG.random((12, 16, 16, 16))
THIN = {"set": {"width": 0.125}}
UCAPS = {"set": {"types": [1, 2, 1, 1], "dims": [4] * 4}}
CASES = {
    "images": ((PICTURES, LABELS), THIN),
    "signals": ((RNG.random((12, 2, 64)), LABELS), THIN | {"augment": "roll,stretch=0.1,noise=1"}),
    "volumes": ((VOLUMES, LABELS), THIN | {"augment": "shift=1,rotate=10,scale=0.1,flip"}),
    "numbers": ((RNG.random((12, 4)), RNG.random(12)), {}),
    "features": ((RNG.random((12, 4)), LABELS), {}),
    "texts": (([f"a {('good', 'cold')[n % 2]} soup {n}" for n in range(12)], LABELS), {}),
    "masks": ((PICTURES, PICTURES > 0.5), UCAPS),
    "masks of volumes": ((VOLUMES[:, :8], VOLUMES[:, :8] > 0.5), UCAPS | {"window": 8}),
}


def train(name, out):
    data, options = CASES[name]
    predictor = torchcaps.train(data, out=out, device="cuda", epochs=1, batch_size=4, **options)
    assert next(predictor.model.parameters()).is_cuda
    assert len(predictor.predict(data[0][:2])) == 2
    assert predictor.evaluate(data)["examples"] > 0


@pytest.mark.parametrize("name", CASES)
def test_no_step_waits_and_those_of_one_shape_are_recorded(name, pretended_cuda, tmp_path):
    train(name, tmp_path)
    assert not pretended_cuda.waits
    assert pretended_cuda.graphs == (name != "texts")


def test_the_pretence_sees_waits_and_mixed_devices(pretended_cuda):
    ones = torch.ones(3, device="cuda")
    with pytest.raises(RuntimeError, match="both the CPU and CUDA"):
        ones + torch.ones(3)
    pretended_cuda.in_step = True
    torchcaps.functional.margin_loss(ones[None], torch.tensor([0]).to("cuda", non_blocking=True))
    assert not pretended_cuda.waits
    torchcaps.training.resident.upload(ones, torch.device("cpu"))
    assert len(pretended_cuda.waits) == 1


def test_running_out_of_memory_says_what_to_lower_and_keeps_the_checkpoint(
    bars_folder, tiny, tmp_path, monkeypatch, reference_backend
):
    def fail(*_):
        raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB.")

    def fill(_):
        monkeypatch.setattr(Step, "__call__", fail)

    monkeypatch.setattr("torchcaps.training.loop.SAVE_SECONDS", 0)
    with pytest.raises(torchcaps.TorchcapsError, match=r"out of memory.*batch_size=.*init="):
        torchcaps.train(bars_folder, out=tmp_path, epochs=2, callbacks=[fill], **tiny)
    monkeypatch.undo()
    resumed = torchcaps.train(bars_folder, out=tmp_path, resume=True, device="cpu")
    assert resumed.run.checkpoint().state.epoch == 2


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
@pytest.mark.parametrize("name", CASES)
def test_on_a_gpu(name, tmp_path):
    train(name, tmp_path)
