import json

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image

from torchcaps import TorchcapsError
from torchcaps.cli import main
from torchcaps.experiments import EXPERIMENTS, frame, reproduce, reuters_transfer, text_tables
from torchcaps.experiments.experiment import Setup
from torchcaps.report.results import Results
from torchcaps.training.loop import Trainer

pytestmark = pytest.mark.usefixtures("reference_backend")
BENCHMARKS = EXPERIMENTS["text-benchmarks"]


def cells(folder):
    summary = json.loads((folder / "results.json").read_text())
    return {(cell["row"], cell["column"]): cell["ours"] for cell in summary["cells"]}


def test_lists_experiments_with_their_time():
    out = CliRunner().invoke(main, ["reproduce"]).stdout
    for name, experiment in EXPERIMENTS.items():
        assert name in out
        assert experiment.budgets["cpu"].time in out


@pytest.mark.parametrize("name", EXPERIMENTS)
def test_smoke(name, tmp_path):
    result = CliRunner().invoke(main, ["reproduce", name, "--budget", "smoke", "--out", tmp_path])
    assert result.exit_code == 0, result.output
    rows = {trial.row for trial in EXPERIMENTS[name].trials(Setup("smoke", None))}
    assert {row for row, _ in cells(tmp_path)} == rows
    assert "figures mean nothing" in result.stdout
    assert "Budget `smoke`; seeds 0;" in (tmp_path / "results.md").read_text(encoding="utf-8")
    assert Image.open(tmp_path / "results.png").width > 400


def test_resumes_and_repeats_nothing(tmp_path, monkeypatch):
    options = {"budget": "smoke", "seeds": 2, "only": ["cnn-rand", "MR"]}
    reproduce(BENCHMARKS, out=tmp_path / "whole", **options)
    step, steps = Trainer._step, []

    def counted(self, indices):
        steps.append(self.state.step)
        if len(steps) == 4:
            raise KeyboardInterrupt
        step(self, indices)

    monkeypatch.setattr(Trainer, "_step", counted)
    monkeypatch.setattr("torchcaps.training.loop.SAVE_SECONDS", 0)
    with pytest.raises(KeyboardInterrupt):
        reproduce(BENCHMARKS, out=tmp_path / "cut", **options)
    for _ in range(2):
        reproduce(BENCHMARKS, out=tmp_path / "cut", **options)
        assert steps == [0, 1, 0, 1, 1]
    assert cells(tmp_path / "cut") == cells(tmp_path / "whole")
    assert [len(values) for values in cells(tmp_path / "cut").values()] == [2]


def test_other_settings_do_not_reuse_results(tmp_path):
    first, second = (next(iter(BENCHMARKS.trials(Setup("cpu", tmp_path / n)))) for n in "ab")
    assert frame._stem(first) != frame._stem(second)


def test_mistakes(tmp_path, monkeypatch):
    result = CliRunner().invoke(main, ["reproduce", "text"])
    assert result.exit_code == 2
    assert "text-benchmarks" in result.stderr
    with pytest.raises(TorchcapsError, match=r"does not know 'gru'.*capsule-b"):
        reproduce(BENCHMARKS, "smoke", out=tmp_path, only=["gru"])
    monkeypatch.setenv("TORCHCAPS_DATA", str(tmp_path))
    with pytest.raises(TorchcapsError, match="--vectors"):
        reproduce(BENCHMARKS, "cpu", out=tmp_path)


def test_cells_show_spread_and_the_paper():
    ours, paper = {("a", "x"): [1.0, 3.0], ("b", "x"): [5.0]}, {("a", "x"): 4.0, ("b", "y"): 6.0}
    lines = Results(["a", "b"], ["x", "y"], ours, paper).markdown().splitlines()
    assert lines[2:] == ["| a | 2.0 ± 1.4 [2] (4.0) | – |", "| b | 5.0 | – (6.0) |"]


def test_reuters_figures_are_means_over_documents():
    actual = np.array([[1, 1, 0], [1, 1, 0], [0, 1, 1]], bool)
    predicted = np.array([[1, 1, 0], [1, 0, 0], [0, 0, 0]], bool)
    expected = [100 / 3, 200 / 3, 50, 100 * (1 + 2 / 3) / 3]
    assert reuters_transfer.per_document(predicted, actual) == pytest.approx(expected)


def test_reuters_splits(shared_data, monkeypatch):
    monkeypatch.setenv("TORCHCAPS_DATA", str(shared_data))
    train = reuters_transfer._stories("zhao_train")
    assert (len(train), len(train.labels), train.multi_label) == (5502, 8, False)
    for stem, several, count in (("zhao_test", True, 339), ("test", False, 2345 - 155)):
        stories = reuters_transfer._stories(stem)
        texts, topics = reuters_transfer._in_terms_of(list(train.labels), stories, several=several)
        assert topics.shape == (len(texts), 8) == (count, 8)
    assert text_tables._table("reuters", None).labels == train.labels
