"""Files that are no tables, or too large, end in our own error."""

import gzip
import warnings
import zipfile
from contextlib import suppress

import openpyxl
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from torchcaps import TorchcapsError
from torchcaps.data import read_dataset
from torchcaps.data.formats import limits
from torchcaps.data.formats.text import read_text_file
from torchcaps.data.rows import read_texts


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b" \n,,\n", "is empty"),
        (b"text,label\n", "no rows"),
        (b"text,label\nsalty,\n", "no labels in its label column"),
        (b"Dear Sir\nThe soup was cold.\nYours\n", "no column that looks like labels"),
        (b"a,b\n1,2\n3,4\n", "no column that looks like labels"),
        (b"\x89PNG\r\n\x1a\n" + bytes(range(256)), "neither text nor"),
        (b"\xd0\xcf\x11\xe0 and so on", "old Office file"),
        (b"PK\x03\x04 cut short", "cannot be read as an xlsx"),
        (gzip.compress(b"text,label\n" * 99)[:-9], "truncated"),
        (gzip.compress(b"text,label\n" + b"a" * 1_000_002), "line 2 is beyond the limit"),
        (gzip.compress(b"a" * 2**20) * 2000, "line 1 is beyond the limit"),
        (gzip.compress(b"\n" * 2**20) * 2000, "20,000,000 lines"),
        (b"a," * 6000, "5,000 columns"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals_name_file_and_cause(save, content, message):
    with pytest.raises(TorchcapsError, match=rf"reviews\.csv.*{message}"):
        read_dataset(save(content))


def test_limits_on_unpacked_size(save, reviews, monkeypatch):
    monkeypatch.setattr(limits, "MAX_BYTES", 1000)
    monkeypatch.setattr(limits, "MAX_WORKBOOK_BYTES", 1000)
    for path in (save(gzip.compress(b"salty,bad\n" * 101)), save(reviews, "r.xlsx")):
        with pytest.raises(TorchcapsError, match="limit"):
            read_dataset(path)


def test_limit_on_a_document(save):
    with pytest.raises(TorchcapsError, match="for one text"):
        read_text_file(save(("word " * 1000 + "\n") * 201, "long.txt"))


def test_a_far_cell_is_refused_but_far_formatting_is_not(save, reviews):
    book = openpyxl.load_workbook(path := save(reviews, "r.xlsx"))
    book.active["XFD1048576"].number_format = "0.0"
    book.save(path)
    assert len(read_dataset(path)) == 24
    book.active["XFD1048576"] = "stray"
    book.save(path)
    with pytest.raises(TorchcapsError, match="column XFD and row 1048576"):
        read_dataset(path)


def test_a_shared_string_counts_each_time_it_is_used(tmp_path):
    with zipfile.ZipFile(path := tmp_path / "r.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/workbook.xml", "<workbook/>")
        archive.writestr("xl/sharedStrings.xml", f"<sst><si><t>{'a' * 2**20}</t></si></sst>")
        cells = '<c r="A1" t="s"><v>0</v></c>' * 300
        archive.writestr("xl/worksheets/sheet1.xml", f"<sheetData>{cells}</sheetData>")
    with pytest.raises(TorchcapsError, match="unpacks to more"):
        read_dataset(path)


PIECES = [
    *(piece.encode() for piece in ",;\t|\"'\n\n\n\r\\ 01[]{}:“”是、\0\ufeff"),
    *(b"text", b"label", b"a few more words", b"__label__", b'{"text":', b"sep=", b"1.0"),
    *(b"\xff\xfe", b"\xe9", b"\x1f\x8b", b"PK\x03\x04", b"text,label\n"),
]
FUZZ = settings(
    derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)


def read_or_refuse(path):
    with warnings.catch_warnings(action="ignore"):
        with suppress(TorchcapsError):
            dataset = read_dataset(path)
            assert len(dataset.inputs) == len(dataset.names) == len(dataset) > 0
        with suppress(TorchcapsError):
            assert all(isinstance(text, str) for _, text in read_texts(path))


@settings(FUZZ, max_examples=300)
@given(st.binary() | st.lists(st.sampled_from(PIECES), min_size=8, max_size=60).map(b"".join))
def test_any_bytes_give_a_result_or_our_error(save, content):
    read_or_refuse(save(content))


@settings(FUZZ, max_examples=40)
@given(st.integers(0, 10**6), st.binary(min_size=1, max_size=4))
def test_so_does_a_damaged_workbook(save, reviews, place, damage):
    content = bytearray(save(reviews[:3], "r.xlsx").read_bytes())
    place %= len(content)
    content[place : place + len(damage)] = damage
    read_or_refuse(save(bytes(content), "r.xlsx"))
