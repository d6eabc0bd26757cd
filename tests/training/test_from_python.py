"""Callbacks, the seed of the split, and data in memory at every entry point."""

import csv

import numpy as np
import pandas as pd
import pytest
import torch

import torchcaps
from torchcaps import TorchcapsError, explain
from torchcaps.inference.selection import select
from torchcaps.sklearn import CapsuleClassifier

pytestmark = [
    pytest.mark.usefixtures("reference_backend"),
    pytest.mark.filterwarnings("ignore:The model predicts"),
]


def test_callbacks_get_each_row_of_the_history(bars_folder, tiny, tmp_path):
    records = []
    torchcaps.train(
        bars_folder, out=tmp_path, epochs=3, callbacks=[dict.clear, records.append], **tiny
    )
    rows = csv.DictReader((tmp_path / "history.csv").read_text().splitlines())
    assert records == [{key: float(value) for key, value in row.items()} for row in rows]
    assert [record["epoch"] for record in records] == [1, 2, 3]
    with pytest.raises(TorchcapsError, match="callbacks must be a list of functions"):
        torchcaps.train(bars_folder, out=tmp_path / "other", callbacks=["print"])


@pytest.mark.parametrize("last", [1, 2])
def test_a_callback_that_raises_loses_no_work(last, bars_folder, tiny, tmp_path, monkeypatch):
    def stop(record):
        if record["epoch"] == last:
            raise InterruptedError

    monkeypatch.setattr("torchcaps.training.loop.SAVING_SHARE", -1)  # No epoch's end is saved.
    with pytest.raises(InterruptedError):
        torchcaps.train(bars_folder, out=tmp_path, epochs=2, callbacks=stop, **tiny)
    later = []
    torchcaps.train(bars_folder, out=tmp_path, resume=True, callbacks=[later.append])
    assert [record["epoch"] for record in later] == list(range(last + 1, 3))


def test_a_callback_writes_to_tensorboard(bars_folder, tiny, tmp_path):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    from torch.utils.tensorboard import SummaryWriter

    with SummaryWriter(tmp_path / "logs") as board:

        def log(record):
            for name, value in record.items():
                board.add_scalar(name, value, record["epoch"])

        run = torchcaps.train(
            bars_folder, out=tmp_path / "run", epochs=2, callbacks=[log], **tiny
        ).run
    logged = events.EventAccumulator(str(tmp_path / "logs")).Reload().Scalars("train_loss")
    losses = [row["train_loss"] for row in run.checkpoint().state.history]
    assert [one.value for one in logged] == pytest.approx(losses)


def test_the_split_seed_alone_draws_the_split(bars_folder, bars, tiny, tmp_path):
    def trained(name, **seeds):
        return torchcaps.train(bars_folder, out=tmp_path / name, epochs=1, **seeds, **tiny)

    first, other, fixed = trained("a"), trained("b", seed=1), trained("c", seed=1, split_seed=0)
    held = [one.run.split()["validation"].tolist() for one in (first, other, fixed)]
    assert held[0] == held[2] != held[1]
    assert not fixed.model.conv.weight.equal(first.model.conv.weight)
    trained("b", resume=True, split_seed=1)
    new, halved = bars((20, 20, 20)), {"test_fraction": 0.5}
    tested = [
        select(one.run, new, "test", halved).indices.tolist() for one in (first, other, fixed)
    ]
    assert tested[0] == tested[2] != tested[1]
    with pytest.raises(TorchcapsError, match=r"split_seed=0 \(now split_seed=1\)"):
        trained("c", resume=True, split_seed=1)


@pytest.mark.parametrize("form", ["arrays", "torch", "splits"])
def test_images_in_memory(form, bars, tiny, tmp_path, monkeypatch):
    X, y = bars((20, 20, 20))
    data = {
        "arrays": (X, y),
        "torch": torch.utils.data.TensorDataset(torch.from_numpy(X), torch.from_numpy(y)),
        "splits": {"train": (X[::2], y[::2]), "test": (X[1::2], y[1::2])},
    }[form]
    monkeypatch.chdir(tmp_path)
    classifier = torchcaps.train(data, epochs=1, **tiny)
    tested = len(classifier.run.split()["test"])
    assert (
        classifier.evaluate(data)["examples"] == len(explain.held_out(classifier, data)) == tested
    )
    assert classifier.evaluate((X[:7] // 2, y[:7]))["examples"] == 7
    assert torchcaps.train(data, resume=True).run.path == classifier.run.path


def test_compare_takes_a_data_frame(reviews):
    frame = pd.DataFrame(reviews(60), columns=["review", "topic"])
    with pytest.warns(torchcaps.TorchcapsWarning):
        result = torchcaps.compare(
            frame, seeds=1, split_seed=4, epochs=1, model="capsule-a", set={"filters": 4}
        )
    assert set(result["models"]) == {"capsule", "uniform", "text-cnn", "tfidf"}
    assert result["labels"] == sorted(set(frame["topic"]))


def test_explain_takes_an_estimator_and_its_flat_rows(bars, tiny, tmp_path, monkeypatch):
    images, y = bars((12, 12, 12))
    X, settings = images.reshape(len(y), -1), {"model_args": {**tiny["set"], "decoder": False}}
    estimator = CapsuleClassifier("capsnet", input_shape=(20, 20), epochs=1, **settings).fit(X, y)
    scores = estimator.decision_function(X)
    np.testing.assert_allclose(explain.examples(estimator, X).scores, scores, atol=1e-6)
    held = explain.held_out(estimator, (X, y), split="all")
    np.testing.assert_allclose(held.scores, scores, atol=1e-6)
    assert explain.history(estimator).columns["epoch"] == [1]

    monkeypatch.chdir(tmp_path)
    page = explain.write_page(estimator, X[:2], data=(X, y))
    assert page.path.resolve() == tmp_path / "explain.html"
    assert all(part in page.path.read_text("utf-8") for part in ("inputs[1]", "Confusion matrix"))
    with pytest.raises(TorchcapsError, match="or a fitted CapsuleClassifier; got str"):
        explain.examples("runs/digits", X)
