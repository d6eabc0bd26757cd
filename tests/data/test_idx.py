import gzip
import struct

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from torchcaps import TorchcapsError
from torchcaps.data import read_dataset
from torchcaps.data.formats.idx import read_idx

VALID = b"\0\0\x08\x03" + struct.pack(">3I", 2, 3, 4) + bytes(range(24))


@pytest.mark.parametrize("suffix", ["", ".gz"])
@pytest.mark.parametrize("dtype", ["uint8", "int8", "int16", "int32", "float32", "float64"])
def test_every_type_reads_back(tmp_path, write_idx, dtype, suffix):
    array = np.arange(24).reshape(2, 3, 4).astype(dtype)
    read = read_idx(write_idx(tmp_path / f"a.idx{suffix}", array))
    np.testing.assert_array_equal(read, array, strict=True)


@pytest.mark.parametrize(("name", "content"), [("a.gz", VALID), ("a", gzip.compress(VALID))])
def test_content_decides_whether_a_file_is_gzipped(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    assert read_idx(tmp_path / name)[1, 2, 3] == 23


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "truncated"),
        (VALID[:9], "truncated"),
        (VALID[:-1], "23 of 24 bytes"),
        (gzip.compress(VALID)[:-6], "truncated"),
        (VALID + b"x", "more values"),
        (b"<!DOCTYPE html>", "not an idx file"),
        (b"\0\0\x08\x03" + struct.pack("<3I", 2, 3, 4), "limit"),
        (b"\0\0\x08\x03" + struct.pack(">3I", 0, 3, 4), "empty"),
    ],
    ids=["empty", "header", "values", "gzip", "long", "html", "little-endian", "no-images"],
)
def test_bad_file_is_named_with_its_fault(tmp_path, content, message):
    (tmp_path / "bad").write_bytes(content)
    with pytest.raises(TorchcapsError, match=f"bad .*{message}"):
        read_idx(tmp_path / "bad")


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.booleans(), st.integers(0, 39), st.integers(0, 255), st.integers(1, 80))
def test_damage_gives_an_array_or_our_error(tmp_path_factory, packed, place, value, length):
    content = bytearray(gzip.compress(VALID, mtime=0) if packed else VALID)
    content[place] = value
    path = tmp_path_factory.getbasetemp() / "fuzzed-idx"
    path.write_bytes(content[:length])
    try:
        assert read_idx(path).nbytes <= len(VALID)
    except TorchcapsError as error:
        assert str(path) in str(error)


@pytest.mark.parametrize(
    ("pattern", "train", "test"),
    [
        ("{split}-{role}-idx{axes}-ubyte", "train", "t10k"),
        ("{split}-{role}.idx{axes}-ubyte", "train", "t10k"),
        ("emnist-letters-{split}-{role}-idx{axes}-ubyte.gz", "train", "test"),
        ("{role}_{split}.IDX", "Train", "Test"),
        ("raw/{split}-{role}-idx{axes}-ubyte.gz", "train", "t10k"),
        ("{split}-{role}-idx{axes}-ubyte/{split}-{role}-idx{axes}-ubyte", "train", "t10k"),
    ],
)
def test_usual_names_give_the_same_data(
    tmp_path, write_idx, bars, bars_folder, pattern, train, test
):
    for seed, (split, counts) in enumerate({train: (40, 40, 40), test: (34, 34, 33)}.items()):
        for role, array in zip(("images", "labels"), bars(counts, seed), strict=True):
            write_idx(tmp_path / pattern.format(split=split, role=role, axes=array.ndim), array)
    (tmp_path / "._train-images-idx3-ubyte").write_bytes(b"resource fork")
    dataset = read_dataset(tmp_path)
    assert dataset.inputs.shape == (221, 1, 20, 20)
    assert dataset.fingerprint == read_dataset(bars_folder).fingerprint


def test_labels_are_the_values_that_occur_and_colour_comes_first(tmp_path, write_idx):
    write_idx(tmp_path / "images.idx", np.zeros((3, 9, 8, 3), np.uint8))
    write_idx(tmp_path / "labels.idx", np.array([10.0, 2.0, 10.0]))
    dataset = read_dataset(tmp_path)
    assert (dataset.labels, dataset.targets.tolist()) == (("2", "10"), [1, 0, 1])
    assert dataset.inputs.shape == (3, 3, 9, 8)
    assert list(dataset.splits) == ["train"]


def test_several_collections_need_a_choice(tmp_path, write_idx, bars):
    for name, counts in {"digits": (2, 2), "letters": (2, 2, 2)}.items():
        for role, array in zip(("images", "labels"), bars(counts), strict=True):
            path = write_idx(tmp_path / f"emnist-{name}-train-{role}-idx-ubyte", array)
    with pytest.raises(TorchcapsError, match="emnist-digits, emnist-letters"):
        read_dataset(tmp_path)
    assert len(read_dataset(path)) == 6


@pytest.mark.parametrize(
    ("name", "array", "message"),
    [
        ("t10k-labels-idx1-ubyte.gz", None, "no file of labels"),
        ("t10k-labels-idx1-ubyte.gz", np.zeros(5, np.uint8), "5 values, but .* 101 images"),
        ("t10k-labels-idx1-ubyte.gz", np.full(101, 0.5), "whole numbers"),
        ("t10k-images-idx3-ubyte.gz", np.zeros((101, 9, 9), np.uint8), "must share one"),
        ("t10k-images-idx3-ubyte.gz", np.zeros((101, 400), np.uint8), r"got \(101, 400\)"),
        ("t10k-images-idx3-ubyte.gz", np.full((101, 20, 20), np.nan), "NaN"),
    ],
)
def test_files_that_do_not_fit_together(tmp_path, write_bars, write_idx, name, array, message):
    (write_bars(tmp_path) / name).unlink()
    if array is not None:
        write_idx(tmp_path / name, array)
    with pytest.raises(TorchcapsError, match=message):
        read_dataset(tmp_path)


def test_missing_and_empty_paths_list_what_data_may_be(tmp_path):
    with pytest.raises(TorchcapsError, match=r"does not exist.*digits, mnist"):
        read_dataset(tmp_path / "absent")
    with pytest.raises(TorchcapsError, match=r"holds no data.*idx"):
        read_dataset(tmp_path)
