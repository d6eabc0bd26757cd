import json
import re
import shutil
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image

from torchcaps import TorchcapsError
from torchcaps.cli import main
from torchcaps.experiments import (
    EXPERIMENTS,
    records,
    reproduce,
    reuters_transfer,
    text,
    text_tables,
)
from torchcaps.experiments.experiment import Record, Setup
from torchcaps.models import model_class
from torchcaps.report.results import Results
from torchcaps.training.loop import Trainer

pytestmark = pytest.mark.usefixtures("reference_backend")
BENCHMARKS = EXPERIMENTS["text-benchmarks"]
PICTURES = {
    "mnist": ["curves"],
    "multimnist": ["pairs", "drawings"],
    "affine": ["examples"],
    "reuters-transfer": ["curves"],
    "mff": ["curves", "reconstructions-cifar10", "reconstructions-fashion-mnist"],
}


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
    assert all(any(shown.startswith(row) for shown, _ in cells(tmp_path)) for row in rows)
    assert np.isfinite(np.concatenate(list(cells(tmp_path).values()))).all()
    assert "figures mean nothing" in result.stdout
    assert "Budget `smoke`; seeds 0;" in (tmp_path / "results.md").read_text(encoding="utf-8")
    shown = re.findall(r"\]\((.*)\.png\)", result.stdout)
    assert shown == ["results", *PICTURES.get(name, [])]
    assert all(Image.open(tmp_path / f"{picture}.png").width > 400 for picture in shown)


def test_a_report_of_the_users_is_refused_before_any_trial(tmp_path):
    (tmp_path / "results.md").write_text("my notes")
    result = CliRunner().invoke(
        main, ["reproduce", "mnist", "--budget", "smoke", "--out", tmp_path]
    )
    assert result.exit_code == 2 and "results.md would be lost" in result.stderr
    assert [path.read_text() for path in tmp_path.iterdir()] == ["my notes"]


def test_resumes_and_repeats_nothing(tmp_path, monkeypatch):
    options = {"budget": "smoke", "seeds": 2, "only": ["cnn-rand", "MR"]}
    reproduce(BENCHMARKS, out=tmp_path / "whole", **options)
    step, steps = Trainer._step, []

    def counted(self, *batch):
        steps.append(self.state.step)
        if len(steps) == 4:
            raise KeyboardInterrupt
        step(self, *batch)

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
    assert records.stem(first) != records.stem(second)


def test_names_of_results_follow_a_files_content_and_not_its_folder(tmp_path):
    stems = []
    for folder, content in (("here", "a 1"), ("there", "a 1"), ("changed", "a 2")):
        (path := tmp_path / folder / "vectors.txt").parent.mkdir()
        path.write_text(content)
        stems.append(records.stem(next(iter(BENCHMARKS.trials(Setup("cpu", path))))))
    assert stems[0] == stems[1] != stems[2]


def test_names_of_results_follow_a_models_defaults(monkeypatch):
    *_, trial = EXPERIMENTS["mnist"].trials(Setup("cpu", None))
    model, before = model_class("cnn"), records.stem(trial)
    monkeypatch.setitem(model.recipes, "quick", replace(model.recipes["quick"], lr=1))
    second = records.stem(trial)
    monkeypatch.setitem(model.__init__.__kwdefaults__, "width", 7.0)
    assert len({before, second, records.stem(trial)}) == 3


def test_trials_from_elsewhere_are_reported_without_training(tmp_path, monkeypatch):
    experiment, rows = EXPERIMENTS["multimnist"], ["cnn", "capsnet-3-iterations"]
    for row in rows:
        reproduce(experiment, "smoke", out=tmp_path / row, only=[row])
        shutil.copytree(tmp_path / row / "trials", tmp_path / "all" / "trials", dirs_exist_ok=True)
    monkeypatch.delattr(Trainer, "run")
    report = reproduce(experiment, "smoke", out=tmp_path / "all", only=rows)
    assert cells(report.parent) == cells(tmp_path / rows[0]) | cells(tmp_path / rows[1])
    assert "pairs.png" in report.read_text(encoding="utf-8")
    next(report.parent.glob("trials/*.npz")).write_bytes(b"PK\x03\x04")
    reproduce(experiment, "smoke", out=report.parent, only=rows)
    assert "pairs.png" not in report.read_text(encoding="utf-8")


def test_mistakes(tmp_path, monkeypatch):
    with pytest.raises(TorchcapsError, match="mnist uses no word vectors"):
        reproduce(EXPERIMENTS["mnist"], "smoke", out=tmp_path, vectors="glove.txt")
    result = CliRunner().invoke(main, ["reproduce", "text"])
    assert result.exit_code == 2
    assert "text-benchmarks" in result.stderr
    with pytest.raises(TorchcapsError, match=r"does not know 'gru'.*capsule-b"):
        reproduce(BENCHMARKS, "smoke", out=tmp_path, only=["gru"])
    monkeypatch.setenv("TORCHCAPS_DATA", str(tmp_path))
    with pytest.raises(TorchcapsError, match="vectors="):
        reproduce(BENCHMARKS, "cpu", out=tmp_path)


def test_cells_show_spread_and_the_paper():
    ours, paper = {("a", "x"): [1.0, 3.0], ("b", "x"): [5.0]}, {("a", "x"): 4.0, ("b", "y"): 6.0}
    lines = Results(["a", "b"], ["x", "y"], ours, paper).markdown().splitlines()
    assert lines[2:] == ["| a | 2.0 ± 1.4 [2] (4.0) | – |", "| b | 5.0 | – (6.0) |"]


def test_columns_have_their_own_decimals():
    ours = {("a", "error"): [0.24, 0.26], ("a", "count"): [8215568, 8215568]}
    results = Results(
        ["a"], ["error", "count"], ours, {("a", "error"): 0.39}, {"error": 2, "count": 0}
    )
    assert results.markdown().splitlines()[2] == "| a | 0.25 ± 0.01 [2] (0.39) | 8,215,568 |"


def test_reuters_figures_are_means_over_documents():
    actual = np.array([[1, 1, 0], [1, 1, 0], [0, 1, 1]], bool)
    predicted = np.array([[1, 1, 0], [1, 0, 0], [0, 0, 0]], bool)
    expected = [100 / 3, 200 / 3, 50, 100 * (1 + 2 / 3) / 3]
    assert reuters_transfer.per_document(predicted, actual) == pytest.approx(expected)


def test_joined_pairs_have_two_topics_and_the_words_of_both():
    names = np.array(["common"] * 90 + ["rare"] * 5 + ["scarce"] * 5)
    labels = np.array(["common", "rare", "absent", "scarce"])
    stories = [f"{name} " * 150 for name in names]
    texts, topics = reuters_transfer.joined_pairs(stories, names[:, None] == labels)
    for story, row in zip(texts, topics, strict=True):
        assert Counter(story.split()) == dict.fromkeys(labels[row], 100) and row.sum() == 2
    assert topics.sum(0)[[0, 1, 3]].min() > 50


def test_only_the_labelled_column_chooses_its_epoch_on_test_stories():
    history = [
        dict.fromkeys(reuters_transfer._KEYS.values(), multi)
        | {"joined_f1": joined, "val_accuracy": single}
        for joined, single, multi in ((50, 0.8, 84), (70, 0.9, 81), (60, 0.95, 72))
    ]
    figures = reuters_transfer.by_rule(history)
    assert figures.pop("Multi F1, by the test set") == 84
    assert figures.pop("Multi F1, by single topics") == 72
    assert set(figures.values()) == {81}


def test_five_seeds_test_every_text_once():
    data = text.made_up()
    splits = [text.fold(data, seed).splits for seed in range(5)]
    assert sorted(np.concatenate([split["test"] for split in splits])) == list(range(60))
    for split in splits:
        assert sorted([*split["train"], *split["test"]]) == list(range(60))
        assert np.bincount(data.targets[split["test"]]).tolist() == [4, 4, 4]


def test_reuters_splits(shared_data, monkeypatch):
    monkeypatch.setenv("TORCHCAPS_DATA", str(shared_data))
    train = reuters_transfer._stories("zhao_train")
    assert (len(train), len(train.labels), train.multi_label) == (5502, 8, False)
    for stem, several, count in (("zhao_test", True, 339), ("test", False, 2345 - 155)):
        stories = reuters_transfer._stories(stem)
        texts, topics = reuters_transfer._in_terms_of(list(train.labels), stories, several=several)
        assert topics.shape == (len(texts), 8) == (count, 8)
    assert text_tables._single_topics().labels == train.labels


def test_the_rare_class_is_pooled_over_its_folds():
    targets, found = np.array([0, 0, 0, 1]), np.array([0, 0, 1, 1])
    answers = [
        {"Default": found if fold else 0 * found, "TF-IDF SVM": 0 * found} for fold in range(5)
    ]
    records = [Record(None, 0, {}, 1, "", [], {**one, "targets": targets}) for one in answers]
    cells = text_tables.EXPERIMENT.findings(records).cells
    assert cells["F1 of that class", "Default"] == [pytest.approx(100 * 8 / 13)]
    assert cells["F1 of that class", "TF-IDF SVM"] == [0]
    assert not text_tables.EXPERIMENT.findings(records[:4]).cells


def test_torchrun_is_refused(tmp_path, monkeypatch):
    for name, value in {"RANK": "0", "WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1"}.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(TorchcapsError, match="without torchrun"):
        reproduce(BENCHMARKS, "smoke", out=tmp_path)
