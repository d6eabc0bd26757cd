import shutil
import warnings

import numpy as np
import pytest
import torch
from PIL import Image

import torchcaps
from torchcaps import TorchcapsError, TorchcapsWarning

pytestmark = pytest.mark.usefixtures("reference_backend")


@pytest.fixture(scope="module")
def classifier(finished_run):
    return torchcaps.load(finished_run)


def test_outputs_agree_with_each_other(classifier, bars):
    images, labels = bars((3, 3, 3), seed=9)
    scores = classifier.scores(images)
    assert classifier.predict(images) == [str(label) for label in labels]
    torch.testing.assert_close(classifier.capsules(images).norm(dim=2), scores)
    torch.testing.assert_close(classifier.probabilities(images), classifier.calibration(scores))


def test_an_example_scores_the_same_alone_and_in_any_batch(classifier, bars):
    images, _ = bars((100, 100, 100), seed=9)
    together = classifier.scores(images)
    assert together.shape == (300, 3)
    for index in (0, 255, 299):
        torch.testing.assert_close(classifier.scores(images[index])[0], together[index])


def test_inputs_of_any_form_and_size_may_be_mixed(classifier, bars, tmp_path):
    (image,), _ = bars((0, 1))
    large = Image.fromarray(image).resize((333, 217)).convert("RGB")
    large.save(tmp_path / "a.jpg")
    forms = [image, torch.tensor(image / 255), large, np.array(large), str(tmp_path / "a.jpg")]
    assert classifier.predict(forms) == ["1"] * 5
    assert [classifier.predict(form) for form in forms] == [["1"]] * 5
    assert classifier.predict([]) == []


def test_loading_leaves_the_global_generator_alone(finished_run):
    before = torch.get_rng_state()
    torchcaps.load(finished_run)
    assert torch.equal(torch.get_rng_state(), before)


def test_all_of_101_examples_are_evaluated_at_batch_50(classifier, monkeypatch):
    monkeypatch.setattr("torchcaps.inference.scoring.BATCH_SIZE", 50)
    report = classifier.evaluate()
    assert (report["split"], report["examples"]) == ("test", 101)
    assert report["confusion"] == [[34, 0, 0], [0, 34, 0], [0, 0, 33]]


def test_other_data_is_matched_by_label_name(classifier, tmp_path, write_bars, write_idx, bars):
    report = classifier.evaluate(write_bars(tmp_path, train=(0, 5, 7), test=None, seed=3))
    assert (report["split"], report["examples"], report["accuracy"]) == ("all", 12, 1)
    assert report["per_class"]["0"]["auroc"] is None
    write_idx(tmp_path / "train-labels-idx1-ubyte.gz", np.full(12, 7, np.uint8))
    with pytest.raises(TorchcapsError, match="label '7', which the run never saw"):
        classifier.evaluate(tmp_path)


def test_own_data_is_recognised_after_a_move_and_refused_after_a_change(tmp_path, write_bars, tiny):
    data = write_bars(tmp_path / "data", test=None)
    classifier = torchcaps.train(data, out=tmp_path / "run", epochs=3, **tiny)
    report = classifier.evaluate()
    assert report["examples"] == 18
    moved = shutil.move(data, tmp_path / "moved")
    with pytest.raises(TorchcapsError, match="has moved, give it as DATA"):
        classifier.evaluate()
    assert classifier.evaluate(moved) == report
    with pytest.raises(TorchcapsError, match="Leave out test_fraction="):
        classifier.evaluate(moved, test_fraction=0.5)
    write_bars(data, test=None, seed=1)
    with pytest.raises(TorchcapsError, match="has changed"):
        classifier.evaluate()


def test_odd_paths_get_answers_or_errors_of_their_own(classifier, bars, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Image.fromarray(bars((1,))[0][0]).save("~draft.png")
    long, draft = classifier.predict_files(["x" * 5000, "~draft.png"])
    assert long.error and draft.label == "0"
    assert [one.label for one in classifier.predict_files(tmp_path)] == ["0"]
    with pytest.raises(TorchcapsError, match="is a folder"):
        classifier.predict(tmp_path)


def test_training_examples_in_other_data_are_pointed_out(text_run, tmp_path, reviews, write_csv):
    classifier = torchcaps.load(text_run)
    trained = [reviews(200)[index] for index in classifier.run.split()["train"][:3]]
    with warnings.catch_warnings(action="error"):
        classifier.evaluate(write_csv(tmp_path / "new.csv", reviews(9, seed=5)))
    with pytest.warns(TorchcapsWarning, match=r"trained on 3 of these 12 .* row 11\."):
        classifier.evaluate(write_csv(tmp_path / "mixed.csv", reviews(9, seed=5) + trained))
