"""Rows for each example, intervals, surface distances, and the largest component."""

import csv
import json

import numpy as np
import pytest
import torch
from click.testing import CliRunner

import torchcaps
from torchcaps import TorchcapsError
from torchcaps.cli import main
from torchcaps.data import read_dataset
from torchcaps.kinds.scan.components import connected_classes, keep_largest
from torchcaps.kinds.scan.patches import overlaps
from torchcaps.tasks import Regression, Segmentation
from torchcaps.tasks.distances import hd95
from torchcaps.tasks.intervals import intervals

pytestmark = [
    pytest.mark.usefixtures("reference_backend"),
    pytest.mark.filterwarnings("ignore::torchcaps.TorchcapsWarning"),
]
CNN = {"model": "cnn", "set": {"width": 0.25, "blocks": [1, 1, 1]}, "epochs": 2}
X = np.random.default_rng(0).random((40, 12, 12))


def evaluate(*words):
    result = CliRunner().invoke(main, ["evaluate", *map(str, words)], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def rows(file):
    return list(csv.DictReader(file.read_text("utf-8-sig").splitlines()))


def test_rows_of_classes_give_the_figures_and_keep_text_as_text(tmp_path):
    labels = np.array(["=1+1", "b", "b", "c"] * 10)
    np.savez(data := tmp_path / "data.npz", x=X, y=labels)
    trained, file = torchcaps.train(data, out=tmp_path / "run", **CNN), tmp_path / "rows.csv"
    for _ in range(2):
        flags = ("--split", "all", "--per-example", file, "--json")
        report = json.loads(evaluate(trained.run.path, *flags))
    table, answers = rows(file), np.array(trained.predict(X))
    assert list(table[0]) == ["name", "label", "prediction", "probability", "correct"]
    assert table[0]["label"] == "'=1+1"
    assert [row["prediction"].lstrip("'") for row in table] == answers.tolist()
    assert np.mean([int(row["correct"]) for row in table]) == report["accuracy"]
    for label, figures in report["per_class"].items():
        assert figures["specificity"] == (answers[labels != label] != label).mean()
    file.write_text("edited")
    with pytest.raises(TorchcapsError, match="per_example"):
        trained.evaluate(per_example=file)
    assert file.read_text() == "edited"
    with pytest.raises(TorchcapsError, match=r"must end in \.csv"):
        trained.evaluate(per_example=data)


def test_rows_of_several_labels_and_of_numbers(tmp_path):
    tags, file = [["a", "b"], ["b"], ["c"], ["a"]] * 10, tmp_path / "rows.csv"
    trained = torchcaps.train((X, tags), out=tmp_path / "tags", **CNN)
    trained.evaluate((X, tags), split="all", per_example=file)
    assert rows(file)[0]["label"] == "a; b"
    assert [row["prediction"] for row in rows(file)] == [*map("; ".join, trained.predict(X))]
    np.savez(data := tmp_path / "data.npz", x=X, y=X.mean((1, 2)) - 0.5)
    trained = torchcaps.train(data, out=tmp_path / "numbers", **CNN)
    report = trained.evaluate(per_example=file)
    errors = [float(row["prediction"]) - float(row["target"]) for row in rows(file)]
    assert np.abs(errors).mean() == pytest.approx(report["mae"])
    assert report["r2_interval"][0] < report["r2"] < report["r2_interval"][1]
    assert "95% interval" in evaluate(trained.run.path)


class Answered(Regression):
    def decide(self, scores):
        return scores


def test_intervals_cover_the_truth_and_allow_for_groups():
    rng, covered = np.random.default_rng(0), []
    for _ in range(300):
        answers = rng.normal(size=40)
        targets = answers + rng.normal(0, 0.5, 40)  # R² is 0.8.
        ends = intervals(Answered("y"), answers, targets, np.arange(40))["r2_interval"]
        hits = 100 * rng.beta(8, 2, 40)  # Dice is 0.8.
        counts = np.stack([hits, 0 * hits + 100, 0 * hits + 100, hits, hits], 1).repeat(2, 1)
        dice = intervals(Segmentation("ab"), counts, hits, np.arange(40))["dice_interval"]
        covered.append([low < 0.8 < high for low, high in (ends, dice)])
    assert np.mean(covered, 0) == pytest.approx(0.95, abs=0.03)
    copied = (one.repeat(5) for one in (answers, targets, np.arange(40)))
    assert intervals(Answered("y"), *copied)["r2_interval"] == pytest.approx(ends)
    assert intervals(Answered("y"), answers, targets, np.zeros(40))["r2_interval"] is None


@pytest.mark.parametrize("spacing", [(1, 1), (0.4, 2), (0.7, 0.7, 3)])
def test_hd95_is_medpys(spacing):
    binary = pytest.importorskip("medpy.metric.binary")
    from scipy.ndimage import gaussian_filter

    rng = np.random.default_rng(0)
    for level in (0, 0.03, 0.06):
        one, other = (
            gaussian_filter(rng.normal(size=[30] * len(spacing)), 2) > level for _ in "ab"
        )
        assert hd95(one, other, spacing) == pytest.approx(binary.hd95(one, other, spacing))


def organ_and_cells():
    """Class 1 is in one piece, and class 2 in three."""
    mask = np.zeros((16, 16), np.uint8)
    mask[2:8, 2:8] = 1
    mask[10:14, 1:4] = mask[10:12, 6:8] = mask[13:15, 11:13] = 2
    return mask


def test_the_largest_component_is_kept_where_it_gains():
    true, task = organ_and_cells(), Segmentation("abc")
    predicted = true.copy()
    assert task.fit_calibration(overlaps(predicted, true, 3, [1, 2])[None].numpy()) is None
    predicted[0, 15] = 1
    scores = overlaps(predicted, true, 3, [1, 2])[None].numpy()
    cleaning = task.with_calibration(task.fit_calibration(scores))
    assert (keep_largest(predicted, cleaning.largest) == true).all()
    assert (
        task.summarise(scores, true[None])["dice"]
        < cleaning.summarise(scores, true[None])["dice"]
        == 1
    )
    specificity = task.report(scores, true[None], None)["per_class"]["b"]["specificity"]
    assert specificity == pytest.approx(1 - 1 / (256 - 36))
    masks = np.stack([true] * 4)
    assert connected_classes(read_dataset((masks / 2, masks)), np.arange(4)) == [1]


def test_the_choice_is_stored_and_holds_wherever_the_run_answers(tmp_path, monkeypatch):
    def speckled(model, inputs):
        """Right, but for one pixel of class 1."""
        classes = (2 * inputs[:, 0]).round().long()
        classes[:, 0, 15] = 1
        scores = torch.nn.functional.one_hot(classes, 3).movedim(-1, 1) + 0.01
        return torchcaps.models.Output(scores=scores + 0 * next(model.parameters()).sum())

    monkeypatch.setattr(torchcaps.models.model_class("unet"), "forward", speckled)
    masks = np.stack(
        [np.roll(organ_and_cells(), n, 1) for n in range(3)] + [organ_and_cells().T] * 9
    )
    np.savez(data := tmp_path / "data.npz", x=masks / 2 + X[:12, :1, :1] / 100, y=masks)
    options = {"model": "unet", "set": {"channels": [8, 8]}, "epochs": 1}
    history = []
    trained = torchcaps.train(data, out=tmp_path / "run", callbacks=[history.append], **options)
    assert history[-1]["val_dice"] == trained.run.checkpoint().state.figures["test"]["dice"] == 1
    for one in (trained, torchcaps.load(trained.save(tmp_path / "copy"))):
        assert (one.predict(masks[0] / 2)[0] == masks[0]).all()
        report = one.evaluate()
        assert (report["dice"], report["hd95"], report["unit"]) == (1, 0, "pixels")
    assert "hd95 0.00 (pixels)" in evaluate(trained.run.path)
