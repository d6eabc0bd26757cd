import numpy as np
import pytest
import torch

import torchcaps
from torchcaps import TorchcapsError
from torchcaps.runs import Run
from torchcaps.runs.tensors import read_tensors, write_tensors
from torchcaps.tasks.calibration import calibration_error, fit, restore
from torchcaps.training.loop import Trainer

pytestmark = pytest.mark.usefixtures("reference_backend")

CAPSULES = torch.nn.Identity()  # Any model that is no baseline.


def fitted(scores, targets):
    notes = fit(CAPSULES, scores, targets)
    return restore(notes, CAPSULES, scores.shape[1], targets.ndim == 2)


def drawn(seed, count=6000):
    """Logits, and labels drawn by their softmax."""
    generator = torch.Generator().manual_seed(seed)
    logits = 2.5 * torch.randn(count, 5, generator=generator)
    return logits, torch.multinomial(logits.softmax(1), 1, generator=generator)[:, 0].numpy()


def rewrite(run, change):
    """Change the notes of a run's files, and keep their checksums right."""
    config = Run(run).config
    for path in (run / "model.safetensors", run / "checkpoint.safetensors"):
        tensors, notes = read_tensors(path, config)
        change(notes)
        write_tensors(path, tensors, config, notes)


@pytest.mark.parametrize(
    "distort",
    [
        pytest.param(lambda logits: (logits / 3).sigmoid(), id="lengths"),
        pytest.param(lambda logits: (0.6 + logits / 16).clamp(min=0), id="lengths above 1"),
        pytest.param(lambda logits: (2.5 * logits).softmax(1), id="overconfident softmax"),
        pytest.param(lambda logits: 0.5 + logits / 300, id="close activations"),
    ],
)
def test_the_true_probabilities_are_found_again_and_the_label_stays(distort):
    (logits, targets), (new, new_targets) = drawn(0), drawn(1)
    probabilities = fitted(distort(logits), targets)(distort(new))
    assert (probabilities - new.softmax(1)).abs().mean() < 0.01
    assert calibration_error(probabilities.numpy(), new_targets) < 0.03
    assert torch.equal(probabilities.argmax(1), distort(new).argmax(1))
    torch.testing.assert_close(probabilities.sum(1), torch.ones(len(new)))


def test_misleading_validation_scores_do_not_turn_the_order_round():
    logits, targets = drawn(0, 500)
    scores = (-logits).sigmoid()
    probabilities = fitted(scores, targets)(scores)
    assert torch.equal(probabilities.argmax(1), scores.argmax(1))
    assert probabilities.max() < 0.25


def test_each_of_several_labels_is_calibrated_by_itself():
    logits, _ = drawn(0)
    truth = (logits + torch.tensor([-3, -1, 0, 1, 2])).sigmoid()
    targets = np.random.default_rng(0).random(truth.shape) < truth.numpy()
    scores = (logits / 2).sigmoid()
    calibration = fitted(scores, targets)
    assert (calibration(scores) - truth).abs().mean(0).max() < 0.02
    changed = torch.cat([scores[:, :1], 1 - scores[:, 1:]], 1)
    assert torch.equal(calibration(changed)[:, 0], calibration(scores)[:, 0])


@pytest.mark.parametrize("several", [False, True])
@pytest.mark.parametrize("count", [1, 10])
def test_a_few_right_answers_give_no_certainty(count, several):
    targets = np.arange(count) % 2  # The third class never occurs.
    present = np.eye(3, dtype=bool)[targets]
    calibration = fitted(torch.tensor(present).float(), present if several else targets)
    probabilities = calibration(torch.tensor([[0, 0, 0], [1, 0, 0], [0, 1e-30, 40], [1, 1, 1]]))
    assert 0.01 < probabilities.min() < probabilities.max() < 0.98
    assert probabilities[1, 0] > 0.9


def test_calibration_error_by_hand():
    probabilities = np.array([[0.9, 0.1], [0.1, 0.9], [0.55, 0.45], [1.0, 0.0]])
    assert calibration_error(probabilities, np.array([0, 0, 0, 0])) == pytest.approx(1.25 / 4)
    present = np.array([[1, 1], [0, 0], [1, 0], [1, 0]], dtype=bool)
    error = calibration_error(probabilities, present, independent=True)
    assert error == pytest.approx((0.1 + 0.1 + 0.45 + 0.9 + 0.9 + 0.45) / 8)


def test_the_kept_epoch_is_calibrated_on_validation_and_saved(tmp_path, bars_folder, tiny):
    end_epoch, seen = Trainer._end_epoch, []

    def keep_the_first(self):
        end_epoch(self)
        seen.append(self._score(self._plan.split["validation"]))
        seen.append(self._plan.dataset.targets[self._plan.split["validation"]])
        self.state.history[0]["val_accuracy"] = 2

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Trainer, "_end_epoch", keep_the_first)
        trained = torchcaps.train(bars_folder, out=tmp_path, epochs=3, **tiny)
    expected = fitted(*seen[:2]).weights
    assert not torch.equal(fitted(*seen[-2:]).weights, expected)
    for classifier in (trained, torchcaps.load(tmp_path)):
        assert torch.equal(classifier.calibration.weights, expected)
        assert classifier.calibration.examples == 12


def test_without_validation_a_baseline_keeps_its_probabilities(tmp_path, reviews_csv, tiny_text):
    options = {**tiny_text, "epochs": 1, "val_fraction": 0}
    classifier = torchcaps.train(reviews_csv, out=tmp_path, **options)
    texts = ["so rude", "it was", "salty"]
    assert classifier.calibration.examples == 0
    assert (classifier.probabilities(texts) - classifier.scores(texts)).abs().max() < 0.02


def test_a_run_that_stores_no_calibration_still_works(run_copy, bars_folder, bars):
    rewrite(run_copy, lambda notes: notes.pop("calibration"))
    run = Run(run_copy)  # Nor does such a run keep hashes of its examples.
    split = {name: torch.tensor(members) for name, members in run.split().items()}
    write_tensors(run_copy / "split.safetensors", split, run.config, {})
    assert not len(run.seen())
    images, labels = bars((2, 2, 2))
    for classifier in (
        torchcaps.load(run_copy),
        torchcaps.train(bars_folder, out=run_copy, resume=True, device="cpu"),
    ):
        assert classifier.calibration.examples == 0
        assert classifier.probabilities(images).argmax(1).tolist() == labels.tolist()
        assert 0 < classifier.evaluate()["calibration_error"] < 0.5


@pytest.mark.parametrize(
    "change",
    [
        {"weights": [1.0, -1.0, 0.0]},
        {"weights": [0.0, 0.0, 0.0]},
        {"weights": [1.0, float("nan"), 0.0]},
        {"weights": [1.0, 1e39, 0.0]},
        {"weights": [1.0]},
        {"biases": [0.0, 5.0, 0.0]},
        {"doubt": 1.0},
        {"examples": "many"},
    ],
)
def test_a_stored_calibration_is_checked(run_copy, change):
    rewrite(run_copy, lambda notes: notes["calibration"].update(change))
    for read in (torchcaps.load, lambda run: Run(run).checkpoint()):
        with pytest.raises(TorchcapsError, match="its calibration is not valid"):
            read(run_copy)
