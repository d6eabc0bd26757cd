"""Data that a program holds."""

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import DataLoader, IterableDataset, Subset, TensorDataset

from torchcaps import TorchcapsError
from torchcaps.data import DataOptions, read_dataset
from torchcaps.data.reading import Reading

pytestmark = pytest.mark.filterwarnings("error")
X = np.random.default_rng(0).integers(0, 256, (6, 8, 10, 3), dtype=np.uint8)
FIRST = np.moveaxis(X, 3, 1)
Y = np.array([2, 10, 2, 10, 3, 3])
TEXTS = [f"the soup number {n} was cold" for n in range(6)]


class Stream(IterableDataset):
    def __iter__(self):
        return zip(map(Image.fromarray, X), Y, strict=True)


def labels_of(dataset):
    return [np.array(dataset.labels)[target].tolist() for target in dataset.targets]


@pytest.mark.parametrize(
    "data",
    [
        (X, Y),
        [list(X), Y.tolist()],
        (torch.tensor(FIRST), torch.tensor(Y)[:, None]),
        ([Image.fromarray(one) for one in X], Y),
        TensorDataset(torch.tensor(FIRST), torch.tensor(Y)),
        list(zip(X, Y, strict=True)),
        Stream(),
        {"train": (X, Y)},
    ],
)
def test_every_form_gives_the_same_images(data):
    dataset = read_dataset(data)
    assert (dataset.kind, dataset.labels) == ("image", ("2", "3", "10"))
    np.testing.assert_array_equal(dataset.inputs[:], FIRST)
    assert dataset.fingerprint == read_dataset((X, Y)).fingerprint
    assert read_dataset(dataset) is dataset


def test_images_of_several_sizes_and_paths(tmp_path):
    ragged = read_dataset(([FIRST[0], X[1, :6]], ["a", "b"])).inputs
    assert [one.shape for one in ragged] == [(3, 8, 10), (3, 6, 10)]
    paths = [tmp_path / f"{n}.png" for n in range(6)]
    for path, image in zip(paths, X, strict=True):
        Image.fromarray(image).save(path)
    np.testing.assert_array_equal(read_dataset((paths, Y)).inputs[:], FIRST)


def test_a_torch_dataset_names_its_classes():
    data = TensorDataset(torch.rand(4, 5), torch.tensor([1, 0, 1, 2]))
    data.classes = ["cat", "dog", "eel"]
    assert labels_of(read_dataset(Subset(data, [0, 3]))) == ["dog", "eel"]


@pytest.mark.parametrize(
    ("y", "expected"),
    [
        ([[1, 1], [0, 0], [0, 1]], [["0", "1"], [], ["1"]]),
        (torch.tensor([[1.0, 1], [0, 0], [0, 1]]), [["0", "1"], [], ["1"]]),
        ([["b", "a"], [], {"b"}], [["a", "b"], [], ["b"]]),
    ],
)
def test_several_labels(y, expected):
    assert labels_of(read_dataset((TEXTS[:3], y))) == expected


def test_splits_share_their_labels():
    dataset = read_dataset({"test": (TEXTS[:2], ["c", "b"]), "train": (TEXTS[2:], list("abab"))})
    assert {name: part.tolist() for name, part in dataset.splits.items()} == {
        "train": [0, 1, 2, 3],
        "test": [4, 5],
    }
    assert (labels_of(dataset), dataset.name(4)) == (list("ababcb"), "test X[0]")


def test_the_run_settles_what_two_axes_are():
    wide = np.zeros((2, 4, 40))
    assert read_dataset((wide, [0, 1])).kind == "signal"
    assert read_dataset((wide, [0, 1]), like=Reading(kind="image")).inputs.shape == (2, 1, 4, 40)


def test_data_frames():
    pd = pytest.importorskip("pandas")
    frame = pd.DataFrame({"id": range(6), "review": TEXTS, "tags": [["a", "b"], ["a"]] * 3})
    dataset = read_dataset({"train": frame, "val": frame[::-1].iloc[:2]})
    assert (dataset.inputs[6], labels_of(dataset)[5:]) == (TEXTS[5], [["a"], ["a"], ["a", "b"]])
    numbers = pd.DataFrame({"id": range(6), "u": Y / 2, "v": -Y, "kind": list("ababab")})
    with pytest.raises(TorchcapsError, match="label_column="):
        read_dataset(numbers[["u", "v"]])
    assert read_dataset(numbers[["u", "v"]], DataOptions(label_column="v")).labels[0] == "-10"
    dataset = read_dataset(numbers)
    assert (dataset.kind, dataset.inputs[0].tolist()) == ("features", (1, -2))
    reordered = read_dataset(numbers[["kind", "v", "u"]], like=dataset.reading)
    assert reordered.fingerprint == dataset.fingerprint
    pictures = read_dataset(pd.DataFrame({"image": list(X), "label": Y}))
    assert pictures.fingerprint == read_dataset((X, Y)).fingerprint


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (X, r"Give \(X, y\)"),
        (3, "got int"),
        ((X, Y[:5]), "6 and 5"),
        ((X, None), "a label for each"),
        ((TEXTS[:2], ["a", None]), "None as label 1"),
        (([[[1.0]], [[np.nan]]], [0, 1]), r"X\[1\] holds NaN"),
        (([[1.0], [1.0, 2.0]], [0, 1]), "one shape"),
        (([], []), "at least one value"),
        ({"X": X, "y": Y}, "holds splits"),
        ({"train": (X, Y), "test": (TEXTS, Y)}, "same form"),
        ({"train": (X, Y), "test": (X / 255, Y)}, "same dtype"),
        ({"train": (X, Y), "test": X}, "In the test split"),
        (TensorDataset(torch.zeros(3)), "Item 0"),
        (DataLoader(TensorDataset(torch.zeros(3), torch.zeros(3))), r"\.dataset"),
    ],
)
def test_mistakes(data, message):
    with pytest.raises(TorchcapsError, match=message):
        read_dataset(data)
