import gzip
import io
import struct
import tracemalloc
import warnings
import zipfile

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from torchcaps import TorchcapsError, TorchcapsWarning
from torchcaps.kinds.text.vectors import list_words, read_vectors

VECTORS = {"the": [0.5, -1.0, 2.0], "1990": [1.0, 2.0, 3.0], "好吃": [0.25, 0.0, -8.0]}
GLOVE = "".join(f"{word} {' '.join(map(str, row))}\n" for word, row in VECTORS.items())


def binary(end=b"\n"):
    rows = (word.encode() + b" " + struct.pack("<3f", *row) + end for word, row in VECTORS.items())
    return b"3 3\n" + b"".join(rows)


def zipped(*names):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
        for name in names:
            archive.writestr(zipfile.ZipInfo(name), GLOVE, zipfile.ZIP_DEFLATED)
    return content.getvalue()


FORMS = {
    "glove": GLOVE.encode(),
    "vec": ("3 3\n" + GLOVE.replace("\n", " \n")).encode(),
    "binary": binary(),
    "binary without line ends": binary(b""),
    "gzip": gzip.compress(GLOVE.encode(), mtime=0),
    "binary gzip": gzip.compress(binary(), mtime=0),
    "zip": zipped("vectors.txt"),
    "windows": ("3 3\n\n" + GLOVE).replace("\n", "\r\n").encode("utf-8-sig"),
    "utf-16": GLOVE.encode("utf-16"),
    "tabs": GLOVE.replace(" ", "\t").rstrip().encode(),
}


@pytest.fixture
def read(tmp_path):
    def read(content, wanted=VECTORS, **options):
        path = tmp_path / "vectors"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return {word: row.tolist() for word, row in read_vectors(path, wanted, **options).items()}

    return read


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_vectors(read, tmp_path, form):
    assert read(FORMS[form]) == VECTORS
    assert list(list_words(tmp_path / "vectors")) == list(VECTORS)


def test_only_wanted_and_first_lines_are_parsed(read):
    assert list(read(GLOVE + "other not numbers\n", {"好吃"}, first=1)) == ["the", "好吃"]


def test_lower_case_wins_and_else_the_first(read):
    content = "The 1 1\nPARIS 2 2\nParis 3 3\nthe 4 4\nthe 5 5\nStraße 6 6\nstraße 7 7\n"
    expected = {"the": [4, 4], "paris": [2, 2], "strasse": [7, 7]}
    assert read(content, expected) == expected
    assert read(content, (), first=1) == {"the": [4, 4]}


@pytest.mark.filterwarnings("error")
def test_phrases_are_not_taken_for_their_first_word(read):
    content = "new york 1 1\n. . . 2 2\n\u00a0 3 3\n  4 4\nnew 5 5\n. 6 6\n"
    assert read(content, {"new", ".", "4"}) == {"new": [5, 5], ".": [6, 6]}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"9 3\n" + GLOVE.encode(), "announces 9 words but holds 3"),
        (b"caf\xe9 1 2 3\n" + GLOVE.encode(), "line 1: passing over words that are not UTF-8"),
        (GLOVE + "windows 7 1 2 3\n", "line 4: passing over lines with 4 numbers"),
    ],
)
def test_doubtful_files_get_a_warning(read, content, message):
    with pytest.warns(TorchcapsWarning, match=message):
        assert read(content, first=9) == VECTORS


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "holds no word vectors"),
        ("text,label\n", "line 1: expected a word and 1 to 4,096 numbers"),
        ("a 1 2 3\n\nthe 1 2\n", "line 3: expected 3 numbers after the word, found 2"),
        ("a 1 2\nthe 1 2 3 4\n", "line 2: expected 2 numbers after the word, found 4"),
        ("a 1 2\nthe 1 0,5\n", "line 2: '0,5' is not a number"),
        ("a 1 2\nthe 1 1e99\n", "line 2: a value is NaN or infinite"),
        ("1 999999999\n", "line 1: expected a word and 1 to"),
        pytest.param("a" * 2**19, "line 1: longer than", id="long"),
        (binary()[:-5], "entry 3: the file is damaged or cut short"),
        (FORMS["gzip"][:-12], "Cannot read"),
        (zipped("50d.txt", "100d.txt"), r"holds 2 files \(50d.txt, 100d.txt\)"),
        (struct.pack("<2i", 793712314, 12), r"Give its \.vec file"),
    ],
)
def test_errors_name_the_place_and_the_cause(read, content, message):
    with pytest.raises(TorchcapsError, match=message):
        read(content)


def test_a_large_file_is_streamed(tmp_path):
    rows = np.arange(6000 * 300, dtype="<f4").reshape(6000, 300)
    records = (b"w%d %b\n" % (number, row.tobytes()) for number, row in enumerate(rows))
    (tmp_path / "large").write_bytes(b"6000 300\n" + b"".join(records))
    tracemalloc.start()
    found = read_vectors(tmp_path / "large", {"w5999"})
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert np.array_equal(found["w5999"], rows[-1]) and peak < rows.nbytes * 0.6


@st.composite
def damaged_files(draw):
    content = draw(st.sampled_from([b"", *FORMS.values()]))
    start = draw(st.integers(0, len(content)))
    return (
        content[:start] + draw(st.binary(max_size=12)) + content[start + draw(st.integers(0, 9)) :]
    )


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(content=damaged_files() | st.binary())
def test_any_bytes_give_vectors_or_our_error(tmp_path_factory, content):
    path = tmp_path_factory.getbasetemp() / "fuzzed-vectors"
    path.write_bytes(content)
    try:
        with warnings.catch_warnings(action="ignore", category=TorchcapsWarning):
            rows = list(read_vectors(path, VECTORS, first=5).values())
    except TorchcapsError as error:
        assert path.name in str(error)
    else:
        assert all(row.shape == rows[0].shape and np.isfinite(row).all() for row in rows)
