import json
import re
import shlex
import shutil

import pytest
from click.testing import CliRunner
from PIL import Image

from torchcaps.cli import main

RESULTS = ["results", "mistakes", "curves", "training", "model"]


@pytest.fixture(autouse=True)
def _keep_the_allocator(monkeypatch):
    monkeypatch.setenv("GLIBC_TUNABLES", "glibc.malloc.check=0")


def torchcaps(*arguments, stdin=None):
    return CliRunner().invoke(main, list(map(str, arguments)), stdin, catch_exceptions=False)


def sections(page):
    """Without those that only a run with mistakes has."""
    found = re.findall(r'<section id="(\w+)"', page.read_text("utf-8"))
    return [name for name in found if name not in ("suspects", "coverage")]


def test_train_names_a_command_that_works(bars_folder, tmp_path):
    out = tmp_path / "my run"
    options = ["--model=cnn", "--epochs=1", "--set=channels=4,4,4", "--set=blocks=1,1,1"]
    trained = torchcaps("train", bars_folder, "--out", out, *options)
    _, *command = shlex.split(trained.output.splitlines()[-1].partition(": ")[2])
    result = torchcaps(*command)
    assert (result.exit_code, result.stdout) == (0, f"{out / 'explain.html'}\n")
    assert sections(out / "explain.html") == ["examples", *RESULTS]


def test_the_page_finds_wrong_training_labels_as_audit_does(reviews, tmp_path):
    rows, run = list(dict(reviews(150)).items()), tmp_path / "run"
    other = next(label for _, label in rows if label != rows[7][1])
    rows[7] = (rows[7][0], other)
    splits = ["test" if row >= 100 else "train" for row in range(len(rows))]
    table = tmp_path / "reviews.csv"
    lines = [f'"{text}",{label},{split}' for (text, label), split in zip(rows, splits, strict=True)]
    table.write_text("\n".join(["text,label,split", *lines]), "utf-8")
    torchcaps("train", table, "--out", run, "--epochs=1")
    torchcaps("explain", run)
    found = (run / "explain.html").read_text("utf-8").partition('id="audited"')[2]
    found = found.partition("</section>")[0]
    worst = json.loads(torchcaps("audit", table, "--json").stdout)[0]
    assert worst["index"] == 7 and "wrong label on 1 of them" in found
    assert re.findall(r'class="origin"><bdi>(.*?)<', found) == [worst["name"]]
    assert f"<i>Suggested</i> <bdi>{worst['suggested']}<" in found


def test_a_text_baseline_gets_the_parts_that_apply(text_run, tmp_path):
    page = tmp_path / "new" / "page.html"
    arguments = ["explain", text_run, "-", "--text", "so rude", "--out", page]
    assert torchcaps(*arguments, stdin="costly\n" * 30).exit_code == 0
    html = page.read_text("utf-8")
    assert sections(page) == ["examples", *RESULTS] and "without capsules" in html
    assert html.count(">costly<") == 23 and "Only the first 24 inputs" in html


def test_many_classes_and_channels_and_one_round(fit, noise_folder, tiny, tmp_path):
    arguments = tiny["set"] | {"iterations": 1, "class_dim": 2}
    folder = noise_folder(120, (17, 17, 5), each=2)
    run = fit(folder, model="capsnet", set=arguments, test_fraction=0, val_fraction=0).run.path
    assert torchcaps("explain", run, "--max-examples", 50).exit_code == 0
    html = (run / "explain.html").read_text("utf-8")
    assert "a random 50 of the 240\ntraining examples" in html
    for words in ("5 channels are averaged", "couplings are uniform", "commonest confusions"):
        assert words in html


def test_unreadable_inputs_are_named_and_the_rest_shown(finished_run, tmp_path):
    Image.new("L", (30, 30)).save(good := tmp_path / "good.png")
    (bad := tmp_path / "bad.png").write_text("no image")
    page = tmp_path / "page.html"
    result = torchcaps("explain", finished_run, bad, good, "--out", page)
    assert result.exit_code == 2 and f"Error: {bad} is not a readable image" in result.stderr
    before = page.read_text("utf-8")
    assert f"Not shown: {bad}" in before and f"<bdi>{good}</bdi>" in before
    result = torchcaps("explain", finished_run, bad, "--out", page)
    assert (result.exit_code, result.stdout) == (2, "") and "no page was written" in result.stderr
    assert page.read_text("utf-8") == before


def test_data_that_has_changed_or_gone(fit_text, reviews_csv, tmp_path, selective):
    table = shutil.copy(reviews_csv, tmp_path / "reviews.csv")
    run = fit_text(data=table).run.path
    page = run / "explain.html"
    table.write_text(table.read_text() + "so rude,staff\n")
    result = torchcaps("explain", run, "--text", "so rude")
    assert result.exit_code == 0 and "has changed" in result.stderr
    assert sections(page) == ["examples", "training", "model", "phrases", "orphan"]
    table.unlink()
    (run / "history.csv").write_text("epoch\n")
    assert torchcaps("explain", run).exit_code == 0 and sections(page) == []
    assert all(words in page.read_text("utf-8") for words in ("--data", "no training curves"))
    assert "does not exist. To get them" in page.read_text("utf-8")
    assert torchcaps("explain", run, "--data", reviews_csv).exit_code == 0
    assert "results" in sections(page) and "30\ntest examples" in page.read_text("utf-8")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--out", "mine.html"], "did not write it"),
        (["--out", "."], "is a folder"),
        (["--text", "hello"], "--text is for text"),
        (["--sheet", "1"], "--sheet is for text"),
        (["--max-examples", "0"], "--max-examples must be"),
        (["--importance-seconds", "0"], "--importance-seconds must be"),
        (["--data", "absent"], "absent does not exist"),
    ],
)
def test_a_mistake_exits_2_and_writes_nothing(arguments, message, run_copy, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.html").write_text("<p>mine</p>")
    result = torchcaps("explain", run_copy, *arguments)
    assert (result.exit_code, result.stdout) == (2, "") and message in result.stderr
    assert [file.read_text() for file in tmp_path.rglob("*.html")] == ["<p>mine</p>"]


def test_moved_data_of_a_run_without_a_test_split(fit, noise_folder, tiny, tmp_path):
    folder = noise_folder(2, (17, 17, 1))
    run = fit(folder, model="capsnet", set=tiny["set"], test_fraction=0).run.path
    moved = shutil.move(folder, tmp_path / "moved")
    assert torchcaps("explain", run, "--data", moved).exit_code == 0
    assert "The run has no test split" in (run / "explain.html").read_text("utf-8")


def test_a_name_that_promises_another_format_gets_a_warning(text_run, tmp_path):
    result = torchcaps("explain", text_run, "--out", tmp_path / "page.pdf")
    assert result.exit_code == 0 and "page.pdf will be an HTML page" in result.stderr
