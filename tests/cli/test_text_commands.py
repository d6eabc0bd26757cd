import json
import os
from types import SimpleNamespace

import numpy as np
import openpyxl
import pytest
from click.testing import CliRunner

from torchcaps.cli import main

pytestmark = pytest.mark.usefixtures("reference_backend")


def torchcaps(*arguments, stdin=None):
    return CliRunner().invoke(main, list(map(str, arguments)), stdin, catch_exceptions=False)


def objects(result):
    assert result.exit_code == 0, result.stderr
    return [json.loads(line) for line in result.stdout.splitlines()]


@pytest.mark.parametrize("several", [False, True])
def test_a_table_needs_no_further_argument(tmp_path, write_csv, reviews, monkeypatch, several):
    monkeypatch.chdir(tmp_path)
    # The default length of training is the recipe's business; end it after one step.
    monkeypatch.setattr(
        "torchcaps.training.clock.Clock.advance",
        lambda self, examples: setattr(self._state, "progress", 1.0),
    )
    write_csv(
        tmp_path / "reviews.csv", [*reviews(20, several=several), ("", "food"), ("rude", "staff")]
    )
    assert "runs/reviews: kept epoch 1" in torchcaps("train", "reviews.csv").stdout.replace(
        "\\", "/"
    )
    (answer,) = objects(torchcaps("predict", "runs/reviews", "--text", "", "--json"))
    assert set(answer["labels"] if several else [answer["label"]]) <= set(answer["scores"])


def test_chinese_workbook_with_several_labels(tmp_path, write_vectors):
    cues = {"口味": "太咸", "价格": "很贵", "服务": "态度差"}
    filler = ["今天", "我们", "这家", "餐厅", "觉得", "真的", "朋友", "一起"]
    rng, book = np.random.default_rng(0), openpyxl.Workbook()
    book.active.append(["编号", "评论", "标签"])
    for number in range(240):
        labels = rng.choice(list(cues), rng.integers(1, 3), replace=False)
        words = rng.permutation([*rng.choice(filler, 5), *(cues[label] for label in labels)])
        book.active.append([number, "".join(words) + "。", "、".join(labels)])
    table, run = tmp_path / "评论.xlsx", tmp_path / "run"
    book.save(table)
    vectors = write_vectors(tmp_path / "zh.vec", [*filler, *cues.values()])
    trained = torchcaps(
        *("train", table, "--out", run, "--vectors", vectors, "--model", "text-cnn"),
        *("--epochs", 8, "--batch-size", 16, "--lr", 0.02, "--augment", "none"),
        *("--set", "filters=16"),
    )
    assert trained.exit_code == 0 and "test: exact match" in trained.stdout, trained.stderr
    assert "态度差" in (run / "vocabulary.txt").read_text(encoding="utf-8").split()
    vectors.unlink()

    (report,) = objects(torchcaps("evaluate", run, "--json"))
    keys = ["split", "examples", "exact_match", "precision", "recall", "f1", "macro_f1"]
    assert list(report) == [*keys, "calibration_error", "per_class"]
    assert report["f1"] > 0.9 and set(report["per_class"]) == set(cues)
    text = "今天我们觉得太咸真的很贵朋友。"
    first, *rows = objects(torchcaps("predict", run, "--text", text, table, "--json"))
    assert list(first) == ["input", "labels", "scores", "probabilities", "familiarity"]
    assert set(first["labels"]) == {"口味", "价格"}
    assert len(rows) == 240 and np.diff([row["row"] for row in rows]).tolist() == [1] * 239
    (none,) = objects(torchcaps("predict", run, "--text", text, "--threshold", 1, "--json"))
    assert none["labels"] == []


def test_predict_keeps_the_order_of_texts_tables_files_and_lines(text_run, tmp_path, write_csv):
    rows = [(1, "it was\nso rude"), (2, "it was so salty")]
    table = write_csv(tmp_path / "new.csv", rows, ("id", "text"))
    (tmp_path / "notes/sub").mkdir(parents=True)
    (tmp_path / "notes/a.txt").write_text("it was\nvery costly\n")
    (tmp_path / "notes/sub/b.TXT").write_text("it was very rude")
    (tmp_path / "notes/c.png").write_bytes(b"")
    result = torchcaps(
        *("predict", text_run, "--text", "so very salty", table, tmp_path / "notes", "-"),
        *(tmp_path / "notes/a.txt", "--json"),
        stdin="\ufeffso very rude\r\n\nso very costly",
    )
    answers = objects(result)
    assert [one["input"] for one in answers[5:8]] == ["so very rude", "", "so very costly"]
    labels = [one["label"] for one in answers if one["input"]]
    assert labels == ["food", "staff", "food", "price", "staff", "staff", "price", "price"]
    assert list(answers[1]) == ["input", "row", "label", "scores", "probabilities", "familiarity"]
    assert "c.png" in result.stderr


def test_plain_output_holds_no_control_codes(text_run):
    result = torchcaps("predict", text_run, "--text", "so very rude\x1b]0;x\x07\n\t\x9b", "\x1b[2J")
    name, label, _ = result.stdout.split("\t")
    assert name == r"so very rude\x1b]0;x\x07\n\t\x9b" and label == "staff"
    assert result.exit_code == 2 and r"\x1b[2J does not exist" in result.stderr


def test_output_in_a_narrow_encoding_is_escaped(text_run):
    result = CliRunner(charset="cp1252").invoke(main, ["predict", str(text_run), "--text", "咸"])
    assert result.exit_code == 0 and result.stdout.startswith("\\u54b8\t")


def test_undecodable_lines_get_an_error_and_the_rest_go_on(text_run):
    lines = "café\nrude\n".encode("cp1252")
    result = torchcaps("predict", text_run, "-", stdin=lines)
    assert result.exit_code == 2 and "Line 1 of standard input is not utf-8" in result.stderr
    assert result.stdout.startswith("rude\t")
    assert "café\t" in torchcaps("predict", text_run, "-", "--encoding=cp1252", stdin=lines).stdout


def test_every_command_reports_truncation(text_run, tmp_path, write_csv, reviews):
    table = write_csv(tmp_path / "long.csv", [*reviews(30, seed=2), ("rude " * 5000, "staff")])
    train = ["--out", tmp_path / "run", "--model", "text-cnn", "--set", "filters=2", "--epochs", 1]
    for arguments, limit, place in (
        (["train", table, *train], "1,000", "long.csv row 32"),
        (["evaluate", text_run, table], "40", "long.csv row 32"),
        (["predict", text_run, table], "40", "data row 31 of"),
    ):
        result = torchcaps(*arguments)
        (line,) = [line for line in result.stderr.splitlines() if "Truncated 1 of 31" in line]
        assert result.exit_code == 0 and f"first {limit} tokens" in line and place in line


def test_a_single_label_run_on_several_labels(text_run, tmp_path, write_csv, reviews):
    table = write_csv(tmp_path / "several.csv", reviews(40, seed=3, several=True))
    result = torchcaps("evaluate", text_run, table, "--json")
    assert "scores at least 0.5" in result.stderr and objects(result)[0]["precision"] > 0.9
    (report,) = objects(torchcaps("evaluate", text_run, table, "--json", "--threshold", 0))
    assert report["recall"] == 1 and "accuracy" not in report
    line = torchcaps("predict", text_run, "--text", "rude", "--threshold", 0).stdout
    assert line.split("\t")[1] == "food|price|staff"


def test_evaluate_matches_spellings_and_names_unseen_labels(text_run, tmp_path, write_csv, reviews):
    rows = [(text, label.upper()) for text, label in reviews(30, seed=4)]
    table = write_csv(tmp_path / "other.csv", rows, ("comment", "topic"))
    columns = ["--text-column", "comment", "--label-column", "topic"]
    (report,) = objects(torchcaps("evaluate", text_run, table, *columns, "--json"))
    assert (report["split"], report["examples"]) == ("all", 30) and report["accuracy"] > 0.9
    write_csv(table, [*rows, ("it was so loud", "noise")])
    result = torchcaps("evaluate", text_run, table)
    assert result.exit_code == 2
    assert all(part in result.stderr for part in ("other.csv", "row 32", "'noise'", "never saw"))


def test_reading_flags_keep_the_runs_own_split(text_run, reviews_csv):
    flags = ["--text-column", "text", "--encoding", "utf-8", "--json"]
    own = objects(torchcaps("evaluate", text_run, "--json"))
    assert objects(torchcaps("evaluate", text_run, reviews_csv, *flags)) == own
    assert own[0]["split"] == "test"


def test_mistakes_exit_2(text_run, finished_run, tmp_path, write_csv, reviews):
    single = write_csv(tmp_path / "one.csv", [(text, "food") for text, _ in reviews(20)])
    (tmp_path / "a.png").write_bytes(b"\x89PNG\r\n\x1a\n\0\0")
    for arguments, message in (
        (["train", single, "--out", tmp_path / "run"], "'food'"),
        (["predict", text_run], "--text"),
        (["predict", text_run, "too salty"], "give --text"),
        (["predict", text_run, tmp_path / "a.png"], "this run reads text"),
        (["predict", text_run, "--text", "a", "--threshold", 2], "from 0 to 1"),
        (["predict", finished_run, "--text", "a"], "--text is for text"),
        (["predict", finished_run, "a.png", "--sheet", "1"], "--sheet is for text"),
        (["evaluate", finished_run, single], "one.csv"),
    ):
        result = torchcaps(*arguments)
        assert (result.exit_code, result.stdout) == (2, "") and message in result.stderr, arguments


def test_on_windows_inputs_are_expanded_and_texts_are_not(text_run, tmp_path, monkeypatch, capsys):
    windows = SimpleNamespace(**{**vars(os), "name": "nt"})
    monkeypatch.setattr("click.core.os", windows)
    monkeypatch.setattr("torchcaps.cli.options.os", windows, raising=False)
    monkeypatch.chdir(tmp_path)
    for name in ("a.txt", "b.txt", "[c].txt"):
        (tmp_path / name).write_text("so rude")
    texts = ["--text", "~/5 stars", "--text", "*"]
    monkeypatch.setattr(
        "sys.argv", ["torchcaps", "predict", str(text_run), "?.txt", "[c].txt", *texts]
    )
    main(standalone_mode=False)
    names = [line.split("\t")[0] for line in capsys.readouterr().out.splitlines()]
    assert names == ["~/5 stars", "*", "a.txt", "b.txt", "[c].txt"]
