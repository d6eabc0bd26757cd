import shutil

import numpy as np
import pytest

from torchcaps import TorchcapsError, TorchcapsWarning
from torchcaps.data import DataOptions, read_dataset
from torchcaps.tasks.splits import draw_split

DICOM = bytes(128) + b"DICM" + bytes(40)


@pytest.mark.filterwarnings("error")
def test_odd_names_and_strays(tree, labelled):
    folder = tree("猫/a.JPG", "猫/deep/é b.Png", "dog/c.webp", "dog/d.tif", ".cache/x/e.png")
    for stray in (".DS_Store", "dog/Thumbs.db", "dog/._c.webp", "dog/notes.txt", "README.md"):
        (folder / stray).write_bytes(b"\0junk")
    (folder / "dog/loop").symlink_to(folder)
    assert labelled(read_dataset(folder)) == {
        "dog/c.webp": "dog",
        "dog/d.tif": "dog",
        "猫/a.JPG": "猫",
        "猫/deep/é b.Png": "猫",
    }


def test_linked_classes(tree, tmp_path):
    folder = tree("a/1.png", "b/1.png")
    (tmp_path / "view").mkdir()
    for name in "ab":
        (tmp_path / "view" / name).symlink_to(folder / name)
    assert read_dataset(tmp_path / "view").fingerprint == read_dataset(folder).fingerprint


@pytest.mark.parametrize(
    ("train", "test"),
    [
        ("train", "test"),
        ("Training", "Testing"),
        ("set/train", "set/test"),
        ("seg_train/seg_train", "seg_test"),
    ],
)
def test_splits_above_the_classes(tree, train, test):
    dataset = read_dataset(tree(f"{train}/a/1.png", f"{train}/b/2.png", f"{test}/b/3.png"))
    assert {name: part.tolist() for name, part in dataset.splits.items()} == {
        "train": [0, 1],
        "test": [2],
    }
    assert (dataset.labels, dataset.targets.tolist()) == (("a", "b"), [0, 1, 1])


def test_train_may_be_a_class(tree):
    assert read_dataset(tree("bus/1.png", "train/1.png")).labels == ("bus", "train")


def test_unlabelled_test_images_are_named(tree):
    with pytest.warns(TorchcapsWarning, match=r"1 image in no class's folder: test.9\.png"):
        dataset = read_dataset(tree("train/a/1.png", "train/b/2.png", "test/9.png"))
    assert list(dataset.splits) == ["train"]


def test_unreadable_images_are_as_if_absent(tree, save):
    folder = tree("train/a/1.png", "train/b/2.png", "test/b/3.png")
    clean = read_dataset(folder)
    cut = save(
        folder / "train/a/0.jpg", np.random.default_rng(0).integers(0, 256, (64, 64), np.uint8)
    )
    cut.write_bytes(cut.read_bytes()[:-500])
    save(folder / "val/a0/empty.png").write_bytes(b"")
    (folder / "train/b/huge.pgm").write_bytes(b"P5 10000 10000 255\n")
    (folder / "train/b/link.png").symlink_to("nowhere")
    with pytest.warns(TorchcapsWarning, match="Skipping 4 unreadable images of 7") as caught:
        dataset = read_dataset(folder)
    (message,) = [str(warning.message) for warning in caught]
    assert all(part in message for part in ("0.jpg", "empty.png", "64,000,000", "link.png"))
    assert (dataset.fingerprint, dataset.names) == (clean.fingerprint, clean.names)


def test_fingerprint_follows_content_and_not_place(tree, tmp_path, save):
    folder = tree("a/1.png", "b/2.png")
    moved = shutil.copytree(folder, tmp_path / "moved")
    assert read_dataset(moved).fingerprint == read_dataset(folder).fingerprint
    save(moved / "a/1.png")
    assert read_dataset(moved).fingerprint != read_dataset(folder).fingerprint


@pytest.mark.parametrize("alone", [False, True])
@pytest.mark.parametrize(
    ("name", "content", "recipe"),
    [
        ("s.DCM", b"", "DICOM.*pydicom"),
        ("IM0001", DICOM, "DICOM.*pydicom"),
        ("1.2.840.113619", DICOM, "DICOM.*pydicom"),
        ("brain.nii.gz", b"\x1f\x8b", "NIfTI.*folder of such volumes"),
    ],
)
def test_medical_files_get_a_recipe(tree, tmp_path, name, content, recipe, alone):
    folder = tmp_path if alone else tree("a/1.png", "b/2.png") / "a"
    (folder / name).write_bytes(content)
    for data in (folder if alone else folder.parent, folder / name):
        with pytest.raises(TorchcapsError, match=recipe):
            read_dataset(data)


def test_folders_that_cannot_train(tree, tmp_path):
    with pytest.raises(TorchcapsError, match="is empty"):
        read_dataset(tmp_path)
    folder = tree("a/1.png", "a/2.png")
    with pytest.raises(TorchcapsError, match="have no labels"):
        read_dataset(folder / "a")
    with pytest.raises(TorchcapsError, match="is one image"):
        read_dataset(folder / "a/1.png")
    with pytest.raises(TorchcapsError, match="at least two classes"):
        read_dataset(folder)
    for file in folder.glob("a/*"):
        file.write_bytes(b"no")
    with pytest.raises(TorchcapsError, match=r"None of the images.*1\.png"):
        read_dataset(folder, DataOptions(folders="classes"))


def test_class_with_one_image(tree):
    dataset = read_dataset(tree("rare/only.png", *(f"a/{n}.png" for n in range(9))))
    with pytest.warns(TorchcapsWarning) as caught:
        split = draw_split(dataset, DataOptions(), 0)
    assert "only one image of 'rare' (rare/only.png)" in str(caught[0].message)
    assert 9 in split["train"]


def test_group_pattern_sees_the_path(tree):
    names = [f"{c}/p{p}/{n}.png" for c in "ab" for p in range(8) for n in range(2)]
    dataset = read_dataset(tree(*names))
    split = draw_split(dataset, DataOptions(group_pattern=r"/(p\d+)/"), 0)
    patients = [{dataset.names[i].split("/")[1] for i in part} for part in split.values()]
    assert all(patients) and sum(map(len, patients)) == 8


@pytest.mark.filterwarnings("error")
def test_real_photos(shared_data):
    dataset = read_dataset(shared_data / "own-images/grocery")
    assert dataset.labels == ("banana", "carrots", "kiwi", "lemon", "tomato")
    assert dataset.inputs.shape == (210, 3, 348, 348)


def test_classes_that_differ_in_case(tree):
    folder = tree("letters/A/1.png", "letters/a/2.png", "letters/b/3.png")
    if not (folder / "letters/A/2.png").exists():  # The file system tells them apart.
        with pytest.warns(TorchcapsWarning, match="'A' and 'a' as different classes"):
            dataset = read_dataset(folder / "letters")
        assert (dataset.labels, dataset.targets.tolist()) == (("A", "a", "b"), [0, 1, 2])
    tree("pets/train/Cat/1.png", "pets/train/\xe9/2.png", "pets/train/e\u0301/3.png")
    tree("pets/test/cat/4.png")
    with pytest.warns(TorchcapsWarning, match="Merging"):
        assert read_dataset(folder / "pets").labels == ("cat", "\xe9")


@pytest.mark.parametrize("names", [("train", "test1"), ("train_images", "test_images")])
def test_splits_without_labels_are_no_classes(tree, names):
    with pytest.raises(TorchcapsError, match="have no labels"):
        read_dataset(tree(*(f"{name}/1.png" for name in names)))


def test_classes_with_the_word_of_a_split(tree):
    folder = tree("train_station/day/1.png", "train_yard/night/2.png")
    assert read_dataset(folder).labels == ("train_station", "train_yard")
    assert read_dataset(tree("x/train_1/a/1.png", "x/train_2/b/2.png") / "x").labels == ("a", "b")


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (("train/1.png", "test/2.png", "masks/3.png"), "Taking test and train as classes"),
        (("bus/day/1.png", "train/day/2.png", "train/night/3.png"), "a class like bus, rename"),
    ],
)
def test_a_doubtful_folder_named_train_is_pointed_out(tree, names, message):
    with pytest.warns(TorchcapsWarning) as caught:
        read_dataset(tree(*names))
    assert any(message in str(warning.message) for warning in caught)
