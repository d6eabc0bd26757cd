import shlex

import pytest
from click.testing import CliRunner

from torchcaps.cli import main
from torchcaps.comparison import baseline

pytestmark = pytest.mark.usefixtures("reference_backend")


def train(*words):
    result = CliRunner().invoke(main, ["train", *map(str, words)])
    assert result.exit_code == 0, result.output
    return result


def test_a_loss_names_a_command_that_wins(reviews, write_csv, tmp_path):
    table = write_csv(tmp_path / "my table.csv", reviews(120), header=("the text", "label"))
    reading = ["--text-column", "the text", "--seed", 3, "--out", tmp_path / "run"]
    lost = train(table, *reading, "--model", "lstm", "--epochs", 1, "--lr", 1e-6)
    line = "baseline, linear SVM on TF-IDF of words and characters: accuracy 100.00%"
    assert line in lost.stderr
    _, _, *words = shlex.split(lost.stderr.partition("Try next: ")[2].splitlines()[0])
    assert words[-4:] == ["--text-column", "the text", "--split-seed", "3"]
    won = train(*words, "--epochs", 1)
    assert "ngram-capsnet" in won.stderr and "is ahead" not in won.stderr


@pytest.mark.parametrize("quick", [True, False])
def test_images_get_logistic_regression_where_it_is_quick(
    bars_folder, tmp_path, monkeypatch, quick
):
    if not quick:
        monkeypatch.setattr(baseline, "_MOST_VALUES", 100)
    small = ["--model", "cnn", "--set", "width=0.125", "--set", "blocks=1,1,1", "--epochs", 1]
    result = train(bars_folder, *small, "--out", tmp_path)
    assert ("baseline, logistic regression on the inputs: accuracy" in result.stderr) == quick
