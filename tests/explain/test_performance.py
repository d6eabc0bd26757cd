from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from sklearn import metrics

from torchcaps import TorchcapsError, explain
from torchcaps.explain.performance import Confusion, History


@pytest.mark.parametrize("name", ["capsnet", "text_capsules", "several_labels"])
def test_figures_are_those_of_evaluate(name, request):
    classifier = request.getfixturevalue(name)
    test, report = explain.held_out(classifier), classifier.evaluate()
    assert {"split": test.split, **explain.per_class(test).values} == report
    if "confusion" in report:
        assert explain.confusion(test).counts.tolist() == report["confusion"]


def test_mistakes_come_most_confident_first(capsnet):
    scores = np.array([[0.9, 0.1, 0], [0.3, 0.6, 0], [0, 0.2, 0.8], [0.5, 0.4, 0]])
    test = replace(
        explain.held_out(capsnet)[:4], scores=scores, targets=np.eye(3)[[0, 0, 1, 1]] > 0
    )
    assert explain.mistakes(test, 2).names == ["test[2]", "test[1]"]
    assert len(explain.mistakes(test)) == 3 and not len(explain.mistakes(test[0]))
    assert explain.confusion(test).commonest(1) == [("0", "1", 1)]


def test_mistakes_and_confusion_of_several_labels(several_labels, monkeypatch):
    monkeypatch.setattr(several_labels, "thresholds", dict.fromkeys(several_labels.labels, 0.5))
    scores = np.array([[0.9, 0.8, 0.1], [0.9, 0.4, 0.7], [0.1, 0.0, 0.2]])
    targets = np.array([[1, 1, 0], [1, 1, 0], [1, 0, 0]], dtype=bool)
    test = replace(explain.held_out(several_labels)[:3], scores=scores, targets=targets)
    assert explain.mistakes(test).names == test[[2, 1]].names
    assert explain.confusion(test).counts.tolist() == [[2, 0, 1], [0, 1, 1], [0, 0, 0]]


def test_a_sample_keeps_inputs_scores_and_labels_together(capsnet):
    sample = explain.held_out(capsnet, max_examples=20)
    assert (len(sample), sample.available) == (20, 101)
    assert (sample.predicted == sample.targets).all()
    np.testing.assert_allclose(capsnet.scores(sample.raw), sample.scores, atol=1e-5)
    assert explain.typical(sample, 4).targets.argmax(1).tolist() == [0, 1, 2, 0]


def test_history(capsnet):
    history = explain.history(capsnet)
    assert history.columns["epoch"] == [1, 2, 3, 4, 5, 6]
    assert list(history.plot().axes[0].lines[0].get_ydata()) == history.columns["train_loss"]


def test_figures_that_need_labels_say_so(text_capsules):
    with pytest.raises(TorchcapsError, match="needs true labels"):
        explain.confusion(explain.examples(text_capsules, "so rude"))


def test_the_kept_epoch_is_the_runs(text_capsules):
    assert (
        explain.history(text_capsules).kept_epoch == text_capsules.run.checkpoint().state.best_epoch
    )


@pytest.mark.parametrize(
    ("curve", "examples", "trend"),
    [
        ([0.6, 0.7, 0.8, 0.85, 0.9], 1000, "improving"),
        ([0.6, 0.85, 0.9, 0.9, 0.902], 1000, "levelled off"),
        ([0.6, 0.9, 0.88, 0.86, 0.85], 1000, "overfitted"),
        ([0.6, 0.9, 0.88, 0.86, 0.85], 20, None),
        ([0.6, 0.9], 1000, None),
    ],
)
def test_the_trend_allows_for_the_noise_of_validation(curve, examples, trend):
    columns = {"train_loss": [5, 4, 3, 2, 1][: len(curve)], "val_accuracy": curve}
    assert History(columns, None, examples).trend == trend


TIME = np.linspace(0, 1, 20)
NOISE = np.random.default_rng(0).normal(size=20)


@pytest.mark.parametrize(
    ("figure", "curve", "examples", "trend"),
    [
        ("dice", 0.75 + 0.1 * TIME + 0.002 * NOISE, 18, "improving"),
        ("dice", 0.9 - 0.4 * np.exp(-3 * TIME), 18, "improving"),
        ("dice", 0.88 - 0.5 * np.exp(-12 * TIME) + 0.003 * NOISE, 18, "levelled off"),
        ("dice", 0.88 - 0.5 * np.exp(-12 * TIME) - 0.08 * TIME**2, 18, "overfitted"),
        ("dice", 0.75 + 0.1 * TIME, 3, None),
        ("r2", -2 + 1.5 * TIME + 0.02 * NOISE, 50, "improving"),
        ("r2", -0.3 - np.exp(-15 * TIME) + 0.005 * NOISE, 50, "levelled off"),
        ("r2", 0.5 - np.exp(-10 * TIME) - 0.4 * TIME**2 + 0.01 * NOISE, 50, "overfitted"),
        ("r2", 0.1 + 0.2 * NOISE, 14, None),
        ("r2", np.full(20, np.nan), 50, None),
    ],
)
def test_the_trend_of_dice_and_r2_follows_the_curve(figure, curve, examples, trend):
    columns = {"train_loss": list(2 - TIME), f"val_{figure}": list(curve)}
    assert History(columns, None, examples).trend == trend


@pytest.mark.parametrize("name", ["text_capsules", "several_labels"])
def test_curves_are_scikit_learns(name, request):
    test = explain.held_out(request.getfixturevalue(name))
    noise = np.random.default_rng(0).normal(0, 0.3, test.scores.shape)
    test = replace(test, scores=(test.scores + noise).round(1).astype(np.float32))
    roc, precision = explain.roc(test), explain.precision_recall(test)
    for number, label in enumerate(test.labels):
        column = test.targets[:, number], test.scores[:, number]
        np.testing.assert_equal(roc.by_label[label][:3], metrics.roc_curve(*column))
        assert roc.by_label[label].area == pytest.approx(metrics.roc_auc_score(*column))
        line = precision.plot(label).axes[0].lines[0].get_xydata()
        np.testing.assert_equal(line.T[::-1], metrics.precision_recall_curve(*column)[:2])
        area = -(np.diff(line[:, 0]) * line[:-1, 1]).sum()
        assert precision.by_label[label].area == pytest.approx(area)
    with pytest.raises(TorchcapsError, match="some that lack it"):
        explain.roc(test[0])
    with pytest.raises(TorchcapsError, match="labels must be among"):
        roc.plot("absent")


def test_confusions_are_added_both_ways():
    counts = np.array([[9, 5, 0], [0, 9, 3], [0, 4, 9]])
    assert Confusion("abc", counts).pairs() == [(2, 1), (0, 1)]


def test_swapped_labels_are_suspected_and_close_calls_are_not(capsnet):
    test = explain.held_out(capsnet)
    rows = test.probabilities.max(1).argsort()
    targets, scores = test.targets.copy(), test.scores.copy()
    targets[rows[-2:]] = np.roll(targets[rows[-2:]], 1, axis=1)
    scores[rows[0]] = 0.5 - 0.01 * targets[rows[0]]
    edited = replace(test, targets=targets, scores=scores)
    assert len(explain.mistakes(edited)) == 3
    assert set(explain.suspect_labels(edited).names) == set(test[rows[-2:]].names)


def test_coverage_is_that_of_evaluate(text_capsules, several_labels):
    rows = explain.coverage(explain.held_out(text_capsules)).rows
    assert rows == text_capsules.evaluate()["coverage"]
    with pytest.raises(TorchcapsError, match="one label per example"):
        explain.coverage(explain.held_out(several_labels))


def test_a_caption_names_the_split_that_the_run_drew(mff, capsnet):
    example = explain.held_out(mff)[0]
    index, source = mff.run.split()["test"][0], Path(mff.run.config.source).name
    assert example.captions == [f"test split · {source}: index {index}"]
    assert explain.held_out(capsnet)[3].captions == ["test split · bars: test[3]"]
