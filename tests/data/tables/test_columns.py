"""Which columns are chosen, and what the labels in them mean."""

import json
import logging
from dataclasses import asdict

import msgspec
import pytest

from torchcaps import TorchcapsError, TorchcapsWarning
from torchcaps.data import DataOptions, read_dataset
from torchcaps.data.reading import Reading
from torchcaps.data.rows import read_texts

pytestmark = pytest.mark.filterwarnings("error")


def table(**columns):
    return [list(columns), *map(list, zip(*columns.values(), strict=True))]


def labelled(labels):
    return table(text=[f"this is text {n}" for n in range(len(labels))], label=labels)


@pytest.fixture
def texts(reviews):
    return [text for text, _ in reviews]


@pytest.fixture
def labels(reviews):
    return [label for _, label in reviews]


@pytest.fixture
def clutter():
    return {
        "review_id": [f"R{1000 + n}" for n in range(24)],
        "posted": [f"2024-01-0{1 + n % 3} 10:00" for n in range(24)],
        "page": [f"https://example.org/a/long/path/to/the/page/{n % 4}" for n in range(24)],
        "user name": [("Ann Lee", "Bo Chen", "Cy Young", "Di Ross")[n % 4] for n in range(24)],
        "rating": [1 + n % 5 for n in range(24)],
    }


@pytest.mark.parametrize("names", [("text", "label"), ("评论内容", "情感"), ("said", "verdict")])
def test_other_columns_do_not_confuse(save, read, reviews, texts, labels, clutter, names, caplog):
    path = save(table(**clutter, **{names[0]: texts, names[1]: labels}))
    with caplog.at_level(logging.INFO, "torchcaps"):
        assert read(path) == reviews
    assert f"text from column {names[0]!r}, labels from column {names[1]!r}" in caplog.text
    assert read_dataset(path).columns["user name"] == clutter["user name"]


def test_a_rating_is_the_label_if_nothing_else_is(save, texts, clutter):
    assert read_dataset(save(table(**clutter, said=texts))).labels == tuple("12345")


def test_unclear_choices_list_the_columns(save, read, reviews, texts, labels):
    path = save(table(a=texts, b=texts[::-1], mood=labels, shift=["day", "night"] * 12))
    with pytest.raises(TorchcapsError, match=r"text_column=.*1 'a', 2 'b', 3 'mood', 4 'shift'"):
        read(path)
    with pytest.raises(TorchcapsError, match=r"'mood', 'shift'.*label_column="):
        read(path, text_column="a")
    with pytest.raises(TorchcapsError, match="has no column 'moood'"):
        read(path, text_column="a", label_column="moood")
    with pytest.raises(TorchcapsError, match="both text and label"):
        read(path, text_column="a", label_column=1)
    assert read(path, text_column=1, label_column="3") == reviews
    assert read(path, text_column="A", label_column=["Mood"]) == reviews


def test_subject_and_body_are_joined(save, read, texts, labels):
    path = save(table(subject=[f"Order {n} again" for n in range(24)], body=texts, label=labels))
    assert read(path)[0][0] == f"Order 0 again\n{texts[0]}"
    assert read(path, text_column="body, subject")[0][0] == f"{texts[0]}\nOrder 0 again"


def test_a_name_with_a_comma_is_one_column(save, read, reviews, texts, labels):
    path = save(table(**{"a": labels, "b": labels, "a,b": texts}))
    assert read(path, text_column="a,b", label_column="a") == reviews


def test_options_survive_json():
    options = DataOptions(text_column=["a", 2], label_column="b,c", sheet=2, encoding="gbk")
    assert DataOptions(**json.loads(json.dumps(asdict(options)))) == options


@pytest.mark.parametrize(
    "bad", [{"text_column": 0}, {"label_separator": ""}, {"sheet": 1.5}, {"encoding": "zip"}]
)
def test_bad_options_name_their_flag(bad):
    with pytest.raises(TorchcapsError, match=f"{next(iter(bad))}="):
        DataOptions(**bad)


def test_an_earlier_reading_chooses_the_same_columns(save, read, reviews, texts, labels):
    path = save(table(a=texts, b=texts[::-1], mood=labels, shift=["day", "night"] * 12))
    reading = read_dataset(path, DataOptions(text_column="a", label_column="mood")).reading
    like = msgspec.convert(json.loads(json.dumps(asdict(reading))), Reading)
    other = save(table(label=["x", "y"] * 12, text=texts[::-1], Mood=labels, a=texts), "b.csv")
    assert read(other, like) == reviews
    assert [text for _, text in read_texts(other, None, like)] == texts
    assert read(other, like, label_column="label")[0] == [texts[0], "x"]
    assert read(save(table(text=texts, label=labels), "c.csv"), like) == reviews


def test_an_earlier_reading_of_positions_does_not_take_ids_for_text(save, reviews, texts):
    like = read_dataset(save(reviews)).reading
    path = save([[n, text] for n, text in enumerate(texts)], "new.csv")
    assert [text for _, text in read_texts(path, None, like)] == texts


@pytest.mark.parametrize("mark", ["|", ", ", ",", ";", "、", "，", " / "])
def test_lists_of_labels(save, read, mark):
    sets = [["乙"], ["甲"], ["乙", "甲"], ["丙", "甲"], ["丙"]] * 2
    path = save(labelled([mark.join(one) for one in sets]))
    assert [one for _, one in read(path)] == sets
    assert not read_dataset(path, DataOptions(label_separator="none")).multi_label


@pytest.mark.parametrize(
    "names",
    [
        ["Home, Garden", "Toys", "Books"],
        ["Home, Garden", "Home, Kitchen", "Home", "Garden tools"],
        ["Sports/Golf", "Sports/Tennis", "News/Golf", "News/Tennis", "Sports"],
        ["Sci/Tech", "AC/DC", "very good", "good"],
    ],
)
def test_names_with_commas_and_slashes_stay_whole(save, read, names, caplog):
    with caplog.at_level(logging.INFO, "torchcaps"):
        assert [label for _, label in read(save(labelled(names * 3)))] == names * 3
    assert "give label_separator=" in caplog.text


def test_separator_by_option_by_an_earlier_reading_and_by_brackets(save, read):
    path = save(labelled(["a, b", "c, d"]))
    like = read_dataset(path, DataOptions(label_separator=",")).reading
    assert [one for _, one in read(path, like)] == [["a", "b"], ["c", "d"]]
    assert [one for _, one in read(save(labelled(["['a', 'b']", "[]"])))] == [["a", "b"], []]
    mixed = save(labelled(["Home, Garden|Toys", "Toys"]))
    assert read_dataset(mixed).labels == ("Home, Garden", "Toys")


@pytest.mark.parametrize("name", ["t.csv", "t.xlsx"])
@pytest.mark.parametrize(("yes", "no"), [(1, 0), ("Yes", "no"), ("是", "否"), ("x", ""), (1.0, "")])
def test_one_column_per_label(save, read, texts, clutter, name, yes, no):
    columns = {"价格": [yes, no, yes, no] * 6, "服务": [no, yes, yes, no] * 6}
    found = read(save(table(**clutter, 评论=texts, **columns), name))
    assert [one for _, one in found] == [["价格"], ["服务"], ["价格", "服务"], []] * 6


def test_a_bad_flag_names_its_row(save, read, texts):
    with pytest.raises(TorchcapsError, match="row 25 has 'maybe' in the column 'b'"):
        read(save(table(text=texts, a=[0, 1] * 12, b=[1] * 20 + [0, 0, 0, "maybe"])))


def test_numbered_label_columns(save, read, texts):
    path = save(table(text=texts, label1=["red", "blue"] * 12, label2=["", "red"] * 12))
    assert [one for _, one in read(path)] == [["red"], ["blue", "red"]] * 12


def test_spellings_are_merged_and_ordered_whatever_the_row_order(save):
    cells = ["Top 10", "top10 ", "Top 10", "top 2", "1.0", "1", "-1", "10", "2"]
    for order in (1, -1):
        with pytest.warns(TorchcapsWarning, match="'1.0' as '1'; 'top10 ' as 'Top 10'"):
            dataset = read_dataset(save(labelled(cells[::order])))
        assert dataset.labels == ("-1", "1", "2", "10", "top 2", "Top 10")
        assert dataset.targets[::order].tolist() == [5, 5, 5, 4, 1, 1, 0, 3, 2]


def test_rows_without_a_label_are_named_and_empty_texts_kept(save, read, reviews):
    reviews[0][1], reviews[1][1], reviews[2][0] = "", " ", ""
    message = "2 rows without a label: reviews.csv row 2, reviews.csv row 3"
    with pytest.warns(TorchcapsWarning, match=message):
        assert read(save([["text", "label"], *reviews])) == reviews[2:]


def test_a_single_class_is_readable(save):
    assert read_dataset(save(labelled(["good"] * 4))).labels == ("good",)


def test_a_label_that_may_be_meant_is_kept_with_a_warning(save):
    with pytest.warns(TorchcapsWarning, match="Keeping 'NA'"):
        assert len(read_dataset(save(labelled(["EU", "AS", "NA"]))).labels) == 3


def test_labels_do_not_stand_in_for_a_missing_text(save, labels, clutter):
    with pytest.raises(TorchcapsError, match="no column that looks like text"):
        read_dataset(save(table(**clutter, sentiment=labels)))


def test_numbered_rows_that_nobody_filled_in_are_left_out(save, texts):
    rows = table(id=range(24), text=texts, a=[0, 1] * 12, b=[0, 1, 1] * 8)
    with pytest.warns(TorchcapsWarning, match="row 26"):
        assert len(read_dataset(save([*rows, [24, "", "", ""]]))) == 24


def test_many_classes_with_few_examples_each(save, texts):
    path = save(table(text=texts * 2, intent=[f"wish {n % 40}" for n in range(48)]))
    assert len(read_dataset(path).labels) == 40


def test_header_above_short_texts(save, read):
    rows = [[f"garden hose {n}m", ("Home", "Toys")[n % 2]] for n in range(20)]
    assert read(save([["item sold", "department"], *rows])) == rows
