import gc
import socket
import subprocess
import sys

import pytest
import torch

import torchcaps
from torchcaps import TorchcapsError
from torchcaps.training import TrainOptions, graphs, loop, run_training
from torchcaps.training.graphs import Replayed

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
MFF = {"model": "mff-capsnet", "set": {"blocks": [1, 1, 1]}}
SPOILED = """
import torch
from torchcaps.training.graphs import Replayed

def step(x):
    x = x + torch.rand_like(x)
    if torch.cuda.is_current_stream_capturing():
        x.sum().item()
    return x

for function, recordings in ((step, 0), (lambda x: x + torch.rand_like(x), 1)):
    replayed = Replayed(function)
    results = [replayed(torch.full((), float(n), device="cuda")).item() for n in range(6)]
    assert all(n <= result <= n + 1 for n, result in enumerate(results)), results
    assert len(replayed._recordings) == recordings
    assert torch.cuda.current_stream() == torch.cuda.default_stream()
"""


@pytest.fixture
def options(tiny, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "deterministic", True)
    return {**tiny, "device": "cuda", "epochs": 6, "augment": "shift=1"}


@pytest.fixture
def replays(monkeypatch):
    """A list that grows with each replayed step."""
    calls, replay = [], torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda g: (calls.append(1), replay(g)))
    return calls


def assert_same_weights(first, second):
    for name, tensor in first.model.state_dict().items():
        other = second.model.state_dict()[name]
        assert (tensor - other).float().norm() <= 1e-4 * tensor.float().norm() + 1e-6, name


@pytest.mark.parametrize("changes", [{}, {"precision": "float32", "augment": "rotate,flip"}, MFF])
def test_replayed_steps_equal_ordinary_ones(
    tmp_path, bars_folder, options, changes, replays, monkeypatch
):
    options |= changes
    replayed = torchcaps.train(bars_folder, out=tmp_path / "a", **options)
    assert len(replays) == 6 * 7 - 2 * 3  # Both shapes of batch are rehearsed three times.
    monkeypatch.setattr(graphs, "_MOST_GRAPHS", 0)
    assert_same_weights(replayed, torchcaps.train(bars_folder, out=tmp_path / "b", **options))
    assert len(replays) == 36
    assert torchcaps.load(tmp_path / "a").evaluate()["accuracy"] > 0.9  # on the CPU


def test_a_resumed_run_equals_an_unbroken_one(tmp_path, bars_folder, options, train_until):
    options |= MFF
    whole = torchcaps.train(bars_folder, out=tmp_path / "a", **options)
    train_until(17, True, bars_folder, out=tmp_path / "b", **options)
    assert_same_weights(whole, torchcaps.train(bars_folder, out=tmp_path / "b", resume=True))


def test_steps_do_not_wait_for_the_device(tmp_path, bars_folder, options, monkeypatch):
    take_step, watched = loop.Trainer._step, []

    def strict(self, *batch):
        if self.state.epoch == 5 and self.state.batch > 0:
            watched.append(batch)
            torch.cuda.set_sync_debug_mode("error")
        try:
            take_step(self, *batch)
        finally:
            torch.cuda.set_sync_debug_mode("default")

    monkeypatch.setattr(loop.Trainer, "_step", strict)
    torchcaps.train(bars_folder, out=tmp_path, **options)
    assert len(watched) == 6


def test_a_step_that_waits_is_not_recorded(replays):
    step = Replayed(lambda x: x * x.sum().item())
    results = [step(torch.full((2,), float(n), device="cuda"))[0].item() for n in range(6)]
    assert results == [2 * n * n for n in range(6)] and not replays


def test_no_garbage_is_collected_during_a_capture(replays):
    collecting = []
    step = Replayed(lambda x: (collecting.append(gc.isenabled()), x + 1)[1])
    results = [step(torch.full((), n, device="cuda")).item() for n in range(5)]
    assert results == [1, 2, 3, 4, 5] and len(replays) == 2
    assert collecting == [True, True, True, False] and gc.isenabled()


@pytest.mark.parametrize("model", ["capsule-b", "text-cnn", "bilstm"])
def test_text_models_learn(tmp_path, reviews_csv, model):
    options = {"epochs": 12, "batch_size": 16, "recipe": "default", "augment": "dropout=0.01"}
    classifier = torchcaps.train(reviews_csv, out=tmp_path, model=model, **options)
    assert next(classifier.model.parameters()).is_cuda
    assert classifier.evaluate()["accuracy"] > 0.9


def test_nccl_carries_the_gradients(tmp_path, bars_folder, options, monkeypatch):
    alone = torchcaps.train(bars_folder, out=tmp_path / "a", **options)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    variables = {"RANK": 0, "WORLD_SIZE": 1, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port}
    for name, value in {
        **variables,
        "GLOO_SOCKET_IFNAME": "lo",
        "NCCL_SOCKET_IFNAME": "lo",
    }.items():
        monkeypatch.setenv(name, str(value))
    outcome = run_training(
        bars_folder, TrainOptions.from_keywords(options | {"out": tmp_path / "b"})
    )
    assert_same_weights(alone, outcome.classifier)


def test_more_processes_than_gpus_are_refused(tmp_path, bars_folder, options):
    with pytest.raises(TorchcapsError, match="a GPU of its own"):
        torchcaps.train(bars_folder, out=tmp_path, devices=torch.cuda.device_count() + 1, **options)


def test_training_goes_on_after_a_capture_that_fails():
    """In a process of its own, so that what a failure leaves behind spoils no other test."""
    done = subprocess.run([sys.executable, "-c", SPOILED], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
