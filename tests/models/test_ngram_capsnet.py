import numpy as np
import pytest
import torch
from sklearn.feature_extraction.text import TfidfTransformer

import torchcaps
from torchcaps import create_model, explain
from torchcaps.data import read_dataset
from torchcaps.models.ngram_vote import NgramVote
from torchcaps.training import TrainOptions
from torchcaps.training.plan import plan_run

pytestmark = pytest.mark.usefixtures("reference_backend")
QUICK = {"epochs": 2, "progress": False, "device": "cpu"}


def columns(rows):
    return tuple(map(list, zip(*rows, strict=True)))


def test_the_vote_is_linear_in_scikit_learns_tfidf():
    counts = np.random.default_rng(0).poisson(0.7, (12, 9))
    entries = torch.from_numpy(np.where(counts > 0, np.arange(9) + 9 * (counts - 1), -1))
    present = np.stack([counts[:, 0] > 0, np.zeros(12, bool), np.ones(12, bool)], 1)
    vote = NgramVote(9, 4, 3)
    vote.fit(entries.split(5), present, keep=False)
    parts = (counts[:, :4], counts[:, 4:])
    tfidf = np.hstack(
        [TfidfTransformer(sublinear_tf=True).fit_transform(x).toarray() for x in parts]
    )
    expected = tfidf @ vote.weight.numpy() + vote.bias.numpy()
    np.testing.assert_allclose(vote(entries), expected, atol=1e-5)
    assert np.array_equal(expected > 0, present)


def test_couplings_do_not_start_saturated_with_many_classes():
    torch.manual_seed(0)
    model = create_model("ngram-capsnet", vocab_size=500, num_classes=150).eval()
    couplings = model.trace(torch.randint(1, 500, (8, 20))).couplings["classes"][-1]
    assert couplings.max() < 3 / 150


@pytest.mark.parametrize("options", [{"set": {"iterations": 3}}, {"recipe": "default"}])
def test_an_option_does_not_change_the_model(reviews_csv, options):
    assert (
        plan_run(read_dataset(reviews_csv), TrainOptions(**options)).config.model == "ngram-capsnet"
    )


def test_unseen_words_are_read_by_their_letters_and_phrases_are_routed(reviews_csv, tmp_path):
    torchcaps.train(reviews_csv, out=tmp_path, **{**QUICK, "epochs": 15})
    classifier = torchcaps.load(tmp_path)
    assert classifier.predict(["saltyish", "overcostly", "rudeness"]) == ["food", "price", "staff"]
    texts = ["", "so very rude", "the bit " * 300 + "salty"]
    lengths = np.linalg.norm(classifier.capsules(texts), axis=-1)
    np.testing.assert_allclose(lengths, classifier.scores(texts), atol=1e-6)
    assert classifier.predict(texts[1:]) == ["staff", "food"]
    found = explain.strongest_phrases(explain.examples(classifier, ["it was so very rude we"]))
    assert "rude" in found.by_label["staff"][0].text


def test_150_classes_in_a_script_without_spaces(tmp_path):
    rng, letters = np.random.default_rng(0), [chr(0x4E00 + offset) for offset in range(13)]
    labels = np.arange(1200) % 150
    texts = [
        "{}{}{}{}".format("".join(rng.choice(list("的了是在"), 4)), *cue, "吗")
        for cue in ((letters[label // 13], letters[label % 13]) for label in labels)
    ]
    classifier = torchcaps.train((texts, labels), out=tmp_path, **{**QUICK, "epochs": 1})
    assert classifier.evaluate((texts, labels))["accuracy"] > 0.95


@pytest.mark.parametrize("recipe", [None, "held-out"])
def test_the_last_fit_learns_the_validation_examples_and_says_so(
    reviews, tmp_path, recipe, recwarn
):
    rows = reviews(90)
    held = [*reviews(9, seed=1), *((f"zzz qqq {number}", "staff") for number in range(6))]
    held += [(f"xxx kkk {number}", "food") for number in range(6)]
    data = {"train": columns(rows), "validation": columns(held)}
    classifier = torchcaps.train(data, out=tmp_path, recipe=recipe, **QUICK)
    assert classifier.run.checkpoint().state.figures["validation"]["accuracy"] < 0.8
    learned = classifier.evaluate(data, split="validation")["accuracy"] == 1
    warned = any("trained on 21 of these 21" in str(one.message) for one in recwarn)
    assert learned == warned == (recipe is None)


def test_equal_terms_mean_no_last_fit_and_no_early_stop(reviews_csv):
    dataset = read_dataset(reviews_csv)
    own = plan_run(dataset, TrainOptions())
    given = plan_run(dataset, TrainOptions(), own.split, equal_terms=True).settings
    assert own.settings.recipe.last_fit and own.settings.stops_early
    assert not given.recipe.last_fit and not given.stops_early


@pytest.mark.parametrize(("step", "saved"), [(0, False), (0, True), (5, True)])
def test_resuming_ends_on_the_same_bits(reviews_csv, tmp_path, train_until, step, saved):
    torchcaps.train(reviews_csv, out=tmp_path / "whole", **QUICK)
    train_until(step, saved, reviews_csv, out=tmp_path / "broken", **QUICK)
    torchcaps.train(reviews_csv, out=tmp_path / "broken", resume=True, device="cpu")
    whole, broken = (tmp_path / name / "model.safetensors" for name in ("whole", "broken"))
    assert whole.read_bytes() == broken.read_bytes()


def test_starting_from_a_run_keeps_what_its_ngrams_knew(reviews, tmp_path):
    first = [(text.replace("salty", "yucky"), label) for text, label in reviews(150)]
    old = torchcaps.train(columns([*first, *reviews(150, seed=1)]), out=tmp_path / "old", **QUICK)
    rows = [(text.replace("rude", "curt"), label) for text, label in reviews(150, seed=2)]
    new = torchcaps.train(columns(rows), init=old, out=tmp_path / "new", **QUICK)
    new.model.phrase_weight = 0
    assert new.predict(["yucky", "salty", "curt"]) == ["food", "food", "staff"]
    assert new.scores(["yucky"])[0, 0] > new.scores(["jjjjj"])[0, 0] + 0.1


def test_a_rare_class_is_predicted(shared_data, tmp_path):
    classifier = torchcaps.train(shared_data / "own-tables/rare-class.csv", out=tmp_path, **QUICK)
    rare = min(classifier.evaluate()["per_class"].values(), key=lambda row: row["support"])
    assert rare["recall"] > 0 and rare["precision"] > 0.1
