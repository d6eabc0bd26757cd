"""Knowing when not to answer, and how sure a figure is."""

import csv
import json
import re

import numpy as np
import pytest
from click.testing import CliRunner
from scipy.stats import binomtest

import torchcaps
from torchcaps.cli import main
from torchcaps.tasks import OneLabel, SeveralLabels

pytestmark = pytest.mark.usefixtures("reference_backend")
TEXTS = ["very salty", "the"]


def run(*words):
    result = CliRunner().invoke(main, list(map(str, words)))
    assert result.exit_code == 0, result.output
    return result


def test_an_unsure_answer_is_withheld(text_run, tmp_path):
    classifier = torchcaps.load(text_run)
    sure, unsure = classifier.probabilities(TEXTS).amax(1).tolist()
    least, label = (sure + unsure) / 2, classifier.predict(TEXTS)[0]
    assert classifier.predict(TEXTS, min_probability=least) == [label, None]

    words = [
        "predict",
        text_run,
        "--text",
        TEXTS[0],
        "--text",
        TEXTS[1],
        "--min-probability",
        least,
    ]
    assert [json.loads(line)["label"] for line in run(*words, "--json").stdout.splitlines()] == [
        label,
        None,
    ]
    cells = run(*words, "--top-k", 2).stdout.splitlines()[1].split("\t")
    assert cells[:3] == ["the", "(unsure)", f"{unsure:.4f}"] and len(cells) == 5
    run(*words, "--out", tmp_path / "out.csv")
    rows = csv.DictReader((tmp_path / "out.csv").read_text("utf-8-sig").splitlines())
    assert [row["prediction"] for row in rows] == [label, "(unsure)"]
    with pytest.raises(
        torchcaps.TorchcapsError, match=r"min_probability= must be .* 0 to 1; got 80"
    ):
        classifier.predict(TEXTS, min_probability=80)


def test_of_several_labels_the_unsure_ones_are_left_out():
    scores, sure = np.array([[0.9, 0.6, 0.1]]), np.array([[True, False, True]])
    assert SeveralLabels("abc").answers(scores, sure) == [["a"]]


def test_coverage_and_interval_worked_out_by_hand():
    class AsTheyAre:
        __call__ = staticmethod(lambda scores: scores)
        error = staticmethod(lambda *_: 0.0)

    scores = np.array([[0.96, 0.04], [0.85, 0.15], [0.15, 0.85], [0.45, 0.55]])
    report = OneLabel("ab").report(scores, np.array([0, 0, 0, 0]), AsTheyAre())
    by_least = {row.pop("min_probability"): tuple(row.values()) for row in report["coverage"]}
    assert (by_least[0], by_least[0.8], by_least[0.9]) == ((1, 0.5), (0.75, 2 / 3), (0.25, 1))
    assert by_least[0.99] == (0, None)
    assert report["accuracy_interval"] == pytest.approx(
        binomtest(2, 4).proportion_ci(method="wilson")
    )


def test_train_names_the_classes_and_the_interval_in_few_lines(reviews_csv, tmp_path):
    options = ["--model", "text-cnn", "--set", "filters=4", "--epochs", 40]
    result = run("train", reviews_csv, "--out", tmp_path, *options)
    assert re.search(r"3 classes \(food \d+, price \d+, staff \d+\)", result.stderr)
    epochs = re.findall(r"^epoch (\d+):", result.stderr, re.M)
    assert len(epochs) == 12 and epochs[-1] == "40"
    low, high = json.loads(run("evaluate", tmp_path, "--json").stdout)["accuracy_interval"]
    assert f"(95% interval {low:.1%} to {high:.1%})" in result.stdout.splitlines()[-1]
    assert "min. probability" in run("evaluate", tmp_path).stdout
