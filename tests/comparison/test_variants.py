"""Ablations: variants on the same folds and seeds, their table, and going on after a kill."""

import csv
import importlib
import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
from click.testing import CliRunner

import torchcaps
from torchcaps import Recipe
from torchcaps.cli import main
from torchcaps.comparison import api, kept, measure
from torchcaps.comparison.variants import variant_options
from torchcaps.report import paper_table
from torchcaps.training.loop import Trainer

SMALL = {"embedding_dim": 8, "filters": 8, "primary_types": 2, "conv_types": 0, "dim": 4}
FLAGS = ["--model=capsule-a", "--device=cpu", *(f"--set={k}={v}" for k, v in SMALL.items())]
FLAGS += ["--set=embedding_std=0.1", "--lr=0.02", "--epochs=2", "--folds=2", "--seeds=2"]
AWKWARD = [r"[a] 5% & $x_1^2$ #{}~\end", '*λ=0.5 <b>|"é"--', "=SUM(A1)"]
pytestmark = pytest.mark.filterwarnings("ignore::torchcaps.TorchcapsWarning")


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch, reference_backend):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GLIBC_TUNABLES", "glibc.malloc.check=0")
    monkeypatch.setattr(measure, "_TRACED", 2)


def run(data, *variants, more=()):
    arguments = [str(data), *FLAGS, *(f"--variant={one}" for one in variants), *more]
    return CliRunner().invoke(main, ["compare", *arguments], catch_exceptions=False)


def test_an_ablation_from_the_command_line(reviews_csv, tmp_path):
    variants = ["uniform:", "same: --set iterations=3", "<i>1: --set iterations=1"]
    done = run(reviews_csv, *variants, "cnn: --model text-cnn", more=["--json", "--table=t.csv"])
    result = json.loads(done.stdout)
    models = result["models"]
    assert list(models) == result["variants"] == ["uniform", "same", "<i>1", "cnn"]
    assert result["differences"]["same"]["difference"] == 0
    assert "Training 12 of 12" in done.stderr and "left in all" in done.stderr
    assert (
        models["<i>1"]["coupling_entropy"] == pytest.approx(1) != models["same"]["coupling_entropy"]
    )
    first, cnn = (np.array(models[name]["per_training"]["accuracy"]) for name in ("uniform", "cnn"))
    assert cnn.shape == (2, 2) and cnn.mean() == pytest.approx(models["cnn"]["accuracy"])
    assert models["cnn"]["per_fold"]["accuracy"] == pytest.approx(cnn.mean(1))
    assert result["differences"]["cnn"]["difference"] == pytest.approx((cnn - first).mean())
    with (tmp_path / "t.csv").open(encoding="utf-8-sig") as file:
        row = list(csv.DictReader(file))[-1]
    for column, values in {"accuracy": 100 * cnn, "difference": 100 * (cnn - first)}.items():
        shown = [float(row[f"{column} {part}"]) for part in ("mean", "deviation")]
        assert shown == pytest.approx([values.mean(), values.std(ddof=1)], abs=1e-3)
    page = (tmp_path / "compare-reviews.html").read_text("utf-8")
    assert "&lt;i&gt;1" in page and "<i>" not in page and "without routing" not in page


def test_it_goes_on_where_it_was_killed(reviews_csv, tmp_path, monkeypatch, state):
    step, steps, variants = Trainer._step, [], ("three:", "one: --set iterations=1")

    def mortal(self, *batch):
        steps.append(self.state.step)
        if len(steps) == last:
            raise KeyboardInterrupt
        step(self, *batch)

    monkeypatch.setattr(Trainer, "_step", mortal)
    monkeypatch.setattr("torchcaps.comparison.budget._warm_up", lambda *_: None)
    monkeypatch.setattr("torchcaps.training.loop.SAVE_SECONDS", 0)
    last = 0
    run(reviews_csv, *variants, more=["--table=whole.csv"])
    whole, steps, last = steps, [], len(steps) // 2 + 2
    shutil.rmtree(state / "torchcaps" / "comparisons")
    assert run(reviews_csv, *variants, more=["--table=cut.csv"]).exit_code == 130
    assert "Reusing 4 of 8" in run(reviews_csv, *variants, more=["--table=cut.csv"]).stderr
    assert steps == [*whole[:last], *whole[last - 1 :]]
    assert (tmp_path / "cut.csv").read_bytes() == (tmp_path / "whole.csv").read_bytes()
    assert "Reusing 4 of 8" in run(reviews_csv, "three:", "one: --set iterations=2").stderr


def test_an_edited_model_is_trained_again(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "my_layers.py").write_text("SCALE = 1")
    (tmp_path / "my_model.py").write_text("import my_layers\nclass Mine: ...")
    model = importlib.import_module("my_model").Mine
    before = kept._users_code(model)
    assert kept._users_code(model) == before
    (tmp_path / "my_layers.py").write_text("SCALE = 2")
    assert kept._users_code(model) != before
    del sys.modules["my_model"], sys.modules["my_layers"]
    assert kept._users_code(model) != kept._users_code(type("Mine", (), {"__module__": "my_model"}))


def test_a_variants_options_replace_the_shared_ones():
    shared = {"model": "capsnet", "epochs": 3, "lr": 0.1, "weight_decay": 0.2, "routing": "uniform"}
    shared["set"] = {"conv_channels": 8}
    own = {
        "a": {"minutes": 1, "set": {"routing": "dynamic", "recipe.lr": 0.5}},
        "b": {"model": "cnn"},
        "c": {"recipe": Recipe(lr=0.3, batch_size=4)},
    }
    a, b, c = variant_options(own, shared).values()
    assert (a.epochs, a.minutes, a.recipe_changes()) == (None, 1, {"lr": 0.5, "weight_decay": 0.2})
    assert a.model_arguments() == {"conv_channels": 8, "routing": "dynamic"}
    assert (b.epochs, b.model_arguments(), b.recipe_changes()["weight_decay"]) == (3, {}, 0.2)
    assert (c.epochs, c.recipe_changes()["lr"], c.recipe_changes()["weight_decay"]) == (3, 0.3, 0)
    with pytest.raises(torchcaps.TorchcapsError, match="No variant's model has the argument 'x'"):
        variant_options({"a": {"model": "cnn"}, "b": {"model": "capsnet"}}, {"set": {"x": 1}})


@pytest.mark.parametrize(
    ("variants", "more", "message"),
    [
        (["a:"], [], "two or more variants"),
        (["a:", "a: --lr 1"], [], "two variants are called 'a'"),
        (["a:", "--lr 1"], [], "expected 'NAME: FLAGS'"),
        (["a:", "b: --rate 1"], [], "in 'b': No such option"),
        (["a:", "b: --seed 1"], [], "'b': It cannot have its own --seed"),
        (["a:", "b: --val-fraction 0"], [], "own --val-fraction"),
        (["a:", "b: --set iteration=1"], [], "'b': capsule-a has no argument 'iteration'"),
        (["a:", "b:"], ["--table=t.docx"], "must end in .csv, .md or .tex"),
        (["a:", "b:"], ["--table=paper.tex"], "did not write it"),
    ],
)
def test_mistakes_are_found_before_any_training(
    variants, more, message, reviews_csv, tmp_path, monkeypatch
):
    monkeypatch.setattr(api, "settle_budgets", lambda *_: pytest.fail("it began to train"))
    (tmp_path / "paper.tex").write_text("mine")
    done = run(reviews_csv, *variants, more=more)
    assert done.exit_code == 2 and message in done.stderr


def table(path):
    figures = ([[0.5, 0.7]], [[0.6, 0.8]], [[0.4]])
    models = {
        name: {"title": name, "r2": 0, "per_training": {"r2": own}, "parameters": 1200}
        for name, own in zip(AWKWARD, figures, strict=True)
    }
    paper_table.write(path, {"metric": "r2", "models": models})
    return path.read_text("utf-8-sig")


def test_names_stay_text_in_markdown_and_csv(tmp_path):
    renderer = pytest.importorskip("markdown_it").MarkdownIt().enable("table")
    tokens = [one for one in renderer.parse(table(tmp_path / "t.md")) if one.type == "inline"]
    assert {part.type for one in tokens for part in one.children} == {"text"}
    cells = ["".join(part.content for part in one.children) for one in tokens]
    assert cells[4:16:4] == AWKWARD
    assert cells[9:12] == ["70.0 ± 14.1", "+10.0 ± 0.0", "1,200"]
    names = [row[0] for row in csv.reader(table(tmp_path / "t.csv").splitlines())]
    assert names[1:] == [*AWKWARD[:2], "'=SUM(A1)"]


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs LaTeX's pdflatex")
def test_the_latex_compiles(tmp_path):
    assert r"70.0 $\pm$ 14.1 & +10.0 $\pm$ 0.0" in table(tmp_path / "t.tex")
    paper = r"\documentclass{article}\begin{document}\input{t}\end{document}"
    (tmp_path / "paper.tex").write_text(paper)
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "paper.tex"]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    assert done.returncode == 0, done.stdout
