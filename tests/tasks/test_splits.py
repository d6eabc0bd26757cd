import re
from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from torchcaps import TorchcapsError, TorchcapsWarning
from torchcaps.data import DataOptions, Dataset, read_dataset
from torchcaps.tasks.splits import draw_split


def make(counts, **changes):
    targets = np.repeat(np.arange(len(counts)), counts)
    dataset = Dataset(
        kind="image",
        source="made",
        inputs=np.arange(len(targets)).reshape(-1, 1, 1, 1),
        targets=targets,
        labels=tuple("abcdefgh"[: len(counts)]),
        splits={"train": np.arange(len(targets))},
    )
    return replace(dataset, **changes)


def test_default_shares_are_stratified_and_follow_the_seed():
    dataset = make([800, 200])
    split = draw_split(dataset, DataOptions(), 0)
    counts = {name: np.bincount(dataset.targets[split[name]]).tolist() for name in split}
    assert counts == {"train": [600, 150], "validation": [80, 20], "test": [120, 30]}
    assert np.array_equal(split["test"], draw_split(dataset, DataOptions(), 0)["test"])
    assert not np.array_equal(split["test"], draw_split(dataset, DataOptions(), 1)["test"])


def test_brought_test_split_is_kept_and_validation_is_capped():
    indices = np.arange(70_000)
    brought = {"train": indices[indices % 7 > 0], "test": indices[::7]}
    with pytest.warns(TorchcapsWarning, match="test_fraction= has no effect"):
        split = draw_split(make([35_000] * 2, splits=brought), DataOptions(test_fraction=0.5), 0)
    assert np.array_equal(split["test"], brought["test"])
    assert len(split["validation"]) == 5000


def test_small_classes_reach_every_split_that_they_can():
    dataset = make([500, 4, 1])
    with pytest.warns(TorchcapsWarning, match="no example of 'c'"):
        split = draw_split(dataset, DataOptions(), 0)
    assert [set(dataset.targets[part]) for part in split.values()] == [{0, 1, 2}, {0, 1}, {0, 1}]


@pytest.mark.filterwarnings("ignore::torchcaps.TorchcapsWarning")
@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.integers(1, 40), min_size=2, max_size=5), st.integers(1, 60), st.integers(0, 99))
def test_splits_partition_the_data_and_no_group_spans_two(counts, group_count, seed):
    groups = np.random.default_rng(seed).integers(group_count, size=sum(counts))
    dataset = make(counts, names=[f"p{group}_{i}.png" for i, group in enumerate(groups)])
    split = draw_split(dataset, DataOptions(group_pattern=r"^(p\d+)_"), seed)
    assert sorted(np.concatenate(list(split.values()))) == list(range(len(dataset)))
    assert len(set(dataset.targets[split["train"]])) == len(counts)
    for one, other in combinations(split.values(), 2):
        assert not set(groups[one]) & set(groups[other])


def test_groups_still_give_the_shares_asked_for():
    dataset = make([600, 400], columns={"patient": [str(i // 10) for i in range(1000)]})
    split = draw_split(dataset, DataOptions(group_column="patient", test_fraction=0.3), 0)
    assert np.bincount(dataset.targets[split["test"]]).tolist() == [180, 120]


@pytest.mark.parametrize("column", ["Patient ID", "patient_id", "2", 2])
def test_a_group_column_is_named_like_any_other(tmp_path, column):
    rows = [f"note of visit {i},{i // 10}{'.0' * (i % 2)},{'ab'[i // 100]}" for i in range(200)]
    (path := tmp_path / "visits.csv").write_text("\n".join(["text,Patient ID,label", *rows]))
    options = DataOptions(group_column=column)
    split = draw_split(read_dataset(path, options), options, 0)
    for members in split.values():  # Whole patients, whether they are spelled 7 or 7.0.
        assert set(np.unique(members // 10, return_counts=True)[1]) == {10}
    with pytest.raises(TorchcapsError, match="no groups in 'text', which is the text"):
        draw_split(read_dataset(path), DataOptions(group_column="1"), 0)


def test_blank_groups_stay_together_with_a_warning():
    dataset = make([50, 50], columns={"patient": [str(i) if i % 10 else "" for i in range(100)]})
    with pytest.warns(TorchcapsWarning, match=r"blank for 10 examples, first train\[0\]"):
        split = draw_split(dataset, DataOptions(group_column="patient"), 0)
    assert sorted(int((members % 10 == 0).sum()) for members in split.values()) == [0, 0, 10]


def test_idx_groups_come_from_a_further_file(tmp_path, write_bars, write_idx):
    folder = write_bars(tmp_path)
    with pytest.raises(TorchcapsError, match="train-writer-idx1-int"):
        draw_split(read_dataset(folder), DataOptions(group_column="writer"), 0)
    with pytest.raises(TorchcapsError, match="group_pattern= needs names"):
        draw_split(read_dataset(folder), DataOptions(group_pattern="x"), 0)
    writers = np.arange(120, dtype=np.int32) // 6
    write_idx(folder / "train-writer-idx1-int", writers)
    write_idx(folder / "t10k-writer-idx1-int", np.full(101, 19, np.int32))
    with pytest.warns(TorchcapsWarning, match="Leaving out 6 train examples"):
        split = draw_split(read_dataset(folder), DataOptions(group_column="writer"), 0)
    assert not set(writers[split["train"]]) & {19, *writers[split["validation"]]}
    assert len(split["test"]) == 101


def test_the_training_copy_of_a_test_example_is_left_out():
    dataset = make([10, 10], splits={"train": np.arange(1, 19), "test": np.array([0, 19])})
    dataset.inputs[19] = dataset.inputs[3]
    with pytest.warns(TorchcapsWarning, match=r"train\[2\] is a copy of test\[1\]"):
        split = draw_split(dataset, DataOptions(val_fraction=0), 0)
    assert split["test"].tolist() == [0, 19] and set(split["train"]) == set(range(1, 19)) - {3}


@pytest.mark.parametrize(
    ("counts", "options", "message"),
    [
        ([9], {}, "at least two classes"),
        ([9, 9], {"val_fraction": 10}, "below 1"),
        ([9, 9], {"val_fraction": 0.5, "test_fraction": 0.5}, "nothing to train on"),
        ([9, 9], {"group_column": "writer"}, "no column 'writer'. Use group_pattern="),
        ([9, 9], {"group_pattern": "("}, "no regular expression"),
        ([9, 9], {"group_pattern": r"\d"}, "does not match 'x'"),
    ],
)
def test_mistakes(counts, options, message):
    with pytest.raises(TorchcapsError, match=message):
        draw_split(make(counts, names=["x"] * sum(counts)), DataOptions(**options), 0)


def parted(split, keys):
    """The keys that lie in more than one split."""
    found = [set(np.asarray(keys)[members].tolist()) for members in split.values()]
    return set().union(*(one & other for one, other in combinations(found, 2)))


@pytest.mark.filterwarnings("error")
def test_copies_share_a_split_and_a_stock_phrase_stays_in_training():
    values = np.concatenate([np.arange(100) // 2, np.arange(100, 160), np.full(40, 999)])
    split = draw_split(make([100, 100], inputs=values.reshape(-1, 1, 1, 1)), DataOptions(), 0)
    assert not parted(split, values) and 199 in split["train"]
    assert [len(members) for members in split.values()] == [149, 20, 31]


@pytest.mark.filterwarnings("error")
def test_copies_join_their_groups():
    values, writers = np.arange(200) % 100, [str(n // 5) for n in range(200)]
    dataset = make([100, 100], inputs=values.reshape(-1, 1, 1, 1), columns={"writer": writers})
    split = draw_split(dataset, DataOptions(group_column="writer"), 0)
    assert len(split["test"]) and not parted(split, values) and not parted(split, writers)


def test_a_class_of_one_repeated_example_is_still_split():
    dataset = make([20, 20], inputs=(np.arange(40) // 20).reshape(-1, 1, 1, 1))
    with pytest.warns(TorchcapsWarning, match="duplicates"):
        assert len(draw_split(dataset, DataOptions(), 0)["test"]) == 6


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("{}_aug1", lambda image: image.rotate(20)),
        ("rotated_by_20_{}", lambda image: image.rotate(20)),
        ("{}_jpg.rf.0123456789abcdef", lambda image: image.rotate(20)),
        ("x{}", lambda image: image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)),
        ("x{}", lambda image: image.rotate(90).resize((150, 150)).point(lambda v: v * 0.8)),
    ],
)
def test_augmented_copies_of_a_picture(tmp_path, name, change):
    rng = np.random.default_rng(0)
    for number in range(24):
        (folder := tmp_path / "train" / "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
        image = Image.fromarray(rng.integers(0, 256, (6, 6), dtype=np.uint8)).resize((96, 96))
        image.save(folder / f"{number:02}.jpg")
        change(image).save(folder / f"{name.format(f'{number:02}')}.jpg")
    dataset = read_dataset(tmp_path)
    pictures = [re.search(r"(\d\d)(?:\.jpg|_[aj])", name)[1] for name in dataset.names]
    split = draw_split(dataset, DataOptions(), 0)
    assert len(split["test"]) == 8 and not parted(split, pictures)

    (tmp_path / "test/a").mkdir(parents=True)
    (tmp_path / "train/a/00.jpg").rename(tmp_path / "test/a/00.jpg")
    with pytest.warns(TorchcapsWarning) as caught:
        dataset = read_dataset(tmp_path)
        split = draw_split(dataset, DataOptions(), 0)
    assert any("is a copy of test/a/00.jpg" in str(one.message) for one in caught)
    pictures = [re.search(r"(\d\d)(?:\.jpg|_[aj])", name)[1] for name in dataset.names]
    assert not parted(split, pictures)


def test_a_cap_of_zero_holds_out_nothing_unless_a_share_is_given():
    assert not len(draw_split(make([80, 20]), DataOptions(), 0, 0)["validation"])
    assert len(draw_split(make([80, 20]), DataOptions(val_fraction=0.1), 0, 0)["validation"]) == 10
