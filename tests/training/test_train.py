import csv
import signal
import sys

import numpy as np
import pytest
import torch

import torchcaps
from torchcaps import TorchcapsError, TorchcapsWarning
from torchcaps.models import model_class
from torchcaps.runs import Run
from torchcaps.training.process import flushed_denormals

pytestmark = pytest.mark.usefixtures("reference_backend")


def history(run):
    with (run / "history.csv").open() as file:
        return [{key: float(row[key]) for key in row} for row in csv.DictReader(file)]


def test_digits_are_enlarged_and_learned(tmp_path, tiny, caplog, monkeypatch):
    from sklearn.datasets import load_digits

    monkeypatch.chdir(tmp_path)
    caplog.set_level("INFO", "torchcaps")
    classifier = torchcaps.train("digits", epochs=2, **tiny)
    assert "8x8 are below the 17 pixels a side on which capsnet trains" in caplog.text
    assert torchcaps.load("runs/digits").evaluate()["accuracy"] > 0.8
    digits = load_digits()
    assert np.mean(np.array(classifier.predict(digits.images), int) == digits.target) > 0.8


def test_too_small_an_image_size_is_enlarged(tmp_path, bars_folder, tiny, caplog):
    caplog.set_level("INFO", "torchcaps")
    classifier = torchcaps.train(bars_folder, out=tmp_path, epochs=2, image_size="4x30", **tiny)
    assert "enlarging them to 17x30" in caplog.text
    assert classifier.run.config.arguments["input_shape"] == [1, 17, 30]


def test_the_process_is_left_as_it_was(tmp_path, bars_folder, tiny):
    rng, handler = torch.get_rng_state(), signal.getsignal(signal.SIGINT)
    with torch.no_grad():
        torchcaps.train(bars_folder, out=tmp_path, epochs=2, **{**tiny, "augment": "shift=1"})
    assert torch.equal(torch.get_rng_state(), rng)
    assert signal.getsignal(signal.SIGINT) is handler
    assert surviving_denormals() == 1


def surviving_denormals():
    """Their share in a product that is large enough for every thread to take a part."""
    denormals = torch.full((2**20,), 1000, dtype=torch.int32).view(torch.float32)
    return ((denormals * 2).view(torch.int32) != 0).float().mean()


@pytest.mark.skipif(sys.platform != "linux", reason="reaching torch's threads is tried on Linux")
def test_denormals_are_flushed_on_every_thread():
    assert surviving_denormals() == 1
    with flushed_denormals():
        assert surviving_denormals() == 0
    assert surviving_denormals() == 1


def test_best_validation_epoch_is_kept_and_ties_go_to_the_later(
    tmp_path, bars_folder, tiny, monkeypatch
):
    from torchcaps.training import loop

    apply_model, seen = loop.apply_model, []
    merits = iter([0.5, 0.9, 0.9, 0.7])

    def spy(model, store, indices):
        seen.append((indices, {name: one.clone() for name, one in model.state_dict().items()}))
        return apply_model(model, store, indices)

    monkeypatch.setattr(loop, "apply_model", spy)
    monkeypatch.setattr(
        "torchcaps.tasks.OneLabel.summarise", lambda *_: {"accuracy": next(merits, 0)}
    )
    returned = torchcaps.train(bars_folder, out=tmp_path, epochs=4, **tiny)
    for classifier in (returned, torchcaps.load(tmp_path)):
        torch.testing.assert_close(dict(classifier.model.state_dict()), seen[2][1], rtol=0, atol=0)
    split = Run(tmp_path).split()
    scored = [indices.tolist() for indices, _ in seen]
    assert scored == [split["validation"].tolist()] * 4 + [split["test"].tolist()]


def test_without_validation_the_last_epoch_is_kept(tmp_path, bars_folder, tiny):
    torchcaps.train(bars_folder, out=tmp_path, epochs=3, val_fraction=0, **tiny)
    assert len(Run(tmp_path).split()["train"]) == 120
    assert Run(tmp_path).checkpoint().state.best_epoch == 3


def test_balance_keeps_a_small_class_from_being_ignored(tmp_path, write_idx, tiny):
    # Every tenth common image looks like the rare ones, so accuracy is best without that class.
    rng = np.random.default_rng(0)
    for split in ("train", "test"):
        images = rng.integers(0, 20, (400, 20, 20), dtype=np.uint8)
        images[:50, 4:8] += 200
        images[50:, 12:16] += 200
        write_idx(tmp_path / f"{split}-images.idx", images)
        write_idx(tmp_path / f"{split}-labels.idx", (np.arange(400) < 10).astype(np.uint8))
    options = {**tiny, "epochs": 2}
    with pytest.warns(TorchcapsWarning, match="predicts one class only"):
        torchcaps.train(tmp_path, out=tmp_path / "plain", **options)
    balanced = torchcaps.train(tmp_path, out=tmp_path / "balanced", balance=True, **options)
    report = balanced.evaluate()
    assert report["per_class"]["1"]["recall"] == 1 and report["accuracy"] >= 0.9


def test_balance_chooses_the_epoch_by_macro_f1(tmp_path, bars_folder, tiny, monkeypatch):
    first, later = iter([{"accuracy": 0.5, "macro_f1": 0.9}]), {"accuracy": 0.9, "macro_f1": 0.5}
    monkeypatch.setattr("torchcaps.tasks.OneLabel.summarise", lambda *_: next(first, later))
    torchcaps.train(bars_folder, out=tmp_path, epochs=2, balance=True, **tiny)
    assert Run(tmp_path).checkpoint().state.best_epoch == 1


@pytest.mark.parametrize(
    ("recipe", "last", "kept"), [("default", 0.85, 1), ("best", 0.85, 2), ("best", 0.6, 1)]
)
def test_best_keeps_the_last_epoch_unless_it_is_clearly_worse(
    tmp_path, bars_folder, tiny, monkeypatch, recipe, last, kept
):
    """Two standard errors of 0.9 on 12 examples are 0.2."""
    first, later = iter([{"accuracy": 0.9, "macro_f1": 0.9}]), {"accuracy": last, "macro_f1": last}
    monkeypatch.setattr("torchcaps.tasks.OneLabel.summarise", lambda *_: next(first, later))
    torchcaps.train(bars_folder, out=tmp_path, epochs=2, recipe=recipe, **tiny)
    assert Run(tmp_path).checkpoint().state.best_epoch == kept


def test_minutes_follow_the_clock_over_several_sittings(tmp_path, bars_folder, tiny, monkeypatch):
    """On a clock where each step takes two seconds and nothing else takes any."""
    capsnet, now, progresses = model_class("capsnet"), [0.0], []
    loss = capsnet.loss

    def timed(self, out, inputs, target, progress):
        if self.training:
            now[0] += 2
            progresses.append(progress)
            if len(progresses) == 10:
                signal.raise_signal(signal.SIGINT)
        return loss(self, out, inputs, target, progress)

    monkeypatch.setattr(capsnet, "loss", timed)
    for module in ("api", "clock", "loop"):
        monkeypatch.setattr(f"torchcaps.training.{module}.monotonic", lambda: now[0])
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            torchcaps.train(bars_folder, out=tmp_path, minutes=1, **tiny)
    finally:
        signal.signal(signal.SIGINT, previous)
    assert Run(tmp_path).checkpoint().state.step == 10
    now[0] += 3600
    torchcaps.train(bars_folder, out=tmp_path, resume=True)
    last = history(tmp_path)[-1]
    assert 50 <= last["seconds"] <= 60
    assert last["step"] == len(progresses) and last["step"] % 7 != 0  # A partial epoch.
    assert progresses[0] < 0.01 and progresses[-1] > 0.9


def test_nan_stops_the_run_and_spares_the_checkpoint(tmp_path, bars_folder, tiny, monkeypatch):
    capsnet = model_class("capsnet")
    loss = capsnet.loss
    monkeypatch.setattr("torchcaps.training.loop.SAVE_SECONDS", 0)
    monkeypatch.setattr(
        capsnet, "loss", lambda *given: loss(*given) * (torch.nan if given[-1] > 0.5 else 1)
    )
    with pytest.raises(TorchcapsError, match=r"loss turned NaN.*lr="):
        torchcaps.train(bars_folder, out=tmp_path, epochs=2, **tiny)
    assert Run(tmp_path).checkpoint().state.step == 7
    with pytest.warns(TorchcapsWarning, match="not finished"):
        assert torchcaps.load(tmp_path).scores(np.zeros((20, 20))).isfinite().all()


def test_weights_that_a_gradient_spoiled_are_never_saved(tmp_path, bars_folder, tiny, monkeypatch):
    monkeypatch.setattr("torchcaps.training.loop.SAVE_SECONDS", 0)
    monkeypatch.setattr(
        model_class("capsnet"), "loss", lambda self, out, *_: (out.scores * 0).sqrt().sum()
    )
    with pytest.raises(TorchcapsError, match="weights turned NaN"):
        torchcaps.train(bars_folder, out=tmp_path, epochs=1, **tiny)
    assert all(one.isfinite().all() for one in Run(tmp_path).checkpoint().weights.values())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"epoch": 3}, "Did you mean 'epochs'"),
        ({"epochs": 1, "minutes": 1}, "not both"),
        ({"resume": True, "overwrite": True}, "not both"),
        ({"epochs": 0}, "epochs="),
        ({"lr": float("nan")}, "lr="),
        ({"image_size": "big"}, "image_size="),
        ({"model": "nonesuch"}, "capsnet"),
        ({"recipe": "nonesuch"}, "default, .*small, .*paper"),
        ({"device": "nonesuch"}, "device="),
        ({"augment": "shift=99"}, "out of sight"),
        ({"set": {"num_classes": 5}}, "follows from the data"),
        ({"image_size": 20_000}, "image_size="),
    ],
)
def test_a_mistake_is_named_and_leaves_no_folder(tmp_path, bars_folder, options, message):
    with pytest.raises(TorchcapsError, match=message):
        torchcaps.train(bars_folder, out=tmp_path / "run", **options)
    assert not (tmp_path / "run").exists()
