import logging
import shutil
from dataclasses import replace

import numpy as np
import pytest
from click.testing import CliRunner
from safetensors.torch import load_file

import torchcaps
from torchcaps import TorchcapsError, TorchcapsWarning
from torchcaps.cli import main
from torchcaps.data import read_dataset
from torchcaps.kinds.image.preprocessing import ImagePreprocessing
from torchcaps.models.pretrained import Encoder, fetch_backbone
from torchcaps.runs import Run, RunWriter
from torchcaps.training import TrainOptions
from torchcaps.training.plan import plan_run

QUICK = {"epochs": 8, "batch_size": 16, "lr": 0.02, "device": "cpu", "progress": False}
QUICK["set"] = {"dropout": 0, "primary_dim": 8}
pytestmark = pytest.mark.filterwarnings("ignore:The model predicts one class")


def test_frozen_text_run_stands_alone(bert, reviews_csv, tmp_path, monkeypatch):
    source, out = shutil.copytree(bert, tmp_path / "bert"), tmp_path / "run"
    seen, forward = [], Encoder.forward
    monkeypatch.setattr(Encoder, "forward", lambda self, x: seen.extend(x) or forward(self, x))
    trained = torchcaps.train(reviews_csv, out=out, backbone=source, **QUICK | {"epochs": 20})
    assert len(seen) == 200
    assert trained.run.config.arguments["ngram_count"] > 0
    assert all(
        name.startswith(("head.", "probe.")) for name in load_file(out / "model.safetensors")
    )
    shutil.rmtree(source)
    torchcaps.train(reviews_csv, out=out, resume=True, device="cpu")
    assert len(seen) == 201  # A finished run needs no features; loading tries out one input.

    loaded = torchcaps.load(out)
    texts = ["it was very salty", "", "so rude today"]
    assert loaded.scores(texts).equal(trained.scores(texts))
    assert loaded.evaluate()["accuracy"] > 0.9
    with pytest.warns(TorchcapsWarning, match="Truncated 1 of 1 inputs.*24 tokens"):
        loaded.predict("so " * 30)

    weights = out / "encoder.safetensors"
    weights.write_bytes(weights.read_bytes()[:-1] + b"x")
    with pytest.raises(TorchcapsError, match=r"encoder\.safetensors is damaged"):
        torchcaps.load(out)


def test_images_from_the_command_line(vit, bars_folder, bars, tmp_path):
    options = [
        "--backbone",
        vit,
        "--epochs",
        8,
        "--lr",
        0.02,
        "--set",
        "dropout=0",
        "--out",
        tmp_path,
    ]
    result = CliRunner().invoke(main, ["train", *map(str, [bars_folder, *options])])
    assert result.exit_code == 0, result.output
    assert "baseline, logistic regression on the frozen encoder's features" in result.output
    images, labels = bars((2, 2, 2), seed=9)
    assert torchcaps.load(tmp_path).predict(images) == list(map(str, labels))


@pytest.mark.parametrize("finetune", [False, True])
def test_a_linear_head_learns_and_ignores_padding(bert, reviews_csv, tmp_path, finetune):
    options = QUICK | {"model": "linear-head", "set": {"lr_factor": 0.1}, "finetune": finetune}
    torchcaps.train(reviews_csv, out=tmp_path, backbone=bert, **options)
    loaded = torchcaps.load(tmp_path)
    assert loaded.evaluate()["accuracy"] > 0.9
    beside_a_longer_text = loaded.scores(["so rude", "it was very very salty today"])[0]
    assert loaded.scores(["so rude"])[0].allclose(beside_a_longer_text, atol=1e-4)


@pytest.mark.parametrize(
    ("options", "factor"), [({}, 0.04), ({"lr": 0.02}, 0.04), ({"set": {"lr_factor": 0.5}}, 0.5)]
)
def test_a_narrow_text_encoder_learns_faster_unless_told(bert, reviews_csv, options, factor):
    asked = TrainOptions(backbone=bert, finetune=True, **options)
    assert plan_run(read_dataset(reviews_csv), asked).config.arguments["lr_factor"] == factor


def test_finetuning_moves_the_encoder_gently(bert, reviews_csv, tmp_path):
    options = QUICK | {"epochs": 1, "augment": "dropout=0.1"}
    trained = torchcaps.train(reviews_csv, out=tmp_path, backbone=bert, finetune=True, **options)
    before, after = load_file(tmp_path / "encoder.safetensors"), trained.model.encoder.state_dict()
    change = max((after[name] - before[name]).abs().max() for name in before)
    assert 0 < change < 0.005  # Ten steps' rates add up to 0.004, and the head's own to 0.1.
    assert torchcaps.load(tmp_path).scores("so rude").equal(trained.scores("so rude"))


def test_the_encoder_is_still_for_the_first_epoch(bert, reviews_csv, tmp_path, monkeypatch):
    monkeypatch.setattr("torchcaps.training.loop.SAVING_SHARE", 1e9)

    def moved(row):
        weights = load_file(tmp_path / "checkpoint.safetensors")
        before = load_file(tmp_path / "encoder.safetensors")
        changes.append(any(not weights[f"weights/encoder.{n}"].equal(before[n]) for n in before))

    changes, options = [], QUICK | {"epochs": 2, "val_fraction": 0, "callbacks": [moved]}
    torchcaps.train(reviews_csv, out=tmp_path, backbone=bert, finetune=True, **options)
    assert changes == [False, True]


@pytest.mark.parametrize("task", ["one", "several", "number"])
def test_the_probe_answers_before_the_head_has_learned(task, bert, reviews, tmp_path):
    texts, labels = map(list, zip(*reviews(200), strict=True))
    names = sorted(set(labels))
    targets = {
        "one": labels,
        "several": [[label, "odd"] if names.index(label) % 2 else [label] for label in labels],
        "number": np.array([names.index(label) + n / 1000 for n, label in enumerate(labels)]),
    }[task]
    still = {"epochs": 1, "lr": 1e-9, "progress": False}
    trained = torchcaps.train((texts, targets), out=tmp_path, backbone=bert, **still)
    report = trained.evaluate((texts, targets))
    assert report[{"one": "accuracy", "several": "f1", "number": "r2"}[task]] > 0.8


@pytest.mark.filterwarnings("ignore:.*split has no example")
def test_new_classes_leave_the_probe_its_old_ones(bert, reviews, tmp_path):
    rows, still = reviews(200), {"epochs": 1, "lr": 1e-9, "progress": False}
    old = torchcaps.train(
        tuple(zip(*rows, strict=True)), out=tmp_path / "a", backbone=bert, **still
    )
    few = reviews(12, seed=5) + [(f"zebra {'so ' * n}", "animal") for n in range(6)]
    new = torchcaps.train(tuple(zip(*few, strict=True)), out=tmp_path / "b", init=old, **still)
    texts, labels = zip(*reviews(60, seed=7), ("zebra", "animal"), strict=True)
    assert np.mean(np.array(new.predict(texts)) == labels) > 0.9
    assert new.predict("zebra") == ["animal"]


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("The soup was too salty for my taste", "all-MiniLM-L6-v2"),
        ("De soep was veel te zout, en de bediening is hier altijd erg traag vandaag zeg ik "
         "eerlijk maar toch kom ik graag terug", "multilingual"),
        ("汤太咸了", "multilingual"),
    ],
)  # fmt: skip
@pytest.mark.filterwarnings("ignore:Truncated")
def test_auto_chooses_by_the_language(text, name, bert, monkeypatch, caplog, tmp_path):
    monkeypatch.setattr(
        "torchcaps.kinds.pretrained.kind.fetch_backbone", lambda *_: fetch_backbone(bert)
    )
    data = ([f"{text} {n}" for n in range(20)], ["a", "b"] * 10)
    with caplog.at_level(logging.INFO, "torchcaps"):
        run = torchcaps.train(data, out=tmp_path, backbone="auto", epochs=1).run
    assert name in run.config.training["backbone"]
    assert " MB" in caplog.text
    torchcaps.train(data, out=tmp_path, backbone="auto", resume=True)


@pytest.mark.parametrize(("finetune", "saves"), [(False, 0), (False, 3), (True, 3)])
def test_resumes_without_the_backbone(finetune, saves, bert, reviews_csv, tmp_path, monkeypatch):
    source = shutil.copytree(bert, tmp_path / "bert")
    options = QUICK | {"backbone": source, "finetune": finetune, "epochs": 1}
    whole = torchcaps.train(reviews_csv, out=tmp_path / "whole", **options)
    save, left = RunWriter.save, iter(range(saves))

    def save_or_die(*arguments):
        if next(left, None) is None:
            raise KeyboardInterrupt
        save(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr("torchcaps.training.loop.SAVE_SECONDS", 0)
        patch.setattr(RunWriter, "save", save_or_die)
        with pytest.raises(KeyboardInterrupt):
            torchcaps.train(reviews_csv, out=tmp_path / "cut", **options)
    shutil.rmtree(source)
    with pytest.raises(TorchcapsError, match="other options: it has backbone="):
        torchcaps.train(reviews_csv, out=tmp_path / "cut", resume=True, backbone=bert)
    resumed = torchcaps.train(reviews_csv, out=tmp_path / "cut", resume=True, **options)
    assert resumed.scores("so rude").equal(whole.scores("so rude"))


def test_a_run_cannot_point_at_a_backbone(bert, run_copy):
    run = Run(run_copy)
    arguments = {"num_classes": 3, "backbone": str(bert)}
    run.config = replace(run.config, model="capsule-head", arguments=arguments)
    with pytest.raises(TorchcapsError, match="the argument 'backbone'"):
        run.model({})


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ("reviews_csv", {"backbone": "vit"}, "encodes image input, but the data is text"),
        ("bars_folder", {"backbone": "bert"}, "encodes text input, but the data is image"),
        ("reviews_csv", {"finetune": True}, "finetune=True needs a pretrained encoder"),
        ("reviews_csv", {"model": "capsule-head"}, "Add backbone='sentence-transformers/"),
        ("reviews_csv", {"backbone": "bert", "model": "lstm"}, "lstm takes no backbone="),
        ("reviews_csv", {"backbone": "bert", "vectors": "a.txt"}, "Leave out vectors="),
        ("reviews_csv", {"backbone": "bert", "max_length": 25}, "at most 24 tokens"),
        ("reviews_csv", {"backbone": "bert", "max_length": 2}, "at least 3"),
        ("reviews_csv", {"backbone": "bert", "image_size": 8}, "image_size= is for image"),
        ("bars_folder", {"backbone": "vit", "image_size": 7}, "at least 8 pixels"),
        ("bars_folder", {"backbone": "vit", "augment": "flip"}, "add finetune="),
        ("bars_folder", {"backbone": "vit", "set": {"finetune": True}}, "out of set="),
    ],
)
def test_mistakes(data, options, message, request, tmp_path):
    if "backbone" in options:
        options = options | {"backbone": request.getfixturevalue(options["backbone"])}
    with pytest.raises(TorchcapsError, match=message):
        torchcaps.train(request.getfixturevalue(data), out=tmp_path / "run", **options)
    assert not (tmp_path / "run").exists()


def test_small_data_of_ones_own_hears_of_backbones(reviews_csv, caplog):
    data = read_dataset(reviews_csv)
    for source, mentioned in ((data.source, True), ("trec", False)):
        caplog.clear()
        with caplog.at_level(logging.INFO, "torchcaps"):
            plan_run(replace(data, source=source), TrainOptions())
        assert ("backbone='sentence-transformers/" in caplog.text) == mentioned
        assert "model= overrides" in caplog.text


def test_a_real_encoder_knows_words_that_training_lacks(write_csv, tmp_path):
    name = "sentence-transformers/all-MiniLM-L6-v2"
    try:
        fetch_backbone(name)
    except TorchcapsError as error:
        if not any(cause in str(error) for cause in ("neither a folder", "pip install")):
            raise
        pytest.skip(f"needs {name}: {error}")
    words = {
        "animal": ("dog", "cat", "horse", "cow", "sheep", "goat", "lion", "bear", "wolf", "fox"),
        "city": ("paris", "rome", "oslo", "tokyo", "cairo", "lima", "delhi", "bern", "kyiv"),
    }
    rows = [(word, label) for label in words for word in words[label]]
    table = write_csv(tmp_path / "words.csv", rows)
    options = QUICK | {"epochs": 20, "lr": None, "set": None, "val_fraction": 0, "test_fraction": 0}
    classifier = torchcaps.train(table, out=tmp_path / "run", backbone=name, **options)
    assert classifier.predict(["tiger", "madrid"]) == ["animal", "city"]


def test_too_large_a_size_is_refused_before_any_image_has_it(vit, bars_folder, monkeypatch):
    monkeypatch.setattr(ImagePreprocessing, "encode_dataset", lambda *_: pytest.fail("encoded"))
    with pytest.raises(TorchcapsError, match="GB of memory"):
        plan_run(read_dataset(bars_folder), TrainOptions(backbone=vit, image_size=10**6))
