import json
import re

import pytest
from click.testing import CliRunner
from PIL import Image

from torchcaps.cli import main

pytestmark = pytest.mark.usefixtures("reference_backend")


def torchcaps(*arguments, stdin=None):
    return CliRunner().invoke(main, list(map(str, arguments)), stdin, catch_exceptions=False)


@pytest.fixture
def pictures(tmp_path, bars):
    folder = tmp_path / "pictures"
    (folder / "sub").mkdir(parents=True)
    for name, counts in {"a.PNG": (1,), "c.bmp": (0, 0, 1), "sub/é.jpg": (0, 1)}.items():
        Image.fromarray(bars(counts)[0][0]).resize((90, 70)).save(folder / name)
    for stray in (".DS_Store", "._a.PNG", "notes.txt"):
        (folder / stray).write_text("stray")
    return folder


def test_train_prints_results_apart_from_progress(bars_folder, tmp_path, monkeypatch):
    monkeypatch.setattr("torchcaps.training.progress._FIRST_LINE_SECONDS", 0)
    result = torchcaps(
        *("train", bars_folder, "--out", tmp_path, "--epochs", 2, "--recipe", "paper"),
        *("--model", "capsnet"),
        *("--set", "conv_channels=8", "--set", "decoder_widths=8,16", "--test-fraction", 0.2),
    )
    assert result.exit_code == 0
    assert re.fullmatch(r".*of 2\nvalidation: accuracy.*\ntest: .*101 examples\)\n", result.stdout)
    assert re.search(r"examples/s, \d\d:\d\d left", result.stderr)
    assert "Warning: --test-fraction has no effect" in result.stderr
    arguments = json.loads((tmp_path / "config.json").read_text())["arguments"]
    assert (arguments["conv_channels"], arguments["decoder_widths"]) == (8, [8, 16])


def test_evaluate(finished_run, bars_folder):
    result = torchcaps("evaluate", finished_run, "--json")
    report = json.loads(result.stdout)
    figures = ["accuracy", "macro_f1", "calibration_error"]
    certainty = ["accuracy_interval", "coverage"]
    assert list(report) == ["split", "examples", *figures, *certainty, "confusion", "per_class"]
    rates = ["precision", "recall", "f1", "specificity", "auroc"]
    assert list(report["per_class"]["0"]) == [*rates, "support"]
    assert str(bars_folder) in result.stderr
    table = torchcaps("evaluate", finished_run, bars_folder, "--split", "validation").stdout
    assert table.startswith("validation: accuracy 100.00%, macro-F1 1.0000 (12 examples)")
    assert re.search(r"^calibration error 0\.\d{4} \(top label, 15 bins\)$", table, re.MULTILINE)


def test_predict_keeps_the_order_of_folders_files_and_lines(finished_run, pictures):
    result = torchcaps(
        "predict", finished_run, pictures, "-", "--json", stdin=f"\ufeff{pictures / 'a.PNG'}\r\n\n"
    )
    rows = [json.loads(line) for line in result.stdout.splitlines()]
    assert result.exit_code == 0
    assert [row["label"] for row in rows] == ["0", "2", "1", "0"]
    assert list(rows[2]) == ["input", "label", "scores", "probabilities", "familiarity"]
    assert rows[2]["input"] == str(pictures / "sub/é.jpg")
    assert list(rows[2]["scores"]) == ["0", "1", "2"]
    assert "notes.txt" in result.stderr


def test_predict_goes_on_after_an_unreadable_file(finished_run, pictures, tmp_path):
    (pictures / "b.png").write_text("no image")
    (tmp_path / "empty").mkdir()
    result = torchcaps(
        "predict", finished_run, tmp_path / "absent.png", tmp_path / "empty", pictures
    )
    assert result.exit_code == 2
    assert [line.split("\t")[1] for line in result.stdout.splitlines()] == ["0", "2", "1"]
    errors = [line for line in result.stderr.splitlines() if line.startswith("Error: ")]
    for name, line in zip(("absent.png", "empty", "b.png"), errors, strict=True):
        assert name in line


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["train", "absent"], "absent does not exist"),
        (["train", "digits", "--set", "iterations"], "KEY=VALUE"),
        (["train", "digits", "--batch-size", "0"], "--batch-size"),
        (["train", "digits", "--out", __file__], "must be a folder"),
        (["evaluate", "absent"], "not a run folder"),
        (["predict", ".", "a.png"], "has no config.json"),
    ],
)
def test_a_mistake_exits_2(arguments, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = torchcaps(*arguments)
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr
    assert not list(tmp_path.iterdir())
