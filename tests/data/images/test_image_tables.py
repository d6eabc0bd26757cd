import unicodedata

import numpy as np
import pytest

from torchcaps import TorchcapsError, TorchcapsWarning
from torchcaps.data import DataOptions, read_dataset
from torchcaps.data.reading import Reading
from torchcaps.data.rows import listed_images

FILES = [f"images/图 {n}.png" for n in range(6)]
LABELS = ["rare", "cat", "dog", "cat", "dog", "cat"]


@pytest.fixture
def table(tree):
    """Writes a table beside the six images."""
    folder = tree(*FILES)

    def write(header, rows, name="labels.csv"):
        (folder / name).write_text("\n".join(filter(None, [header, *rows])), encoding="utf-8")
        return folder / name

    return write


def rows(spell=str):
    return [f"{spell(file)},{label}" for file, label in zip(FILES, LABELS, strict=True)]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("header", "spell"),
    [
        ("path,label", str),
        ("images,species", str),
        ("", str),
        ("file,class", lambda file: ".\\" + file.replace("/", "\\")),
        ("file,class", lambda file: file.removeprefix("images/")),
        ("image_id,label", lambda file: file.removeprefix("images/").removesuffix(".png")),
    ],
)
def test_ways_to_list_files(table, header, spell):
    path = table(header, rows(spell))
    for data in (path, path.parent):
        dataset = read_dataset(data)
        assert [dataset.labels[target] for target in dataset.targets] == LABELS
        assert dataset.inputs.files[1].endswith(FILES[1])
    found = listed_images(path, DataOptions(), Reading())
    assert list(found) == [(row, path.parent / file) for row, file in enumerate(FILES, 1)]


@pytest.mark.parametrize(
    ("header", "cells"), [("image,tags", ["a|b", "a", "b"]), ("image,a,b", ["1,1", "1,0", "0,1"])]
)
def test_several_labels(table, labelled, header, cells):
    path = table(header, [f"{file},{cell}" for file, cell in zip(FILES, cells * 2, strict=True)])
    assert list(labelled(read_dataset(path)).values()) == [["a", "b"], ["a"], ["b"]] * 2


def test_columns_and_splits_stay_with_their_rows(table):
    marks = ["train", "train", "val", "train", "Test", "test"]
    lines = [f"{row},p{n},{marks[n]},masks/{n}.png" for n, row in enumerate(rows())]
    lines[1:1] = ["images/gone.png,ghost,p9,train,masks/9.png", ",cat,p9,train,masks/9.png"]
    with pytest.warns(TorchcapsWarning, match=r"(?s)2 unreadable.*gone\.png.*row 4 has no path"):
        dataset = read_dataset(table("image,label,patient,split,mask", lines))
    assert (dataset.names, dataset.labels) == (FILES, ("cat", "dog", "rare"))
    assert dataset.columns["patient"] == [f"p{n}" for n in range(6)]
    assert [part.tolist() for part in dataset.splits.values()] == [[0, 1, 3], [2], [4, 5]]


def test_a_table_for_each_split(tree):
    folder = tree(*(f"{split}/{n}.png" for split in ("train", "test") for n in (1, 2)))
    for split in ("train", "test"):
        (folder / f"{split}.csv").write_text("id,label\n1,a\n2,b\n")
    assert read_dataset(folder).inputs.files == [
        str(folder / split / f"{n}.png") for split in ("train", "test") for n in (1, 2)
    ]


def test_texts_that_name_a_photo_stay_texts(table):
    lines = [f"{row},the soup number {n} was cold" for n, row in enumerate(rows())]
    assert read_dataset(table("photo,label,text", lines)).kind == "text"
    assert (
        read_dataset(table("photo,label,review", ["gone/" + line for line in lines])).kind == "text"
    )
    path = table("photo,label,caption", lines)
    assert read_dataset(path).kind == "image"
    assert read_dataset(path, DataOptions(text_column=("caption",))).kind == "text"


@pytest.mark.parametrize(("on_disk", "in_table"), [("NFC", "NFD"), ("NFD", "NFC")])
def test_accents_in_either_form(tree, table, on_disk, in_table):
    tree(unicodedata.normalize(on_disk, "café.png"))
    row = unicodedata.normalize(in_table, "café.png,cat")
    assert len(read_dataset(table("image,label", [row, *rows()]))) == 7


@pytest.mark.parametrize(("header", "gap"), [("image,label,site", ",,"), ("image,patient", ",")])
def test_another_column_does_not_pass_for_missing_labels(table, header, gap):
    path = table(header, [f"{file}{gap}{100 + n % 2}" for n, file in enumerate(FILES)])
    with pytest.raises(TorchcapsError, match="label_column="):
        read_dataset(path)


def test_unclear_tables(table, tree):
    path = table("left,label,right", [f"{row},{FILES[0]}" for row in rows()])
    with pytest.raises(TorchcapsError, match="several columns that could be the images"):
        read_dataset(path)
    assert read_dataset(path, DataOptions(text_column=("left",))).names == FILES
    with pytest.raises(TorchcapsError, match="None of the images"):
        read_dataset(table("image,label", rows(lambda file: "gone/" + file)))
    tree(*(file.replace("images", "masks") for file in FILES))
    with pytest.raises(TorchcapsError, match="could be those in 'images', 'masks'"):
        read_dataset(table("image,label", rows(lambda file: file.removeprefix("images/"))))


@pytest.fixture(params=["image", "text"])
def read_cells(request, table):
    """Reads six rows with these label cells, as a table of images and as one of texts."""

    def read(cells, header="label", like=None):
        inputs = FILES if request.param == "image" else [f"it is soup {n}" for n in range(6)]
        lines = [f"{one},{cell}" for one, cell in zip(inputs, cells, strict=True)]
        dataset = read_dataset(table(f"{request.param},{header}", lines), like=like)
        assert dataset.kind == request.param
        return dataset, [np.array(dataset.labels)[one].tolist() for one in dataset.targets]

    return read


@pytest.mark.filterwarnings("ignore:Merging")
def test_letters_keep_their_case(read_cells):
    with pytest.warns(TorchcapsWarning, match="Keeping 'A' and 'a' as different classes"):
        dataset, found = read_cells("AaBAab")
        assert found == list("AaBAab")
        assert read_cells(["A|a", *"aBAaB"])[1][:2] == [["A", "a"], ["a"]]
    assert read_cells("aaaBBB", like=dataset.reading)[1] == list("aaaBBB")


@pytest.mark.parametrize("cells", ["Cat Cat cat dog dog dog", "Y Y y N N n"])
def test_words_and_answers_do_not(read_cells, cells):
    with pytest.warns(TorchcapsWarning, match="Merging"):
        assert len(read_cells(cells.split())[0].labels) == 2


def test_a_blank_among_several_labels_means_none(read_cells):
    with pytest.warns(TorchcapsWarning, match="none of the labels, in 2 rows: labels.csv row 3"):
        _, found = read_cells(["a|b", "", "a", "b", " ", "b"])
    assert found == [["a", "b"], [], ["a"], ["b"], [], ["b"]]


def test_unlabelled_rows_are_left_out(read_cells):
    with pytest.warns(TorchcapsWarning, match="Leaving out 1 row without a label"):
        assert read_cells(["a", "", "a", "b", "a", "b"])[1] == list("aabab")
    cells = ["a|b,train", "a,train", "b,train", "b,val", ",test", ",test"]
    with pytest.warns(TorchcapsWarning, match="Leaving out 2 rows without a label"):
        assert len(read_cells(cells, "label,split")[1]) == 4
