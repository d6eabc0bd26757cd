"""Whole comparisons of tiny models."""

import json
import shlex
import tempfile

import pytest
from click.testing import CliRunner

import torchcaps
from torchcaps import TorchcapsError, TorchcapsWarning
from torchcaps.cli import main
from torchcaps.comparison import api, measure
from torchcaps.models.pretrained import Encoder
from torchcaps.report.comparison import as_text
from torchcaps.training.loop import Trainer

SMALL = {"embedding_dim": 8, "filters": 8, "primary_types": 2, "conv_types": 0, "dim": 4}
SMALL["embedding_std"] = 0.1
TEXT = {"model": "capsule-a", "set": SMALL, "lr": 0.02, "device": "cpu", "progress": False}
FLAGS = ["--model=capsule-a", "--device=cpu", *(f"--set={k}={v}" for k, v in SMALL.items())]
pytestmark = pytest.mark.filterwarnings("ignore::torchcaps.TorchcapsWarning")


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch, reference_backend):
    """The working folder, which also takes the temporary files."""
    (folder := tmp_path / "here").mkdir()
    monkeypatch.chdir(folder)
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("GLIBC_TUNABLES", "glibc.malloc.check=0")
    monkeypatch.setattr(measure, "_TRACED", 2)
    return folder


def run(*arguments):
    return CliRunner().invoke(main, ["compare", *map(str, arguments)], catch_exceptions=False)


def widest(text):
    """A command stays on one line, so that it can be copied."""
    return max(len(line) for line in text.splitlines() if not line.startswith("  torchcaps train"))


def test_texts_by_folds_from_the_command_line(reviews, write_csv, tmp_path, here):
    awkward = {"food": "<script>alert(1)</script>", "price": "{{x}} $^$", "staff": "服务"}
    rows = [(text, awkward[label], n // 3) for n, (text, label) in enumerate(reviews(150))]
    table = write_csv(tmp_path / "<i>.csv", rows, ("text", "label", "customer"))
    options = ["--folds=2", "--seeds=2", "--seed=3", "--epochs=20", "--lr=0.02"]
    done = run(table, *FLAGS, *options, "--group-column=customer", "--json", "--out=a/b.html")
    result = json.loads(done.stdout, parse_constant=pytest.fail)
    models = result["models"]
    assert list(models) == ["capsule", "uniform", "text-cnn", "tfidf"]
    assert (result["examples"]["test"], result["groups"], result["seeds"]) == (150, 50, [3, 4])
    for entry in models.values():
        assert entry["accuracy"] > 0.6
        assert entry["accuracy_interval"][0] < entry["accuracy"] <= entry["accuracy_interval"][1]
    assert models["capsule"]["parameters"] == models["uniform"]["parameters"]
    assert models["capsule"]["coupling_entropy"] < 0.9999
    assert models["uniform"]["coupling_entropy"] == pytest.approx(1)
    assert models["text-cnn"]["coupling_entropy"] is None
    assert (models["capsule"]["epochs"], len(models["tfidf"]["tuned"])) == (20, 2)
    lead = result["differences"]["tfidf"]["difference"]
    assert lead == pytest.approx(models["capsule"]["accuracy"] - models["tfidf"]["accuracy"])
    assert "With --epochs the time differs" in done.stderr

    page = (here / "a" / "b.html").read_text("utf-8")
    assert "&lt;script&gt;alert(1)" in page and "{{x}} $^$" in page and "&lt;i&gt;.csv" in page
    assert "<script>alert" not in page and "<i>" not in page
    assert result["verdict"] in page and "is not held to the time" in page
    advice = result["recommendation"]
    _, *command = shlex.split(advice["command"])
    assert "--group-column" in command and advice["model"] != "tfidf"
    assert CliRunner().invoke(main, [*command, "--out", str(tmp_path / "run")]).exit_code == 0
    assert torchcaps.load(tmp_path / "run").run.config.model == models[advice["model"]]["model"]
    assert [path.name for path in here.iterdir()] == ["a"]


def test_identical_models_do_not_differ_under_a_time_budget(reviews_csv, here):
    options = ["--routing=uniform", "--seeds=2", "--minutes=0.002", "--test-fraction=0.5"]
    done = run(reviews_csv, *FLAGS, *options)
    assert "so routing is not tested." in done.stdout
    assert "Training 4 of 4" in done.stderr and "Training" not in done.stdout
    assert widest(done.stdout) <= 100
    assert [path.name for path in here.iterdir()] == ["compare-reviews.html"]


def test_several_labels_and_too_few_examples(reviews, write_csv, tmp_path, here):
    table = write_csv(tmp_path / "tags.csv", reviews(100, several=True))
    with pytest.warns(TorchcapsWarning) as caught:
        result = torchcaps.compare(table, epochs=1, seeds=1, **TEXT)
    assert result["warnings"] == [str(one.message) for one in caught]
    said = " ".join(result["warnings"])
    assert "too few test examples" in said and "folds=5" in said and "one seed" in said
    assert "The budget was short" in said
    assert result["verdict"].startswith("No verdict")
    assert {one["outcome"] for one in result["differences"].values()} == {None}
    tfidf = result["models"]["tfidf"]
    assert (result["metric"], "accuracy" in tfidf) == ("f1", False)
    assert tfidf["f1"] > 0.9 and tfidf["exact_match"] > 0.8
    assert "micro-F1" in as_text(result, "tags")
    assert not list(here.iterdir())


def test_a_model_that_had_no_time_to_learn_gets_no_verdict(bars_folder, tiny):
    result = torchcaps.compare(bars_folder, **tiny | {"lr": 1e-9}, epochs=1, seeds=2)
    assert list(result["models"]) == ["capsule", "uniform", "cnn"]
    assert result["verdict"].startswith("No verdict, as the budget was too short for capsnet")
    assert "epochs" not in result["recommendation"]["command"]
    text = as_text(result, "bars")
    assert text.startswith("No model can be recommended") and "Use " not in text
    assert "capsnet without routing" in text and "\nuniform" not in text and "\ncapsule" not in text
    assert all("scaled_accuracy_interval" in entry for entry in result["models"].values())
    assert widest(as_text(result, "bars")) <= 100


def test_a_comparison_by_time_goes_on_with_the_same_budget(reviews_csv):
    first, second = (torchcaps.compare(reviews_csv, minutes=0.002, seeds=1, **TEXT) for _ in "ab")
    assert first["models"] == second["models"]


def test_frozen_features_are_computed_once(vit, bars_folder, monkeypatch):
    seen, forward = [], Encoder.forward
    monkeypatch.setattr(Encoder, "forward", lambda self, x: seen.extend(x) or forward(self, x))
    options = {"epochs": 1, "seeds": 2, "folds": 2, "routing": "uniform", "device": "cpu"}
    result = torchcaps.compare(bars_folder, backbone=vit, **options)
    assert len(seen) == 3 * 221  # As they are, rotated and scaled.
    assert list(result["models"]) == ["capsule", "uniform", "linear-probe"]
    probe = result["models"]["linear-probe"]
    assert probe["accuracy"] > max(0.9, probe["rotated_accuracy"])


def test_the_probe_stays_frozen_beside_fine_tuning(bert, reviews_csv):
    options = {"epochs": 1, "seeds": 1, "augment": "dropout=0.1", "device": "cpu"}
    result = torchcaps.compare(reviews_csv, backbone=bert, finetune=True, **options)
    assert result["models"]["linear-probe"]["parameters"] == 3 * 33
    assert any("stays frozen" in one for one in result["warnings"])


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("--model=text-cnn", "text-cnn is a baseline"),
        ("--routing=magic", "Choose from: dynamic"),
        ("--folds=1", "--folds must be a whole number from 2 up"),
        ("--folds=201", "needs as many examples"),
        ("--folds=2 --test-fraction=0.2", "Leave out --test-fraction"),
        ("--seeds=0", "--seeds must be"),
        ("--test-fraction=0", "nothing to compare on"),
        ("--epochs=1 --minutes=1", "not both"),
        ("--out=mine.html", "did not write it"),
        ("--out=mine.html/page.html", "Cannot write"),
        ("--out=.", "is a folder"),
    ],
)
def test_mistakes_are_found_before_any_training(option, message, reviews_csv, here, monkeypatch):
    monkeypatch.setattr(api, "settle_budgets", lambda *_: pytest.fail("it began to train"))
    (here / "mine.html").write_text("mine")
    done = run(reviews_csv, *option.split())
    assert (done.exit_code, done.stdout) == (2, "")
    assert message in done.stderr
    assert [path.read_text() for path in here.iterdir()] == ["mine"]


def test_errors_speak_of_compare(reviews_csv):
    for name in ("resume", "fold"):
        with pytest.raises(TorchcapsError, match=f"compare has no option '{name}'"):
            torchcaps.compare(reviews_csv, **{name: True})
    with pytest.raises(TorchcapsError, match=r"capsule-a with seed 0 came to NaN.*lr= below"):
        torchcaps.compare(reviews_csv, **TEXT | {"lr": 1e30})


def test_ctrl_c_leaves_nothing(reviews_csv, here, monkeypatch):
    def interrupted(*_):
        assert list(here.iterdir())
        raise KeyboardInterrupt

    monkeypatch.setattr(Trainer, "_step", interrupted)
    done = run(reviews_csv, *FLAGS)
    assert (done.exit_code, done.stderr.splitlines()[-1]) == (130, "Interrupted.")
    assert not list(here.iterdir())


def test_the_figures_outlive_a_page_that_fails_late(reviews_csv, here, monkeypatch):
    rounds = api.run_rounds
    monkeypatch.setattr(
        api, "run_rounds", lambda *a: (here / "x").write_text("mine") and rounds(*a)
    )
    result = torchcaps.compare(reviews_csv, out="x", epochs=1, seeds=1, routing="uniform", **TEXT)
    assert (result["page"], (here / "x").read_text()) == (None, "mine")
    assert result["warnings"][-1].startswith("No page was written")
