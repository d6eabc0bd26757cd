"""`predict --out`, `--top-k`, and the streaming that they rest on."""

import codecs
import csv
import errno
import json
import os
import select
import shutil
import subprocess
import sys
import tracemalloc
from collections import deque
from itertools import count, islice
from pathlib import Path

import openpyxl
import pytest
from click.testing import CliRunner
from PIL import Image

import torchcaps
from torchcaps.cli import main
from torchcaps.data import Item
from torchcaps.report.spreadsheet import inert
from torchcaps.staging import replacing

pytestmark = pytest.mark.usefixtures("reference_backend")

SALTY, RUDE, COSTLY = "it was so very salty", "it was so very rude", "it was so very costly"
OURS = ["prediction", "probability", "prediction_error"]


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def predict(text_run):
    def run(*arguments, run=text_run, status=0, stdin=None):
        result = CliRunner().invoke(main, ["predict", str(run), *map(str, arguments)], input=stdin)
        assert result.exit_code == status, result.stderr or result.exception
        return result

    return run


@pytest.fixture
def results(predict, tmp_path):
    """The rows of the results for a table of this content."""

    def run(content, *more, name="in.csv", encoding="utf-8", **options):
        (tmp_path / name).write_bytes(content.encode(encoding))
        assert predict(name, *more, "--out", "out.csv", **options).stdout == ""
        return read(tmp_path / "out.csv")

    return run


def read(path):
    assert path.read_bytes().startswith(codecs.BOM_UTF8)
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file))


def test_every_row_and_column_stays_as_it_was_typed(results):
    rows = results(
        "Export of May\r\n"
        "id,text,note,note,\r\n"
        f'007, {SALTY} ,"a,""b""\nc",1.50,x\r\n'
        "008,,empty,,\r\n"
        "\r\n"
        f"009,{RUDE}\r\n"
        f"009,{RUDE}\r\n"
        ",,,,\r\n"
        "id,text,note,note,\r\n"
        f"010,{COSTLY},太咸了,,\r\n",
        encoding="gb18030",
    )
    assert [row[:5] for row in rows] == [
        ["Export of May", "", "", "", ""],
        ["id", "text", "note", "note", ""],
        ["007", f" {SALTY} ", 'a,"b"\nc', "1.50", "x"],
        ["008", "", "empty", "", ""],
        [],
        *[["009", RUDE, "", "", ""]] * 2,
        [""] * 5,
        ["id", "text", "note", "note", ""],
        ["010", COSTLY, "太咸了", "", ""],
    ]
    assert rows[1][5:] == OURS and rows[3][5] and 0.5 < float(rows[2][6]) < 1
    answers = [rows[number][5] for number in (0, 2, 5, 6, 7, 8, 9)]
    assert answers == ["", "food", "staff", "staff", "", "", "price"]


def test_blank_texts_are_pointed_out(predict, tmp_path):
    (tmp_path / "in.csv").write_text(f"id,text\n1,{SALTY}\n2, \n3,\n")
    assert "2 rows without text, first data row 2" in predict("in.csv").stderr


def test_a_row_with_surplus_cells_keeps_them_and_the_rest_go_on(results):
    body = "".join(f"{SALTY},shop\n" for _ in range(5))
    rows = results(f"text,where\n{body}{RUDE},shop,extra\n{COSTLY},shop\n", status=2)
    assert rows[0] == ["text", "where", "", *OURS]
    assert rows[6][:5] == [RUDE, "shop", "extra", "", ""] and "row 7 has 3 cells" in rows[6][5]
    assert rows[7][:4] == [COSTLY, "shop", "", "price"]


@pytest.mark.parametrize(
    ("content", "header", "first"),
    [
        (f"1\t{SALTY}\n2\t{RUDE}\n", ["column_1", "column_2"], ["1", SALTY]),
        (f'"text","n"\n"1","{SALTY}",5\n"2","{RUDE}",6\n', ["", "text", "n"], ["1", SALTY, "5"]),
        (f"sep=;\nid;text\n1;{SALTY}\n2;{RUDE}\n", ["id", "text"], ["1", SALTY]),
    ],
)
def test_headers_stand_over_their_columns(results, content, header, first):
    rows = results(content)
    assert (rows[0], rows[1][:-2], len(rows)) == ([*header, *OURS], [*first, "food"], 3)


def test_a_table_without_rows_gives_a_header(results):
    assert results("id,text\n") == [["id", "text", *OURS]]


def test_our_columns_never_share_a_name_with_theirs(results, predict, tmp_path):
    header, _ = results(f"text,Probability \n{SALTY},1\n")
    assert header[2:] == [f"torchcaps_{name}" for name in OURS]
    predict("out.csv", "--out", "again.csv")
    assert read(tmp_path / "again.csv")[0] == [*header, *(f"torchcaps2_{name}" for name in OURS)]


def test_json_lines_keep_late_keys_and_broken_lines(results, predict, tmp_path):
    lines = [
        f'{{"text": "{SALTY}", "n": 1.50}}',
        '{"text": "cut',
        f'{{"text": "{RUDE}", "a": [1]}}',
    ]
    rows = results("\n".join(lines), name="in.jsonl", status=2)
    assert [row[:5] for row in rows] == [
        ["text", "n", "", "a", "prediction"],
        [SALTY, "1.50", "", "", "food"],
        ["", "", lines[1], "", ""],
        [RUDE, "", "", "[1]", "staff"],
    ]
    printed = predict("in.jsonl", "--out", "out.jsonl", "--json", status=2).stdout.splitlines()
    first, broken, last = map(json.loads, (tmp_path / "out.jsonl").read_text().splitlines())
    assert last == {**json.loads(printed[1]), "columns": json.loads(lines[2])}
    assert (first["row"], broken["row"], broken["columns"]) == (1, 2, {"": lines[1]})
    assert "line 2 is no JSON object" in broken["error"]


def test_workbook(predict, tmp_path):
    book = openpyxl.Workbook()
    for row in (["编号", "text"], ["007", SALTY], [], [-5, f"- {RUDE}"]):
        book.active.append(row)
    book.save("in.xlsx")
    predict("in.xlsx", "--out", "out.csv")
    assert [row[:3] for row in read(tmp_path / "out.csv")] == [
        ["编号", "text", "prediction"],
        ["007", SALTY, "food"],
        ["", "", ""],
        ["-5", f"'- {RUDE}", "staff"],
    ]


def test_several_inputs_share_one_file(results, tmp_path):
    (tmp_path / "b.tsv").write_text(f"text\tday\tid\n{RUDE}\tMonday\t2\n")
    (tmp_path / "=c.txt").write_text(COSTLY)
    rows = results(f"id,text\n1,{SALTY}\n", "b.tsv", "=c.txt", "absent", "--text", RUDE, status=2)
    assert [row[:6] for row in rows] == [
        ["input", "row", "id", "text", "day", "prediction"],
        [RUDE, "", "", "", "", "staff"],
        ["in.csv", "1", "1", SALTY, "", "food"],
        ["b.tsv", "1", "2", RUDE, "Monday", "staff"],
        ["'=c.txt", "", "", "", "", "price"],
        ["absent", "", "", "", "", ""],
    ]
    assert "does not exist" in rows[-1][-1]


def test_a_table_of_images_keeps_those_that_cannot_be_read(results, finished_run, bars):
    Image.fromarray(bars((0, 1))[0][0]).save("a.png")
    rows = results("file,n\na.png,1\ngone.png,2\n,3\na.png,4\n", run=finished_run, status=2)
    assert [row[2] for row in rows] == ["prediction", "1", "", "", "1"]
    assert [bool(row[4]) for row in rows[1:]] == [False, True, True, False]


def test_formulas_stay_text_and_numbers_stay_numbers():
    formulas = [
        "=1+1",
        "+A1",
        "-1+1",
        "@SUM(A1)",
        "\t1",
        "\r=1",
        " =1",
        "＝1",
        "-",
        "-1e",
        "-5\n=1",
    ]
    assert [inert(cell) for cell in formulas] == [f"'{cell}" for cell in formulas]
    plain = ["-5", "+1.5", "-.5", "-1,234.50", "-1e-3", "+5%", "007", "a=b", "", "'=1"]
    assert [inert(cell) for cell in plain] == plain


def test_headers_cells_and_labels_are_all_guarded(results, reviews, write_csv, tiny_text, tmp_path):
    data = write_csv(tmp_path / "a.csv", [(text, f"={label}") for text, label in reviews(90)])
    torchcaps.train(data, out="run", **tiny_text)
    rows = results(f"text,=cmd,n\n@ {SALTY},+A1,-5\n", run="run")
    assert rows[0][1] == "'=cmd" and rows[1][:4] == [f"'@ {SALTY}", "'+A1", "-5", "'=food"]


def test_top_k_is_the_same_everywhere(predict, results, text_run):
    classifier = torchcaps.load(text_run)
    (top,) = classifier.top_k(RUDE, 2)
    shares, order = classifier.probabilities(RUDE)[0], (-classifier.scores(RUDE)[0]).argsort()
    assert top == [(classifier.labels[index], shares[index].item()) for index in order[:2]]
    cells = [cell for label, share in top for cell in (label, f"{share:.4f}")]
    assert predict("--text", RUDE, "--top-k", 2).stdout == "\t".join([RUDE, *cells]) + "\n"
    answer = json.loads(predict("--text", RUDE, "--top-k", 2, "--json").stdout)
    assert answer["top"] == [{"label": label, "probability": share} for label, share in top]
    header, row = results(f"text\n{RUDE}\n", "--top-k", 9)
    assert row[1:5] == cells and header[-3:] == ["prediction_3", "probability_3", OURS[2]]
    header, row = results(f"text\n{RUDE}\n", "--top-k", 2, "--threshold", 0.5)
    assert row[1:] == [*cells[:2], *cells, ""] and header[3] == "prediction_1"
    assert "from 1" in predict("--text", RUDE, "--top-k", 0, status=2).stderr


def test_nothing_of_value_is_overwritten(predict, text_run, reviews_csv, tmp_path):
    run = shutil.copytree(text_run, tmp_path / "run")
    (tmp_path / "in.csv").write_text(f"text\n{SALTY}\n")
    (tmp_path / "link.csv").symlink_to("in.csv")
    (tmp_path / "config.csv").symlink_to(run / "config.json")
    (tmp_path / "folder.csv").mkdir()
    files = [reviews_csv, *filter(os.path.isfile, tmp_path.rglob("*"))]
    before = [path.read_bytes() for path in files]
    for out, cause in {
        "./in.csv": "is an input",
        "link.csv": "is an input",
        reviews_csv: "training data",
        "run/history.csv": "would be lost",
        "run/vocabulary.txt": "must end in",
        "config.csv": "would be lost",
        "folder.csv": "is a folder",
        "in.csv/out.csv": "Cannot write",
    }.items():
        assert cause in predict("in.csv", "--out", out, run=run, status=2).stderr
    assert "was not written" in predict("absent.csv", "--out", "out.csv", status=2).stderr
    assert [path.read_bytes() for path in files] == before


@pytest.mark.parametrize("name", ["train.csv", "reviews.csv"])
def test_nor_is_a_table_in_the_folder_that_was_trained_on(predict, reviews_csv, tiny_text, name):
    Path("data").mkdir()
    table = shutil.copy(reviews_csv, f"data/{name}")
    torchcaps.train("data", out="run", **{**tiny_text, "epochs": 1})
    for _ in range(2):  # The second time, results lie beside the data.
        refused = predict("--text", RUDE, "--out", table, run="run", status=2)
        assert "would be lost" in refused.stderr
        if name == "train.csv" or not Path("data/results.csv").exists():
            predict("--text", RUDE, "--out", "data/results.csv", run="run")


def test_nor_is_a_table_that_is_named_on_standard_input(predict, finished_run, tmp_path):
    with replacing(tmp_path / "in.csv", "predict") as file:
        file.write_text("file\na.png\n")
    result = predict("-", "--out", "in.csv", run=finished_run, stdin="in.csv\n", status=2)
    assert "is an input" in result.stderr


@pytest.mark.parametrize("out", ["out.csv", "out.jsonl"])
def test_results_are_replaced_until_they_are_edited(predict, out):
    predict("--text", SALTY, "--out", out)
    predict("--text", RUDE, "--out", out)
    edited = Path(out).read_bytes().replace(b"staff", b"price")
    Path(out).write_bytes(edited)
    assert "changed since" in predict("--text", RUDE, "--out", out, status=2).stderr
    assert Path(out).read_bytes() == edited and RUDE.encode() in edited


def test_a_file_in_a_folder_of_inputs_stays(predict):
    Path("new").mkdir()
    Path("new/1.txt").write_text(RUDE)
    Path("new/3.csv").write_text("time,x\n0,1\n")
    assert "would be lost" in predict("new", "--out", "new/3.csv", status=2).stderr
    assert Path("new/3.csv").read_text() == "time,x\n0,1\n"


def test_a_full_disk_leaves_the_earlier_results(results, predict, tmp_path, monkeypatch):
    before = results(f"text\n{SALTY}\n")

    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    assert "No space left" in predict("--text", RUDE, "--out", "out.csv", status=2).stderr
    assert read(tmp_path / "out.csv") == before
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in.csv", "out.csv"]


def test_texts_of_like_length_share_a_batch_and_the_input_may_be_endless(text_run):
    classifier, padding = torchcaps.load(text_run), []
    classifier.model.register_forward_pre_hook(lambda _, ids: padding.append((ids[0] == 0).sum()))
    endless = (Item(str(n), ("so rude", "so salty " * 16)[n % 2]) for n in count())
    answers = list(islice(classifier.predict_files(endless), 1000))
    assert [one.input for one in answers] == [str(n) for n in range(1000)]
    assert [one.label for one in answers[1::2]] == ["food"] * 500 and sum(padding) == 0


@pytest.mark.parametrize(
    ("name", "header", "line"),
    [("a.csv", "id,text\n", "{},so rude\n"), ("a.jsonl", "", '{{"id": {}, "text": "so rude"}}\n')],
)
def test_memory_does_not_grow_with_the_rows(text_run, tmp_path, monkeypatch, name, header, line):
    monkeypatch.setattr("torchcaps.kinds.text.base.TokenPreprocessing.chunk_size", 100)
    monkeypatch.setattr("torchcaps.data.formats.table._HEAD_ROWS", 50)
    monkeypatch.setattr("torchcaps.data.formats.text._PIECE_BYTES", 4096)
    classifier, peaks = torchcaps.load(text_run), []
    for rows in (10, 400, 1900):
        (tmp_path / name).write_text(header + "".join(map(line.format, range(rows))))
        tracemalloc.start()
        deque(classifier.save_predictions([name], "out.csv"), maxlen=0)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] - peaks[1] < 1500 * 50  # Less than one string per row.
    assert len(read(tmp_path / "out.csv")) == 1901


@pytest.mark.skipif(sys.platform == "win32", reason="needs select on pipes")
def test_a_pipe_is_answered_line_by_line_and_may_be_closed(text_run):
    command = [sys.executable, "-m", "torchcaps", "predict", text_run, "-"]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, text=True, **pipes) as process:
        print(RUDE, file=process.stdin, flush=True)
        assert select.select([process.stdout], [], [], 120)[0]
        assert process.stdout.readline().startswith(f"{RUDE}\tstaff\t")
        process.stdout.close()
        print(SALTY, file=process.stdin, flush=True)
        assert (process.stderr.read(), process.wait()) == ("", 1)
