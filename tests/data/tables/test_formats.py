"""However a table was saved, it gives the same examples."""

import csv
import gzip
import json
import zipfile
from pathlib import Path

import openpyxl
import pytest

from torchcaps import TorchcapsError, TorchcapsWarning
from torchcaps.data import read_dataset
from torchcaps.data.formats.table import is_table
from torchcaps.data.formats.text import TextFile, read_text_file
from torchcaps.data.rows import read_texts

pytestmark = pytest.mark.filterwarnings("error")
HEADER = ["text", "label"]


@pytest.mark.parametrize("header", [[HEADER], [["Was gesagt wurde", "Urteil"]], []])
@pytest.mark.parametrize(
    "how",
    [
        {},
        *({"encoding": name} for name in ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be")),
        *({"encoding": name} for name in ("utf-32", "latin-1")),
        *({"delimiter": mark} for mark in ";\t|"),
        {"quoting": csv.QUOTE_ALL},
        {"quotechar": "'"},
        {"quotechar": "'", "quoting": csv.QUOTE_ALL},
        {"doublequote": False, "escapechar": "\\", "quoting": csv.QUOTE_ALL},
        {"lineterminator": "\r"},
        {"name": "reviews.xlsx"},
        {"name": "export.txt", "delimiter": "\t", "encoding": "utf-16"},
    ],
    ids=str,
)
def test_ways_of_saving(save, read, reviews, header, how):
    assert read(save(header + reviews, **how)) == reviews


@pytest.mark.parametrize("name", ["reviews.csv", "reviews.xlsx"])
@pytest.mark.parametrize("header", [HEADER, ["Meinung", "Urteil"]])
@pytest.mark.parametrize(
    "change",
    [
        lambda rows: [["Reviews"], ["Exported on Monday, by hand"], [], *rows],
        lambda rows: [["Reviews", ""], *rows],
        lambda rows: [["Exported", "2024-01-05"], [], *rows],
        lambda rows: [[], *rows[:5], [], ["", " "], *rows[5:], []],
        lambda rows: [["", text, "", label, ""] for text, label in rows],
        lambda rows: [[number or "", *row] for number, row in enumerate(rows)],
        lambda rows: [row[::-1] for row in rows],
    ],
)
def test_layouts(save, read, reviews, name, header, change):
    assert read(save(change([header, *reviews]), name)) == reviews


def test_sorted_rows_without_header(save, read, reviews):
    rows = sorted(reviews, key=lambda row: row[1])
    rows[0][1] = "awful"
    assert read(save(rows)) == rows


def test_rows_go_by_their_number_in_a_spreadsheet(save, read, reviews):
    reviews[0][0] = "First line\nsecond line"
    path = save([["Title"], [], HEADER, reviews[0], [], *reviews[1:]])
    assert read(path) == reviews
    assert read_dataset(path).names[:2] == ["reviews.csv row 4", "reviews.csv row 6"]
    with pytest.warns(TorchcapsWarning, match=r"1 row without data .* first row 5\."):
        assert list(read_texts(path)) == list(enumerate((text for text, _ in reviews), 1))


@pytest.mark.parametrize("quotes", ["“”", "«»", "''", '""'])
def test_quote_marks_typed_by_hand(save, read, reviews, quotes):
    lines = [" , ".join(quotes[0] + cell + quotes[1] for cell in row) for row in [HEADER, *reviews]]
    assert read(save("\n".join(lines))) == reviews


@pytest.mark.parametrize("late", [0, 2000])
@pytest.mark.parametrize(
    "strays", [['"Never again', 'said the critic"'], ['"Tasty" is a word', '"So" is "salty"']]
)
def test_stray_quotes_in_unquoted_tsv_join_no_rows(save, read, strays, late):
    texts = [f"meal number {number}" for number in range(late + 4)] + strays
    rows = [[text, "ab"[place % 2]] for place, text in enumerate(texts)]
    content = "label\ttext\n" + "".join(f"{label}\t{text}\n" for text, label in rows)
    assert read(save(gzip.compress(content.encode()), "reviews.tsv.gz")) == rows


@pytest.mark.parametrize("order", [1, -1])
def test_commas_in_unquoted_texts(save, read, reviews, order):
    path = save("\n".join(",".join(row[::order]) for row in [HEADER, *reviews]))
    with pytest.warns(TorchcapsWarning, match="8 rows with too many cells, first row 2"):
        assert read(path) == reviews


def test_unquoted_list_of_labels_is_not_taken_for_text(save, read):
    with pytest.raises(TorchcapsError, match="row 4 has 3 cells"):
        read(save("text,label\nquite a long text,a\nanother long text,b\na third text,a,b\n"))


def test_unclosed_quote_among_cells_of_several_lines(save, read):
    content = 'label,text\na,"two\nlines"\nb,"never closed\na,"x, y"\nb,plain\n'
    with pytest.raises(TorchcapsError, match="row 3 has a quote mark"):
        read(save(content))


def test_joined_files_and_a_total(save, read, reviews):
    rows = [HEADER, *reviews[:9], HEADER, *reviews[9:], ["", "Total: 24"]]
    with pytest.warns(TorchcapsWarning) as caught:
        assert read(save(rows)) == reviews
    assert "header again, first row 11" in str(caught[0].message)
    assert "row 27" in str(caught[1].message)


def test_excels_declaration_of_the_delimiter(save, read):
    assert read(save("sep=;\ntext;label\na, b;x\nc, d;y\n")) == [["a, b", "x"], ["c, d", "y"]]


@pytest.mark.parametrize(
    ("encoding", "texts"),
    [
        ("gb18030", ["好", "差"]),
        ("gb18030", ["很好吃", "太咸了😀"]),
        ("gb18030", ["iPhone很好", "ok"]),
        ("latin-1", ["café", "thé"]),
        ("latin-1", ["Größe", "süß"]),
        ("latin-1", ["ação", "não"]),
        ("latin-1", ["crèmes brûlées", "¿qué?"]),
        ("cp1252", ["it’s 5 €", "so – so"]),
        ("cp1251", ["Очень вкусный суп, приду сюда ещё раз", "Слишком солёное и холодное блюдо"]),
        ("cp932", ["とてもおいしいスープでした", "しょっぱくて冷たい料理でした"]),
    ],
)
def test_short_files_in_old_encodings(save, read, encoding, texts):
    rows = [[texts[0], "a"], [texts[1], "b"]]
    assert read(save([HEADER, *rows], encoding=encoding)) == rows
    assert read_text_file(save(" ".join(texts), "one.txt", encoding)) == " ".join(texts)


def test_encoding_option(save, read):
    path = save("text,label\nfine,a\nvýborně,b\n", encoding="cp1250")
    assert read(path, encoding="cp1250")[1] == ["výborně", "b"]
    with pytest.raises(TorchcapsError, match=r"line 3 is not utf-8 text.*encoding="):
        read(path, encoding="utf-8")


def test_a_stored_encoding_holds_in_spite_of_a_broken_byte(save):
    path = save("很好吃的汤\nsalty".encode() + b"\xff")
    known = {TextFile(path).checksum: "utf-8"}
    assert TextFile(path, known=known).document() == "很好吃的汤\nsalty\ufffd"


@pytest.mark.parametrize("shift", range(3))
def test_a_character_across_two_pieces(save, shift):
    text = "a" * shift + "很好吃的汤很好吃的汤\n" * 40_000
    assert TextFile(save(text)).encoding == "utf-8"


def test_json_lines(save, read, reviews):
    lines = [
        json.dumps({"id": n, "label": one[1], "text": one[0]}) for n, one in enumerate(reviews)
    ]
    assert read(save(gzip.compress("\n\n".join(lines).encode()), "r.jsonl.gz")) == reviews
    lists = '{"text": "one", "tags": ["a, b", "c"]}\n{"tags": [], "text": "two", "more": {"x": 1}}'
    assert read(save(lists, "r.jsonl")) == [["one", ["a, b", "c"]], ["two", []]]
    with pytest.raises(TorchcapsError, match=r"r\.jsonl line 3 is no JSON object"):
        read(save(lists + '\n{"text": ', "r.jsonl"))


def test_fasttext(save, read, reviews):
    path = save("".join(f"__label__{label} {text}\n" for text, label in reviews), "r.txt")
    assert is_table(path)
    assert read(path) == reviews
    path = save("__label__a __label__b one\ntwo __label__b\n", "cooking.train")
    assert read(path) == [["one", ["a", "b"]], ["two", ["b"]]]


def test_a_document_is_no_table(save):
    assert not is_table(save("Dear Sir,\n\tThe soup, sadly\n\twas cold.\n", "letter.txt"))


def test_sheets_and_merged_cells(tmp_path, read, reviews):
    book = openpyxl.Workbook()
    book.active.append(["Read me first"])
    sheet = book.create_sheet("Data")
    rows = [[text, str(place // 12)] for place, (text, _) in enumerate(reviews)]
    for row in [HEADER, *([text, float(label)] for text, label in rows)]:
        sheet.append(row)
    sheet.merge_cells("B2:B13")
    book.save(path := tmp_path / "book.xlsx")
    assert read(path) == read(path, sheet="data") == read(path, sheet="2") == rows
    with pytest.raises(TorchcapsError, match=r"no sheet 'Daten'.*'Sheet', 'Data'"):
        read(path, sheet="Daten")


@pytest.mark.parametrize("header", ["text\n", "Review\n", ""])
def test_one_column_of_texts_keeps_its_commas(save, reviews, header):
    texts = [text for text, _ in reviews]
    assert list(read_texts(save(header + "\n".join(texts)))) == list(enumerate(texts, 1))


def test_one_column_is_not_cut_where_every_text_has_a_comma(save):
    texts = ["Well, the soup was far too salty for me", "No, the staff were not kind to us at all"]
    assert list(read_texts(save("\n".join(["review", *texts])))) == list(enumerate(texts, 1))


@pytest.mark.parametrize("header", ["text, label\n", "said,verdict\n"])
def test_a_title_like_a_columns_name_leaves_the_columns_apart(save, read, reviews, header):
    rows = [[text, label] for text, label in reviews if label == "good"]
    assert read(save(f"Reviews\n{header}" + "\n".join(map(", ".join, rows)))) == rows


def test_rows_that_get_no_answer_are_named(save):
    path = save([["text"], ["too salty"], [""], [""], ["rude staff"], [""]])
    with pytest.warns(TorchcapsWarning, match=r"2 rows .* first row 3\."):
        assert list(read_texts(path)) == [(1, "too salty"), (2, "rude staff")]


def test_an_accent_after_megabytes_of_ascii(save, read):
    rows = [[f"plain meal number {n} " * 50, "ab"[n % 2]] for n in range(1200)]
    assert read(save([HEADER, *rows, ["un café très réussi", "a"]], encoding="cp1252"))[-1] == [
        "un café très réussi",
        "a",
    ]


def test_the_stored_encoding_and_dialect_hold_for_the_same_content_only(save, read):
    path = save('text;label\n"très bon, merci";a\n"trop salé";b\n', encoding="cp1252")
    like = read_dataset(path).reading
    ((file, encoding),) = like.encodings.items()
    assert (encoding, like.dialects[file]["delimiter"]) == ("cp1252", ";")
    like.encodings[file], like.dialects[file]["quotes"] = "cp1250", ""
    assert read(path, like)[0] == ['"trčs bon, merci"', "a"]
    assert read(save('text,label\n"très bon",a\n', "new.csv"), like) == [["très bon", "a"]]


def test_a_table_is_read_once(save, reviews, monkeypatch):
    path, opened, plain = save([HEADER, *reviews]), [], Path.open
    monkeypatch.setattr(Path, "open", lambda *a, **k: opened.append(a[0]) or plain(*a, **k))
    read_dataset(path)
    assert opened == [path] * 2  # The first time for four bytes, which tell the format.


def test_xls(tmp_path, read, reviews):
    book = pytest.importorskip("xlwt").Workbook()
    book.add_sheet("Notes").write(0, 0, "Read me first")
    sheet = book.add_sheet("Data")
    for number, (text, _) in enumerate([HEADER, *reviews]):
        sheet.write(number, 0, text)
    sheet.write(0, 1, "label")
    sheet.write_merge(1, 12, 1, 1, 0)
    sheet.write_merge(13, 24, 1, 1, 1)
    book.save(path := tmp_path / "book.xls")
    assert read(path) == [[text, str(place // 12)] for place, (text, _) in enumerate(reviews)]


def test_ods(tmp_path, read, reviews):
    def save(more):
        cell = '<table:table-cell office:value-type="string"><text:p>{}</text:p></table:table-cell>'
        empty = '<table:table-cell table:number-columns-repeated="16000"/>'
        rows = "".join(
            f"<table:table-row>{''.join(map(cell.format, row))}{empty}</table:table-row>"
            for row in [HEADER, *reviews]
        )
        rows += '<table:table-row table:number-rows-repeated="1048000">'
        rows += f"{more.replace('CELL', cell.format('x')) or empty}</table:table-row>"
        with zipfile.ZipFile(path := tmp_path / "book.ods", "w") as archive:
            archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
            archive.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
            table = f'<table:table table:name="One">{rows}</table:table>'
            archive.writestr("content.xml", f"<office:spreadsheet>{table}</office:spreadsheet>")
        return path

    assert read(save("")) == reviews
    with pytest.raises(TorchcapsError, match="row 1048025, beyond the limit"):
        read(save("CELL" * 9))


@pytest.mark.parametrize("line", ["some words\n", "some words,x\nand, then, more\n"])
def test_a_quoted_cell_of_many_lines_is_held_to_the_limit(save, read, reviews, line):
    with pytest.raises(TorchcapsError, match="row 26 has a quoted cell beyond the limit"):
        read(save([HEADER, *reviews, [line * 100_000, "bad"]]))
