"""Starting from another run's weights."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from click.testing import CliRunner

import torchcaps
from torchcaps import TorchcapsError, TorchcapsWarning
from torchcaps.cli import main
from torchcaps.data import read_dataset

pytestmark = [
    pytest.mark.usefixtures("reference_backend"),
    pytest.mark.filterwarnings("ignore::torchcaps.TorchcapsWarning"),
]
STILL = {"epochs": 1, "lr": 1e-12, "device": "cpu"}  # The weights stay those that it starts from.


def test_the_same_data_goes_on_with_the_same_weights_and_split(bars_folder, tiny, tmp_path):
    old = torchcaps.train(bars_folder, out=tmp_path / "old", epochs=1, seed=3, **tiny)
    words = ["train", bars_folder, "--init", old.run.path, "--out", tmp_path / "new"]
    result = CliRunner().invoke(main, [*map(str, words), "--epochs", "1", "--lr", "1e-12"])
    assert result.exit_code == 0, result.output
    assert "100.0% of the stored weights" in result.stderr
    new = torchcaps.load(tmp_path / "new")
    torch.testing.assert_close(new.model.state_dict(), old.model.state_dict())
    np.testing.assert_equal(new.run.split(), old.run.split())
    redrawn = torchcaps.train(bars_folder, out=tmp_path / "other", init=old, split_seed=9, **STILL)
    held = redrawn.run.split()["validation"]
    assert len(held) and not np.isin(held, old.run.split()["train"]).any()


def test_what_the_earlier_run_learned_is_never_held_out(reviews, tmp_path):
    rows = [(f"{text} number {n}", label) for n, (text, label) in enumerate(reviews(200))]
    options = {"model": "text-cnn", "set": {"filters": 4}, "epochs": 1}
    old = torchcaps.train(tuple(zip(*rows[:160], strict=True)), out=tmp_path / "old", **options)
    learned = old.run.split()["train"]
    new = torchcaps.train(tuple(zip(*rows, strict=True)), out=tmp_path / "new", init=old, epochs=1)
    split = new.run.split()
    assert len(split["test"]) >= 20 and np.isin(learned, split["train"]).all()
    assert (split["train"] >= 160).sum() >= 15

    own = {"train": rows[160:], "test": rows[:160]}
    own = {name: tuple(zip(*part, strict=True)) for name, part in own.items()}
    with pytest.warns(TorchcapsWarning, match=f"Leaving out {len(learned)} of the 160 test"):
        new = torchcaps.train(own, out=tmp_path / "own", init=old, epochs=1)
    assert len(new.run.split()["test"]) == 160 - len(learned)


def test_classes_are_not_forgotten_unasked(finished_run, bars_folder, tmp_path):
    data = read_dataset(bars_folder)
    data = replace(data, labels=data.labels[:2], targets=np.arange(len(data)) % 2)
    with pytest.raises(
        TorchcapsError, match=r"lacks 1 of the 3 classes.*add examples.*forget=True"
    ):
        torchcaps.train(data, out=tmp_path / "new", init=finished_run, **STILL)
    assert not (tmp_path / "new" / "config.json").exists()
    other = replace(data, labels=("x", "y"))
    assert torchcaps.train(other, out=tmp_path / "new", init=finished_run, **STILL).labels == [
        "x",
        "y",
    ]


def test_classes_keep_their_weights_by_name(finished_run, bars_folder, tmp_path):
    old, data = torchcaps.load(finished_run), read_dataset(bars_folder)
    labels = (old.labels[2], "new", old.labels[0], "newer")
    data = replace(data, labels=labels, targets=np.arange(len(data)) % 4)
    new = torchcaps.train(data, out=tmp_path, init=finished_run, forget=True, **STILL)
    assert new.labels == list(labels)
    torch.testing.assert_close(new.model.conv.weight, old.model.conv.weight)
    before, after = (one.model.classes.weight.movedim(-3, 0) for one in (old, new))
    torch.testing.assert_close(after[[0, 2]], before[[2, 0]])
    assert not after[1].allclose(before[1])


@pytest.mark.parametrize("vectors", [False, True])
def test_words_keep_their_vectors_and_new_ones_are_learned(vectors, write_vectors, tmp_path):
    options = {"model": "text-cnn", "set": {"filters": 4}, "val_fraction": 0, "test_fraction": 0}
    if vectors:
        write_vectors(tmp_path / "vectors.txt", ["good", "bad", "unseen"])
        options["vectors"] = tmp_path / "vectors.txt"
    old = torchcaps.train(
        (["good food", "bad"], ["a", "b"]), out=tmp_path / "old", **options, **STILL
    )
    texts = ["grand food", "awful awful"]
    data = (texts, [["a", "c"], ["b"]])
    new = torchcaps.train(data, out=tmp_path / "new", init=old.run.path, **options, **STILL)

    def embedded(classifier, text):
        ids = torch.tensor([classifier.preprocessing.encode(text).ids])
        return classifier.model.embedding(ids)

    torch.testing.assert_close(embedded(new, "good unseen food"), embedded(old, "good unseen food"))
    assert {"grand", "awful"} < set(new.preprocessing.vocabulary.words)
    assert new.run.config.arguments["multi_label"] and new.thresholds
    assert torchcaps.load(new.run.path).scores(texts).equal(new.scores(texts))


def test_a_frozen_backbone_can_then_be_fine_tuned(bert, reviews_csv, tmp_path):
    backbone = shutil.copytree(bert, tmp_path / "bert")
    old = torchcaps.train(reviews_csv, out=tmp_path / "old", backbone=backbone, epochs=1)
    shutil.rmtree(backbone)
    new = torchcaps.train(reviews_csv, out=tmp_path / "new", init=old, finetune=True, **STILL)
    assert new.model.finetune
    # The probe is solved again, on features that have not been stored as float16.
    assert new.scores(["very salty"]).allclose(old.scores(["very salty"]), atol=1e-3)


def test_it_resumes_without_the_earlier_run(run_copy, bars_folder, train_until, tmp_path):
    whole = torchcaps.train(bars_folder, out=tmp_path / "whole", init=run_copy, epochs=1)
    train_until(0, False, bars_folder, out=tmp_path / "cut", init=run_copy, epochs=1)
    shutil.rmtree(run_copy)
    resumed = torchcaps.train(bars_folder, out=tmp_path / "cut", resume=True)
    torch.testing.assert_close(resumed.model.state_dict(), whole.model.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ("bars_folder", {"model": "cnn"}, "which has model='capsnet'"),
        ("bars_folder", {"image_size": 40}, "which has image_size='20x20'"),
        ("bars_folder", {"init": "nowhere"}, "is not a run folder"),
        ("bars_folder", {"init": 3}, "init= must be a run folder or a Classifier"),
        ("reviews_csv", {}, "takes image input, but .* is text"),
    ],
)
def test_mistakes(data, options, message, finished_run, request, tmp_path):
    with pytest.raises(TorchcapsError, match=message):
        options = {"init": finished_run, **options}
        torchcaps.train(request.getfixturevalue(data), out=tmp_path / "run", **options)
    assert not (tmp_path / "run").exists()
