"""Small files that claim much, and damaged ones: a result or our error, in bounded time and memory.

Each runs in a child with limits on both. The readers' own tests have the ordinary faults.
"""

import gzip
import io
import json
import struct
import warnings
import zipfile
import zlib
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from torchcaps import TorchcapsError
from torchcaps.data import read_dataset
from torchcaps.data.formats.idx import read_idx
from torchcaps.data.rows import read_texts
from torchcaps.kinds.text.preprocessing import TextPreprocessing
from torchcaps.kinds.text.vectors import read_vectors
from torchcaps.kinds.text.vocabulary import build_vocabulary

SHEET, STRINGS = "xl/worksheets/sheet1.xml", "xl/sharedStrings.xml"
ROWS = [("text", "label"), *[(f"the soup was cold on day {n}", "ab"[n % 2]) for n in range(6)]]


def swelling(start, filler):
    """A gzip file of `start`, and then of `filler` for 200 MiB."""
    return gzip.compress(start) + gzip.compress(filler * (2**20 // len(filler))) * 200


def zipped(parts, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", method) as archive:
        for name, content in parts.items():
            archive.writestr(zipfile.ZipInfo(name), content, method)
    return buffer.getvalue()


@pytest.fixture(scope="module")
def parts():
    """Those of a sound workbook with shared strings, as Excel writes it, by name."""
    strings = [cell for cells in ROWS for cell in cells]
    cell = '<c r="{}{}" t="s"><v>{}</v></c>'.format
    rows = "".join(
        f'<row r="{n + 1}">{cell("A", n + 1, 2 * n)}{cell("B", n + 1, 2 * n + 1)}</row>'
        for n in range(len(ROWS))
    )
    schema = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
    link = '<Relationships><Relationship Id="a" Type="{}/{}" Target="{}"/></Relationships>'.format
    texts = {
        "_rels/.rels": link(schema, "officeDocument", "xl/workbook.xml"),
        "xl/_rels/workbook.xml.rels": link(schema, "worksheet", "worksheets/sheet1.xml"),
        "xl/workbook.xml": f'<workbook xmlns:r="{schema}"><sheets>'
        '<sheet name="One" sheetId="1" r:id="a"/></sheets></workbook>',
        STRINGS: f'<sst count="14" uniqueCount="14">'
        f"{''.join(f'<si><t>{one}</t></si>' for one in strings)}</sst>",
        SHEET: f'<worksheet><dimension ref="A1:B7"/><sheetData>{rows}</sheetData>'
        '<mergeCells count="1"><mergeCell ref="D1:D2"/></mergeCells></worksheet>',
    }
    return {name: text.encode() for name, text in texts.items()}


def vectors(path):
    return read_vectors(path, {"a"}, first=50_000)


@pytest.fixture
def refuses(tmp_path, in_child):
    def check(read, name, content, message):
        (tmp_path / name).write_bytes(content)

        def attempt():
            with pytest.raises(TorchcapsError, match=f"{name}.*{message}"):
                read(tmp_path / name)

        in_child(attempt)

    return check


@pytest.mark.parametrize(
    ("read", "name", "start", "filler", "message"),
    [
        (read_idx, "x.idx", struct.pack(">4I", 0x803, 3000, 1024, 1024), b"\0", "100 times"),
        (read_idx, "y.idx", struct.pack(">2I", 0x801, 3 * 10**9), b"\0", "20,000,000 examples"),
        (read_dataset, "a.csv", b"text,label\n", b"too salty for me,bad\n", "100 times"),
        (read_dataset, "a.jsonl", b"", b'{"text": "salty", "label": "bad"}\n', "100 times"),
        (vectors, "text.vec", b"", b"a" + b" 0.5" * 300 + b"\n", "100 times"),
        (vectors, "blank.vec", b"a 1 2\n", b"\n", "nearly all lines"),
        (vectors, "binary.bin", b"999999999999 4095\n", b"abc " + bytes(16380), "100 times"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_gzip_bombs(refuses, read, name, start, filler, message):
    refuses(read, name, swelling(start, filler), message)


@pytest.mark.parametrize("method", [zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA])
def test_methods_that_python_unpacks_without_a_bound(refuses, parts, method):
    refuses(vectors, "v.zip", zipped({"v.txt": "a 1 2\n"}, method), "unusual method")
    refuses(read_dataset, "a.xlsx", zipped(parts, method), "unusual method")


def test_a_part_that_is_longer_than_the_zip_says_is_read_only_that_far(tmp_path, parts, in_child):
    packer = zlib.compressobj(wbits=-15)
    start = packer.compress(
        parts[SHEET].partition(b"</sheetData>")[0] + b"</sheetData></worksheet>"
    )
    start += packer.flush(zlib.Z_FULL_FLUSH)
    filler = packer.compress(b" " * 2**20) + packer.flush(zlib.Z_FULL_FLUSH)
    honest = zlib.decompressobj(wbits=-15).decompress(start)
    with zipfile.ZipFile(path := tmp_path / "a.xlsx", "w") as archive:
        for name, content in (parts | {SHEET: start + filler * 3000 + packer.flush()}).items():
            archive.writestr(name, content)
        lie = archive.getinfo(SHEET)
        lie.compress_type, lie.file_size = zipfile.ZIP_DEFLATED, len(honest)
        lie.CRC = zlib.crc32(honest)

    def read():
        assert read_dataset(path).inputs == [text for text, _ in ROWS[1:]]

    in_child(read)


def row(cell, attributes=b""):
    return SHEET, b"</sheetData>", b"<row %b>%b</row></sheetData>" % (attributes, cell)


LONG = (STRINGS, b"<t>text</t>", b"<t>%b</t>" % (b"a" * 2**19))
FAR = "beyond the limit"


@pytest.mark.parametrize(
    ("edits", "message"),
    [
        ([row(b'<c r = "XFD1048576"><v>1</v></c>')], FAR),
        ([row(b'<c a:b=">" r="XFD1048576"><v>1</v></c>')], FAR),
        ([row(b"<c><v>1</v></c>", b'r="4000000000"')], FAR),
        ([row(b"<c/>" * 4000 + b"<c><v>1</v></c>", b'r="1000000"')], FAR),
        ([row(b'<c r="AU1048576"><v>1</v></c>')], FAR),
        ([LONG, row(b'<c t="s"><f/><v>0</v></c>' * 4000)], "unpacks to more"),
        ([LONG, row(b'<c t="s"><v>x</v></c>' * 4000)], "unpacks to more"),
        (
            [LONG, row(b"<c><v>1</v></c>", b'r="9000"'), (SHEET, b"D1:D2", b"A1:A9000")],
            "unpacks to more",
        ),
        ([(STRINGS, b'uniqueCount="', b'uniqueCount="4000000000')], "does not hold"),
        ([(SHEET, b'mergeCells count="', b'mergeCells count="4000000000')], "does not hold"),
        ([(STRINGS, b"<sst", b'<!DOCTYPE sst [<!ENTITY a "a">]><sst')], "document type"),
        ([row(b"<c>" * 10**5 + b"</c>" * 10**5)], "nested too deeply"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_workbooks_that_claim_much(refuses, parts, edits, message):
    changed = dict(parts)
    for name, old, new in edits:
        assert old in changed[name]
        changed[name] = changed[name].replace(old, new)
    refuses(read_dataset, "a.xlsx", zipped(changed), message)


@pytest.mark.parametrize(
    "line",
    [
        '{"a":' * 10**5 + "1" + "}" * 10**5,
        '{"a":' + "[" * 10**5 + "]" * 10**5 + "}",
        json.dumps({"k" * 400_000: dict.fromkeys(range(40_000), 1)}),
    ],
    ids=["objects", "lists", "a long key above many"],
)
def test_json_that_is_deep_or_repeats_its_keys(refuses, line):
    refuses(read_dataset, "a.jsonl", line.encode(), "too deep or long")


@pytest.mark.parametrize(
    "cell",
    ["a" + "\u0301\u0316" * 200_000, "[" * 10**5 + "]" * 10**5, "[" + "1+" * 10**5 + "1]"],
    ids=["marks", "brackets", "a sum"],
)
def test_cells_that_are_slow_to_parse(tmp_path, write_csv, in_child, cell):
    path = write_csv(tmp_path / "a.csv", [*ROWS[1:] * 3, (cell, cell)])

    def read():
        texts = read_dataset(path).inputs
        assert len(texts) == 19
        assert TextPreprocessing(build_vocabulary(texts, 10), 10).encode(cell).ids

    in_child(read)


NUMBERS = [b"0", b"-1", b"1e999", b"nan", b"4294967295", b"9" * 30, b"\xff" * 4, b"\0\0\0\1"]
MARKS = [bytes([one]) for one in b"\0\n\r\t ,;\"'\\[]{}:<>/=&"]
NOISE = st.sampled_from([b"", *NUMBERS, *MARKS, b"\xe9", "是".encode()]) | st.binary(max_size=4)


@st.composite
def damaged(draw, content):
    """With a few stretches replaced, repeated or cut off."""
    for _ in range(draw(st.integers(1, 3))):
        start = draw(st.integers(0, len(content)))
        end = start + draw(st.sampled_from([0, 0, 1, 1, 2, 4, 20, 10**6]))
        piece = draw(NOISE | st.just(content[start:end][:20])) * draw(
            st.sampled_from([1, 1, 2, 999])
        )
        content = content[:start] + piece + content[end:]
    return content


def read_table(path):
    with suppress(TorchcapsError):
        assert all(isinstance(text, str) for _, text in read_texts(path))
    dataset = read_dataset(path)
    assert len(dataset.inputs) == len(dataset.targets) > 0 and dataset.fingerprint
    build_vocabulary(dataset.inputs, 50)


def read_idx_pair(path):
    path.with_name("labels.idx").write_bytes(struct.pack(">2I", 0x801, 3) + b"\0\1\2")
    assert len(read_dataset(path).inputs) == 3


def lines(form, rows=ROWS[1:]):
    return "".join(form.format(*one) + "\n" for one in rows).encode()


SAMPLES = {
    "images.idx": (read_idx_pair, struct.pack(">4I", 0xD03, 3, 2, 2) + bytes(48)),
    "a.csv": (read_table, lines('"{}",{}', ROWS)),
    "a.tsv": (read_table, lines("{0}\t{1}|c", ROWS).decode().encode("utf-16")),
    "a.jsonl": (read_table, lines('{{"text": "{}", "m": {{"labels": ["{}", 1]}}}}')),
    "a.txt": (read_table, lines("__label__{1} {0}")),
    "a.vec": (vectors, b"3 2\na 1 2\nb 0.5 -1e3\nc d 3 4\n"),
    "a.bin": (vectors, b"2 2\na %b\nb %b\n" % (struct.pack("<2f", 1, 2), bytes(8))),
}


def read_or_refuse(read, path, content):
    path.write_bytes(content)
    with warnings.catch_warnings(action="ignore"), suppress(TorchcapsError):
        read(path)


@pytest.mark.parametrize("name", SAMPLES)
def test_damage_to_each_format(tmp_path, in_child, fuzz, name):
    read, sound = SAMPLES[name]
    (tmp_path / name).write_bytes(sound)
    read(tmp_path / name)
    packed = [gzip.compress(sound, mtime=0), zipped({"a": sound})]

    @fuzz(60)
    @given(
        damaged(sound)
        | damaged(sound).map(gzip.compress)
        | st.sampled_from(packed).flatmap(damaged)
    )
    def check(content):
        read_or_refuse(read, tmp_path / name, content)

    in_child(check)


def test_damage_inside_a_workbook(tmp_path, in_child, fuzz, parts):
    @fuzz(80)
    @given(st.sampled_from([SHEET, SHEET, *sorted(parts)]), st.data())
    def check(name, data):
        # Most noise breaks the XML, so change just one value half of the time.
        pieces = parts[name].split(b'"')
        place = data.draw(st.integers(0, len(pieces) // 2 - 1)) * 2 + 1
        pieces[place] = data.draw(
            st.sampled_from([*NUMBERS, b"s", b"d", b"ZZ9:A1", b"A1:ZZZ99999"])
        )
        content = data.draw(st.just(b'"'.join(pieces)) | damaged(parts[name]))
        read_or_refuse(read_table, tmp_path / "a.xlsx", zipped(parts | {name: content}))

    in_child(check)
