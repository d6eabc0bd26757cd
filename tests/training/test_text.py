import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch

import torchcaps
from torchcaps import TorchcapsError, TorchcapsWarning
from torchcaps.data import DataOptions, read_dataset
from torchcaps.tasks.splits import draw_split
from torchcaps.training import TrainOptions, run_training
from torchcaps.training.plan import plan_run

pytestmark = pytest.mark.usefixtures("reference_backend")
WORDS = ["the", "was", "very", "we", "it", "there", "and", "so", "salty", "rude", "briny"]


@pytest.fixture
def vectors(tmp_path, write_vectors):
    return write_vectors(tmp_path / "vectors.txt", WORDS)


@pytest.fixture
def several_csv(tmp_path, write_csv, reviews):
    return write_csv(tmp_path / "several.csv", reviews(200, seed=1, several=True))


def test_a_text_run_predicts_from_python(text_run):
    classifier = torchcaps.load(text_run)
    assert classifier.evaluate()["accuracy"] > 0.9
    assert classifier.predict(["We it was SALTY!", "so very rude"]) == ["food", "staff"]
    assert classifier.predict("it was very costly") == ["price"]
    texts = ["", "rude", "never-seen 词", "it was so very very salty there"]
    alone = torch.cat([classifier.scores(text) for text in texts])
    torch.testing.assert_close(classifier.scores(np.array(texts)), alone)
    for wrong in ([None], text_run, {"text": ["rude"]}):
        with pytest.raises(TorchcapsError, match=r"must be a string|list of texts"):
            classifier.predict(wrong)


def test_the_vocabulary_holds_training_words_only(tmp_path, reviews_csv, tiny_text):
    dataset = read_dataset(reviews_csv)
    dataset = replace(
        dataset,
        inputs=[text + " secret" * (index >= 150) for index, text in enumerate(dataset.inputs)],
        splits={"train": np.arange(150), "test": np.arange(150, 200)},
    )
    torchcaps.train(dataset, out=tmp_path, **{**tiny_text, "epochs": 2})
    words = (tmp_path / "vocabulary.txt").read_text().split()
    assert "salty" in words and "secret" not in words


def test_a_word_known_only_from_the_vectors_is_understood(
    tmp_path, reviews_csv, tiny_text, vectors
):
    lines = vectors.read_text().splitlines()
    vectors.write_text("\n".join([*lines[:-1], lines[8].replace("salty", "briny")]))
    options = {**tiny_text, "set": {"filters": 8, "embeddings": "frozen"}, "epochs": 2}
    torchcaps.train(reviews_csv, out=tmp_path / "run", vectors=vectors, **options)
    vectors.unlink()
    briny, salty, unknown = torchcaps.load(tmp_path / "run").scores(["briny", "salty", "zesty"])
    torch.testing.assert_close(briny, salty)
    assert not torch.allclose(briny, unknown)


def test_random_embeddings_leave_the_vectors_unread(tmp_path, reviews_csv, tiny_text):
    options = {**tiny_text, "set": {**tiny_text["set"], "embeddings": "random"}, "epochs": 2}
    with pytest.warns(TorchcapsWarning, match="vectors= is not read"):
        torchcaps.train(reviews_csv, out=tmp_path, vectors=tmp_path / "absent", **options)


def test_a_fixed_length_cuts_texts_and_says_so(tmp_path, reviews_csv, tiny_text):
    arguments = {**tiny_text["set"], "primary_types": 2, "conv_types": 2, "length": 8}
    options = {**tiny_text, "model": "capsule-a", "set": arguments, "epochs": 1}
    with pytest.warns(TorchcapsWarning, match="of 200 inputs: they are cut to the first 8 tokens"):
        classifier = torchcaps.train(reviews_csv, out=tmp_path, **options)
    with pytest.warns(TorchcapsWarning, match=r"1 of 3 inputs.*first 8 tokens.*inputs\[2\]"):
        assert classifier.capsules(["", "rude", "so " * 5000]).shape[:2] == (3, 3)


def test_one_long_text_that_sets_the_length_of_all_gets_a_warning(tmp_path, write_csv):
    rows = [(f"dish {i} was good", "ab"[i % 2]) for i in range(60)]
    write_csv(path := tmp_path / "long.csv", [*rows, ("so " * 100, "a")])
    options = {"recipe": "paper", "val_fraction": 0, "test_fraction": 0, "model": "capsule-a"}
    with pytest.warns(TorchcapsWarning, match="max_length=4 would"):
        plan = plan_run(read_dataset(path), TrainOptions.from_keywords(options))
    assert plan.config.arguments["length"] == 100


@pytest.mark.parametrize(("step", "saved"), [(0, False), (14, True)])
def test_a_resumed_run_ends_on_the_same_bits(
    tmp_path, several_csv, tiny_text, vectors, step, saved, train_until
):
    options = {**tiny_text, "epochs": 3, "augment": "dropout=0.2", "balance": True}
    options |= {"vectors": vectors, "set": {**options["set"], "dropout": 0.3}}
    torchcaps.train(several_csv, out=tmp_path / "whole", **options)
    train_until(step, saved, several_csv, out=tmp_path / "broken", **options)
    if saved:
        vectors.unlink()
    torchcaps.train(several_csv, out=tmp_path / "broken", resume=True, device="cpu")
    whole, broken = (tmp_path / name / "model.safetensors" for name in ("whole", "broken"))
    assert whole.read_bytes() == broken.read_bytes()


def test_resuming_refuses_other_vectors(
    tmp_path, reviews_csv, tiny_text, vectors, write_vectors, train_until
):
    out = tmp_path / "run"
    train_until(0, False, reviews_csv, out=out, vectors=vectors, **tiny_text)
    for change in ({"vectors": tmp_path / "other"}, {"max_length": 7}):
        with pytest.raises(TorchcapsError, match="with other options"):
            torchcaps.train(reviews_csv, out=out, resume=True, **change)
    write_vectors(vectors, WORDS[::-1])
    with pytest.raises(TorchcapsError, match="has changed since the run began"):
        torchcaps.train(reviews_csv, out=out, resume=True)


def test_several_labels_from_a_dataset_in_memory(tmp_path, several_csv, reviews_csv, tiny_text):
    dataset = read_dataset(several_csv)
    options = TrainOptions.from_keywords({**tiny_text, "out": tmp_path / "run"})
    outcome = run_training(dataset, options)
    history = [row["val_f1"] for row in outcome.state.history]
    assert outcome.figures["validation"]["f1"] == max(history)
    assert run_training(dataset, replace(options, resume=True)).figures == outcome.figures

    classifier = torchcaps.load(tmp_path / "run")
    assert list(classifier.thresholds.values()) == outcome.state.thresholds
    for split, figures in outcome.figures.items():
        assert figures.items() <= classifier.evaluate(dataset, split=split).items()
    assert outcome.figures["test"]["f1"] > 0.9
    text = "it was very salty and so rude"
    assert classifier.predict([text]) == [["food", "staff"]]
    assert classifier.predict(text, threshold=0) == [classifier.labels]
    assert classifier.probabilities(text).sum() > 1.2
    assert classifier.evaluate(reviews_csv)["recall"] > 0.9


def test_rare_labels_reach_every_split(several_csv):
    dataset = read_dataset(several_csv)
    rare = np.arange(200) < 4
    dataset = replace(
        dataset, targets=np.column_stack([dataset.targets, rare]), labels=(*dataset.labels, "rare")
    )
    for seed in range(5):
        split = draw_split(dataset, DataOptions(), seed)
        assert all(dataset.targets[members].any(0).all() for members in split.values())
        assert sorted(np.concatenate(list(split.values()))) == list(range(200))


def test_a_label_that_training_lacks_is_named_with_its_row(reviews_csv):
    dataset = read_dataset(reviews_csv)
    absent = dataset.targets == dataset.labels.index("staff")
    splits = {"train": np.flatnonzero(~absent), "test": np.flatnonzero(absent)}
    with pytest.warns(TorchcapsWarning) as caught:
        draw_split(replace(dataset, splits=splits), DataOptions(), 0)
    expected = f"{dataset.name(absent.argmax())} has the label 'staff'"
    assert any(expected in str(warning.message) for warning in caught)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"image_size": 28}, "image_size= is for images"),
        ({"model": "capsnet"}, "capsnet reads image input"),
        ({"augment": "flip"}, "cannot apply 'flip' to text"),
        ({"augment": "dropout=1"}, "below 1"),
        ({"max_length": 0}, "max_length= must be"),
        ({"max_length": 10**20}, "max_length= must be at most 1,000,000"),
        ({"vectors": "absent.vec"}, "absent.vec does not exist"),
        ({"set": {"vocab_size": 5}}, "vocab_size follows from the data"),
    ],
)
def test_mistakes_leave_nothing_behind(tmp_path, reviews_csv, options, message):
    with pytest.raises(TorchcapsError, match=message):
        torchcaps.train(reviews_csv, out=tmp_path / "run", **options)
    assert not (tmp_path / "run").exists()


def test_vectors_must_suit_the_data_and_the_model(tmp_path, bars_folder, reviews_csv, vectors):
    with pytest.raises(TorchcapsError, match="vectors= is for text"):
        torchcaps.train(bars_folder, out=tmp_path / "run", vectors=vectors)
    with pytest.raises(TorchcapsError, match="has 8 numbers per word"):
        torchcaps.train(
            reviews_csv, out=tmp_path / "run", vectors=vectors, set={"embedding_dim": 9}
        )


def test_an_edited_vocabulary_is_refused(text_run, tmp_path):
    copy = shutil.copytree(text_run, tmp_path / "copy")
    (copy / "vocabulary.txt").write_text("<pad>\n<unk>\nother\n")
    with pytest.raises(TorchcapsError, match=r"vocabulary\.txt is damaged"):
        torchcaps.load(copy)
