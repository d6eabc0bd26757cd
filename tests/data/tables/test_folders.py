"""Folders of tables, and folders of documents."""

import logging

import pytest

from torchcaps import TorchcapsError, TorchcapsWarning
from torchcaps.data import DataOptions, read_dataset
from torchcaps.tasks.splits import draw_split

pytestmark = pytest.mark.filterwarnings("error")
HEADER = ["text", "label"]


def sizes(dataset):
    return {split: len(members) for split, members in dataset.splits.items()}


def test_splits_share_the_columns_of_train(tmp_path, save, read, reviews, caplog):
    save([["said", "verdict"], *reviews[:18]], "train.csv")
    save([["label", "verdict", "said"], *(["x", b, a] for a, b in reviews[18:21])], "dev.xlsx")
    save(reviews[21:], "test.tsv", delimiter="\t")
    save("other", "old_test.csv")
    with caplog.at_level(logging.INFO, "torchcaps"):
        assert read(tmp_path) == reviews
    assert "ignoring old_test.csv" in caplog.text
    assert sizes(read_dataset(tmp_path)) == {"train": 18, "validation": 3, "test": 3}


def test_label_that_training_lacks(tmp_path, save, reviews):
    save([HEADER, *reviews], "train.csv")
    save([HEADER, reviews[0], ["Out of this world", "superb"]], "test.csv")
    dataset = read_dataset(tmp_path)
    with pytest.warns(TorchcapsWarning) as caught:
        draw_split(dataset, DataOptions(), 0)
    assert sum("test.csv row 3 has the label 'superb'" in str(one.message) for one in caught) == 1


def test_split_without_the_label_column(tmp_path, save, reviews):
    save([HEADER, *reviews], "train.csv")
    path = save([["id", "text"], [1, "Out of this world"]], "test.csv")
    with pytest.warns(TorchcapsWarning, match="Ignoring test.csv"):
        assert sizes(read_dataset(tmp_path)) == {"train": 24}
    path.rename(tmp_path / "dev.csv")
    with pytest.raises(TorchcapsError, match=r"dev\.csv needs the column 'label'"):
        read_dataset(tmp_path)


def test_one_table_is_found_and_two_are_unclear(tmp_path, save, read, reviews):
    save([HEADER, *reviews], "a.csv")
    save("Collected in May.", "notes/readme.txt")
    assert read(tmp_path) == reviews
    save([HEADER, *reviews], "b.csv")
    with pytest.raises(TorchcapsError, match=r"a\.csv, b\.csv"):
        read(tmp_path)


def test_documents(tmp_path, save, read):
    save("Très bon\r\nmerci\r\n", "good/1.txt", "latin-1")
    save("太咸了", "bad/deeper/2.TXT", "gb18030")
    save(b"\0\5", "bad/._2.txt")
    assert read(tmp_path) == [["太咸了", "bad"], ["Très bon\nmerci", "good"]]
    save(b"%PDF-", "good/3.pdf")
    with pytest.warns(TorchcapsWarning, match="good/3.pdf"):
        assert read_dataset(tmp_path).names == ["bad/deeper/2.TXT", "good/1.txt"]


def test_documents_in_splits(tmp_path, save):
    for name in ("train/a/1", "train/b/2", "val/a/3", "test/c/4"):
        save(name, f"{name}.txt")
    assert sizes(read_dataset(tmp_path)) == {"train": 2, "validation": 1, "test": 1}
    with pytest.warns(TorchcapsWarning) as caught:
        draw_split(read_dataset(tmp_path), DataOptions(), 0)
    assert any("test/c/4.txt has the label 'c'" in str(one.message) for one in caught)


@pytest.mark.parametrize(
    ("name", "rows", "classes"),
    [
        ("mr", [10_662], 2),
        ("sst2", [6_920, 872, 1_821], 2),
        ("subj", [10_000], 2),
        ("trec", [5_452, 500], 6),
        ("cr", [3_775], 2),
        ("agnews", [32_049, 7_600], 4),
        ("reuters", [5_967, 2_345], 10),
    ],
)
def test_real_sets(shared_data, name, rows, classes):
    dataset = read_dataset(shared_data / "text" / name)
    assert (list(sizes(dataset).values()), len(dataset.labels)) == (rows, classes)
    assert dataset.multi_label == (name == "reuters")
    if dataset.multi_label:
        assert (dataset.targets.sum(1) > 1).sum() == 465 + 155
