import io
import tarfile

import numpy as np
import psutil
import pytest

from torchcaps import TorchcapsError, TorchcapsWarning
from torchcaps.data import read_dataset
from torchcaps.data.images import cifar

X = np.random.default_rng(0).integers(0, 256, (6, 5, 9, 8), dtype=np.uint8)
Y = np.array([0, 1, 2, 0, 1, 2])


def read(tmp_path, **arrays):
    np.savez_compressed(tmp_path / "set.npz", **arrays)
    return read_dataset(tmp_path / "set.npz")


@pytest.mark.parametrize(
    ("x", "y"), [("x", "y"), ("images", "labels"), ("data", "target"), ("arr_0", "arr_1")]
)
@pytest.mark.parametrize(
    "stored", [X, np.moveaxis(X, 1, 3), np.asfortranarray(X), X.astype(">u2"), X.astype(float)]
)
def test_keys_axes_and_types(tmp_path, x, y, stored):
    dataset = read(tmp_path, **{x: stored, y: Y})
    np.testing.assert_array_equal(dataset.inputs[:], X)
    np.testing.assert_array_equal(dataset.targets, Y)


@pytest.mark.parametrize(
    ("shape", "expected"),
    [
        ((9, 8), (1, 9, 8)),
        ((9, 9, 40), (40, 9, 9)),
        ((40, 9, 9), (40, 9, 9)),
        ((9, 8, 1), (1, 9, 8)),
    ],
)
def test_which_axis_is_the_channels(tmp_path, shape, expected):
    assert read(tmp_path, x=np.ones((6, *shape)), y=Y).inputs[0].shape == expected


@pytest.mark.parametrize(
    ("x", "y"), [("x_{}", "y_{}"), ("{}_images", "{}_labels"), ("{}X", "{}Y"), ("x{}", "y{}")]
)
def test_splits(tmp_path, x, y):
    parts = {"test": slice(5, 6), "train": slice(3), "val": slice(3, 5)}
    arrays = {x.format(name): X[part] for name, part in parts.items()}
    arrays |= {y.format(name): Y[part, None] for name, part in parts.items()}
    dataset = read(tmp_path, **arrays)
    np.testing.assert_array_equal(dataset.inputs[:], X)
    assert [part.tolist() for part in dataset.splits.values()] == [[0, 1, 2], [3, 4], [5]]
    (tmp_path / "npy").mkdir()
    for name, array in arrays.items():
        np.save(tmp_path / "npy" / name, array)
    assert read_dataset(tmp_path / "npy").fingerprint == dataset.fingerprint


def test_arrays_beside_each_other(tmp_path):
    for name, array in {"X": X, "y": Y, "patient": Y + 7, "dogs_x": X[:2], "dogs_y": Y[:2]}.items():
        np.save(tmp_path / name, array)
    for name in ("X.npy", "y.npy"):
        dataset = read_dataset(tmp_path / name)
        assert (len(dataset), dataset.columns) == (6, {"patient": ["7", "8", "9"] * 2})
    assert len(read_dataset(tmp_path / "dogs_x.npy")) == 2
    with pytest.raises(TorchcapsError, match="could be the images"):
        read_dataset(tmp_path)


def test_shards(tmp_path):
    for name, part in {"train_1": slice(2), "train_2": slice(2, 5), "test": slice(5, 6)}.items():
        np.savez(tmp_path / name, images=X[part], labels=Y[part])
    dataset = read_dataset(tmp_path)
    np.testing.assert_array_equal(dataset.inputs[:], X)
    assert dataset.splits["test"].tolist() == [5]


def test_forms_of_labels(tmp_path):
    names = np.array(["ant", "bee", "猫"])
    for arrays in (
        {"y": names[Y]},
        {"y": Y * 1.0, "class_names": names},
        {"y": np.eye(3)[Y], "classes": names},
    ):
        dataset = read(tmp_path, x=X, **arrays)
        assert (dataset.labels, dataset.targets.tolist()) == (tuple(names), Y.tolist())
    several = np.tri(6, 3, dtype=bool)
    np.testing.assert_array_equal(read(tmp_path, x=X, y=several).targets, several)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        (
            {"x": np.where(Y[:, None, None, None] == 2, np.nan, X), "y": Y},
            "NaN or infinity in image 2",
        ),
        ({"x": X, "y": np.where(Y == 1, np.nan, Y)}, "nan as the label of example 1"),
        ({"x": X, "y": Y[:4]}, "has 4 labels"),
        ({"x": X}, "has no labels"),
        ({"x": X[:0], "y": Y[:0]}, r"got uint8 \(0, 5"),
        ({"x": np.zeros((6, 2, 2, 2, 2, 2)), "y": Y}, "must have three axes"),
        ({"x": X, "y": Y.astype(object)}, "Python objects"),
        ({"x": X, "y": np.full((6, 2), 3)}, "column of 0 and 1"),
    ],
)
def test_bad_arrays(tmp_path, arrays, message):
    with pytest.raises(TorchcapsError, match=message):
        read(tmp_path, **arrays)


def test_damaged_files(tmp_path):
    np.save(tmp_path / "y", Y)
    np.save(tmp_path / "x", X)
    np.savez(tmp_path / "set", x=X, y=Y)
    for name in ("x.npy", "set.npz"):
        for end in (-100, 20, 0):
            (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:end])
            with pytest.raises(TorchcapsError, match=f"Cannot read .*{name}"):
                read_dataset(tmp_path / name)
    with (tmp_path / "x.npy").open("wb") as file:  # Only a header: the size alone must decide.
        header = {"descr": "|u1", "fortran_order": False, "shape": (6, 9000, 9000)}
        np.lib.format.write_array_header_1_0(file, header)
    with pytest.raises(TorchcapsError, match="limit of 64,000,000 pixels"):
        read_dataset(tmp_path / "x.npy")


def test_cifar10_from_archive_and_shards(tmp_path, monkeypatch):
    monkeypatch.setattr(cifar, "BATCH_IMAGES", 2)
    monkeypatch.setattr(cifar, "MIRRORS", ())
    monkeypatch.setenv("TORCHCAPS_DATA", str(tmp_path))
    with pytest.raises(TorchcapsError, match=r"Put cifar-10-binary\.tar\.gz"):
        read_dataset("cifar10")
    images = np.random.default_rng(0).integers(0, 256, (6, 2, 3, 32, 32), dtype=np.uint8)
    labels = (np.arange(12, dtype=np.uint8) % 10).reshape(6, 2)
    folder = tmp_path / "cifar10"
    with tarfile.open(folder / cifar.ARCHIVE, "w:gz") as archive:
        for n in reversed(range(6)):
            name = "test_batch" if n == 5 else f"data_batch_{n + 1}"
            member = tarfile.TarInfo(f"cifar-10-batches-bin/{name}.bin")
            content = np.column_stack([labels[n], images[n].reshape(2, -1)]).tobytes()
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    with pytest.warns(TorchcapsWarning, match="Not the published cifar10"):
        dataset = read_dataset("cifar10")
    np.testing.assert_array_equal(dataset.inputs, images.reshape(12, 3, 32, 32))
    assert [dataset.labels[t] for t in dataset.targets[dataset.splits["test"]]] == [
        "airplane",
        "automobile",
    ]
    for n in range(6):
        name = "test" if n == 5 else f"train_{n + 1}"
        np.savez(folder / name, images=np.moveaxis(images[n], 1, 3), labels=labels[n])
    assert read_dataset("cifar10").fingerprint == dataset.fingerprint
    (folder / "test.npz").write_bytes(b"PK\x03\x04")
    with pytest.raises(TorchcapsError, match="damaged"):
        read_dataset("cifar10")
    assert not [one for one in psutil.Process().open_files() if one.path.endswith("test.npz")]


@pytest.mark.parametrize("y", [Y, np.tri(6, 3, dtype=bool)])
def test_names_that_differ_in_case(tmp_path, y):
    with pytest.warns(TorchcapsWarning, match="different classes"):
        dataset = read(tmp_path, x=X, y=y, classes=np.array(["A", "a", "b"]))
    assert (dataset.labels, dataset.targets.tolist()) == (("A", "a", "b"), y.tolist())


def test_names_that_do_not_cover_the_numbers(tmp_path):
    with pytest.warns(TorchcapsWarning, match="stand for 0 to 2, but .* has 3"):
        assert read(tmp_path, x=X, y=Y + 1, classes=np.array([*"abc"])).labels == ("1", "2", "3")
