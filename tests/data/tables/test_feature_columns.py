"""Which columns of a table with numbers are its inputs, and which is its label."""

import csv

import numpy as np
import pytest
from click.testing import CliRunner

from torchcaps import TorchcapsWarning
from torchcaps.cli import main
from torchcaps.data import DataOptions, read_dataset
from torchcaps.data.features import frame_rows
from torchcaps.data.inputs import gather
from torchcaps.data.questions import Question
from torchcaps.data.rows import listed_features

pytestmark = pytest.mark.filterwarnings("error")
BIRDS = ("jay", "owl", "tit")
VALUES = np.random.default_rng(0).normal(size=(300, 40)).round(3).tolist()


@pytest.fixture
def table(tmp_path):
    """`row` is given the row's number and three measurements."""

    def write(header, row, name="a.csv", count=60):
        with (tmp_path / name).open("w", newline="") as file:
            rows = (row(n, *VALUES[n][:3]) for n in range(count))
            csv.writer(file).writerows([header.split(), *rows])
        return tmp_path / name

    return write


def roles_of(dataset):
    roles = dataset.reading.roles
    return f"{dataset.kind}: {' '.join(roles.inputs)} > {' '.join(roles.labels)}"


@pytest.mark.parametrize(
    ("header", "row", "expected"),
    [
        ("acc_x acc_y acc_z bird", lambda n, *v: (*v, BIRDS[n % 3]), "acc_x acc_y acc_z > bird"),
        ("x y bird", lambda n, a, b, _: (a, b, BIRDS[n % 3]), "x y > bird"),
        ("x y", lambda n, a, b, _: (a, b), "x > y"),
        ("No a b c label", lambda n, *v: (n + 1, *v, BIRDS[n // 20]), "a b c > label"),
        ("", lambda n, *v: (n + 1, *v, n // 20), "2 3 4 > 5"),
        ("", lambda n, a, *_: (a, BIRDS[n % 3], 40 + n % 4, ("low", "high")[n % 2]), "1 2 3 > 4"),
        ("a b c target target_name", lambda n, *v: (*v, n % 3, BIRDS[n % 3]), "a b c > target"),
        ("a b c label_p label_q", lambda n, *v: (*v, n % 2, n % 3 // 2), "a b c > label_p label_q"),
        (
            "a b c sky_description label",
            lambda n, *v: (*v, ("light rain", "all is clear")[n % 2], n % 3),
            "a b c sky_description > label",
        ),
    ],
)
def test_features_and_their_label(table, header, row, expected):
    dataset = read_dataset(path := table(header, row))
    assert roles_of(dataset) == f"features: {expected}"
    assert read_dataset(path, like=dataset.reading).fingerprint == dataset.fingerprint


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("headline a b c label", lambda n, *v: (f"storm number {n} nears", *v, n % 2)),
        ("product_name a b c category", lambda n, *v: (f"red mug size {n}", *v, BIRDS[n % 3])),
        ("said a b c label", lambda n, *v: (f"it sang {n % 25} times at dawn", *v, n % 2)),
        ("said num_words is_joke", lambda n, *_: (f"it sang {n} times", n * 7 % 40, n % 2)),
    ],
)
def test_texts_stay_texts_beside_numbers(table, header, row):
    names = header.split()
    assert roles_of(read_dataset(table(header, row))) == f"text: {names[0]} > {names[-1]}"


@pytest.mark.parametrize(
    ("header", "row", "offered"),
    [
        ("bird isle a year", lambda n, a, *_: (BIRDS[n % 3], "pq"[n % 2], a, 2007 + n % 4), "bird"),
        ("price a b decor", lambda n, *v: (*v, BIRDS[n % 3]), "price"),
        ("", lambda n, a, b, _: ("MF"[n % 2], a, b, n % 7), "4"),
    ],
)
def test_a_label_in_doubt_is_a_question(table, header, row, offered):
    with pytest.raises(Question) as caught:
        read_dataset(table(header, row))
    assert {"label_column": offered} in caught.value.choices


def test_a_column_that_gives_the_label_away_is_named(table):
    path = table("a b c target bird", lambda n, *v: (*v, n % 3, BIRDS[n % 3]))
    with pytest.warns(TorchcapsWarning, match="'bird' has one value for each label"):
        read_dataset(path)


def test_the_label_is_what_the_test_table_lacks(table, tmp_path):
    table("a lived b port", lambda n, a, b, _: (a, n % 2, b, BIRDS[n % 3]), "train.csv")
    table("a b port", lambda n, a, b, _: (b, a, BIRDS[n % 3]), "test.csv")
    with pytest.warns(TorchcapsWarning, match="Ignoring test.csv"):
        assert roles_of(read_dataset(tmp_path)) == "features: a b port > lived"


def test_labels_under_the_header_that_pandas_gives_a_series(table, tmp_path):
    table("a b c", lambda n, *v: v, "X_train.csv")
    table("0", lambda n, *_: [n // 20], "y_train.csv")
    assert read_dataset(tmp_path).targets.tolist() == [n // 20 for n in range(60)]


def test_many_columns_that_are_called_features_are_no_signal(table):
    header = " ".join(f"feature_{n}" for n in range(40))
    assert (
        read_dataset(table(f"{header} label", lambda n, *_: (*VALUES[n], n % 2))).kind == "features"
    )


def test_a_frame_and_its_file_give_the_same_features(table):
    pd = pytest.importorskip("pandas")
    path = table("x y member label", lambda n, a, b, _: (a, b, n % 4 == 0, n % 3))
    dataset, frame = read_dataset(path), pd.read_csv(path)
    assert read_dataset(frame).fingerprint == dataset.fingerprint
    assert dataset.inputs.tolist() == frame_rows(frame[["x", "y", "member"]]).tolist()
    rows = listed_features(path, DataOptions(), dataset.reading, ["member"], ())
    assert [row["member"] for _, row in rows][:2] == [1, 0]


@pytest.mark.parametrize(
    ("header", "row", "shape"),
    [
        (
            "take_no frame a b label",
            lambda n, a, b, _: (n // 10, n % 10, a, b, n // 10 % 3),
            (2, 10),
        ),
        ("time a b c activity", lambda n, *v: (n / 50, *v, BIRDS[n // 100]), (3, 32)),
    ],
)
def test_rows_that_may_be_moments_are_a_question(table, header, row, shape):
    with pytest.raises(Question, match="an example in each row") as caught:
        read_dataset(path := table(header, row, count=300))
    series, rows = (read_dataset(path, DataOptions(**one)) for one in caught.value.choices)
    assert (series.inputs[0].shape, rows.kind, len(rows)) == (shape, "features", 300)


def test_one_recording_is_cut_alike_from_its_manifest_and_predicted_without_labels(table, tmp_path):
    path = table("time a b c activity", lambda n, *v: (n / 50, *v, BIRDS[n // 100]), count=300)
    flags = ["--id-column", "activity", "--window", "32", "--manifest", str(tmp_path / "all.csv")]
    assert CliRunner().invoke(main, ["inspect", str(path), *flags]).exit_code == 0
    dataset = read_dataset(path, DataOptions(id_column="activity", window=32))
    assert read_dataset(tmp_path / "all.csv").inputs[:].tolist() == dataset.inputs[:].tolist()
    new = table("time a b c", lambda n, *v: (n / 50, *v), "new.csv")
    (item,) = gather(str(new), DataOptions(), dataset.reading, "signal")
    assert item.raw.shape == (3, 60)


def test_a_column_of_splits_that_names_none_is_a_question(table):
    path = table("a b c split label", lambda n, *v: (*v, n // 20, n % 2))
    with pytest.raises(Question, match="which rows are train"):
        read_dataset(path)
