"""Tables of features: which columns count, what a blank means, and that columns go by name."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from sklearn.datasets import load_breast_cancer, make_classification
from sklearn.linear_model import RidgeCV

import torchcaps
from torchcaps.cli import main
from torchcaps.data import DataOptions, read_dataset
from torchcaps.data.questions import Question
from torchcaps.sklearn import CapsuleClassifier

pytestmark = pytest.mark.usefixtures("reference_backend")
ROWS = 200


def houses():
    rng = np.random.default_rng(0)
    area, rooms = rng.normal(100, 20, ROWS).round(), rng.integers(1, 8, ROWS)
    town = rng.choice(["Oslo", "Lima", "None"], ROWS)
    price = 30 * rooms + 0.3 * area + 80 * (town == "None") + rng.normal(0, 3, ROWS)
    income = rng.normal(50_000, 9000, ROWS).round()
    columns = {"area": area, "rooms": rooms, "income": income, "town": town}
    return pd.DataFrame({**columns, "target": price.round(2)})


def saved(frame, path, **options):
    frame.to_csv(path, index=False, **options)
    return path


def command(*words):
    result = CliRunner().invoke(main, [str(word) for word in words], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("houses")
    return torchcaps.train(saved(houses(), folder / "a.csv"), out=folder / "run", epochs=2)


def test_every_column_counts_whatever_its_name(tmp_path):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "PassengerId": range(ROWS),
            "Name": [f"Smith{n}, Mr. John Henry" for n in range(ROWS)],
            "body_mass_index": rng.normal(24, 4, ROWS).round(1),
            "age_group": rng.integers(1, 5, ROWS),
            "y": rng.normal(size=ROWS).round(2),
            "children": rng.choice(["0", "1", "2", "0", "1", "2", "0", "3+"], ROWS),
            "smoker": rng.choice(["yes", "no"], ROWS),
            "group": rng.choice(["drug", "placebo"], ROWS),
            "seen": pd.date_range("2020-01-01", periods=ROWS),
            "label": rng.choice(["risk", "fine"], ROWS),
        }
    )
    for data in (saved(frame, tmp_path / "a.csv"), frame):
        dataset = read_dataset(data)
        assert (dataset.kind, dataset.labels) == ("features", ("fine", "risk"))
        assert list(dataset.inputs.dtype.names) == list(frame.columns[2:-2])
        assert dataset.inputs["children"].tolist() == frame["children"].tolist()
        assert list(dataset.unused) == ["PassengerId", "Name", "seen"]


@pytest.mark.parametrize(
    ("names", "label"),
    [
        ("x y z activity", "activity"),
        ("activity x y z", "activity"),
        ("x z activity", "activity"),
        ("activity x z price", None),
        ("x activity z price", None),
        ("x z fuel_type price", None),
        ("colour shape size class", "class"),
    ],
)
def test_a_label_without_its_name_stands_at_an_end(tmp_path, names, label):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            name: rng.normal(size=60).round(3)
            if name in "x y z price"
            else rng.choice(["walk", "run"], 60)
            for name in names.split()
        }
    )
    if label:
        roles = read_dataset(saved(frame, tmp_path / "a.csv")).reading.roles
        assert (roles.labels, len(roles.inputs)) == ((label,), len(frame.columns) - 1)
        return
    with pytest.raises(Question) as caught:
        read_dataset(saved(frame, tmp_path / "a.csv"))
    assert {"label_column": "price"} in caught.value.choices


def test_titles_beside_features_are_a_question_and_reviews_are_none(tmp_path):
    frame = houses().assign(title=[f"The {n}th house" for n in range(ROWS)])
    with pytest.raises(Question, match="texts in column 'title'") as caught:
        read_dataset(path := saved(frame, tmp_path / "a.csv"))
    kinds = [read_dataset(path, DataOptions(**one)).kind for one in caught.value.choices]
    assert kinds == ["features", "text"]
    assert read_dataset(frame.rename(columns={"title": "review"})).kind == "text"


def test_arrays_are_features_unless_neighbours_are_alike():
    walks = np.random.default_rng(0).normal(size=(100, 30)).cumsum(1), [0, 1] * 50
    for data in (load_breast_cancer(return_X_y=True), make_classification(random_state=0)):
        assert read_dataset(data).kind == "features"
        assert read_dataset(data, DataOptions(kind="signal")).kind == "signal"
    assert read_dataset(walks).kind == "signal"
    assert read_dataset(walks, DataOptions(kind="features")).kind == "features"


def test_words_are_categories(run):
    assert run.preprocessing.categories.keys() == {"town"}
    assert run.evaluate()["r2"] > 0.98
    spelled = houses()[:4].assign(area=90, rooms=2, income=5e4)
    same, other = np.split(
        np.array(run.predict(spelled.assign(town=["None", " NONE.", "Ｎone", "Oslo"]))), [3]
    )
    assert same == pytest.approx([other[0] + 80] * 3, abs=8)
    assert np.ptp(same) < 1e-3


def test_a_blank_takes_its_own_columns_median(run, tmp_path):
    frame = houses()
    median = frame["rooms"][run.run.split(ROWS)["train"]].median()
    blank = saved(frame.assign(rooms=np.nan), tmp_path / "a.csv")
    answers = [one.value for one in run.predict_files(blank)]
    assert answers == pytest.approx(run.predict(frame.assign(rooms=median)))
    frame.loc[::10, "rooms"] = frame.loc[0, "income"] = np.nan
    other = torchcaps.train(saved(frame, tmp_path / "b.csv"), out=tmp_path / "run", epochs=1)
    assert other.evaluate(houses())["r2"] > 0.98


def test_columns_go_by_name_in_files_frames_and_init(run, tmp_path):
    frame = houses()
    expected, turned = run.predict(frame), frame[frame.columns[::-1]]
    assert run.predict(turned.drop(columns="target")) == expected
    assert run.predict(turned.iloc[0].to_dict()) == pytest.approx(expected[:1])
    path = saved(turned.rename(columns=str.title), tmp_path / "a.csv", sep=";", decimal=",")
    assert [one.value for one in run.predict_files(path)] == pytest.approx(expected)
    further = torchcaps.train(path, init=run.run.path, out=tmp_path / "run", epochs=1)
    assert further.evaluate(frame, split="all")["r2"] > 0.95
    with pytest.raises(torchcaps.TorchcapsError, match="lacks the run's column rooms"):
        run.predict(frame.drop(columns="rooms"))


def test_columns_that_are_named_by_numbers_go_by_name_too(tmp_path):
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 3)))
    run = torchcaps.train((X, X[0] * 3), out=tmp_path, epochs=1)
    assert run.predict(X[[2, 0, 1]]) == run.predict(X) == run.predict(X.to_numpy())


def test_a_word_among_numbers_is_named(run, tmp_path):
    frame = houses().astype({"area": object})
    frame.loc[7, "area"] = "large"
    with pytest.raises(torchcaps.TorchcapsError, match=r"'area' of a.csv row 9 has 'large'"):
        read_dataset(path := saved(frame, tmp_path / "a.csv"))
    errors = [one.error for one in run.predict_files(path)]
    assert "'large' in the column 'area'" in errors[7]
    assert errors.count(None) == ROWS - 1


def test_a_column_of_subjects_groups_the_split(tmp_path):
    subject = np.arange(300) // 10
    values = np.random.default_rng(0).normal(size=(300, 12)).round(3)
    frame = pd.DataFrame(values).add_prefix("f").assign(subject=subject, label=subject % 2)
    run = torchcaps.train(saved(frame, tmp_path / "a.csv"), out=tmp_path / "run", epochs=1).run
    assert sum(len({*subject[rows]}) for rows in run.split(300).values()) == 30


def test_its_manifest_gives_the_same(tmp_path):
    frame = houses()
    frame.loc[3, ["area", "town"]] = np.nan, ""
    command("inspect", path := saved(frame, tmp_path / "a.csv"), "--manifest", tmp_path / "m.csv")
    listed, original = read_dataset(tmp_path / "m.csv"), read_dataset(path)
    assert listed.digests.tolist() == original.digests.tolist()
    assert listed.targets.tolist() == original.targets.tolist()


def test_train_says_where_trees_win(tmp_path):
    x = np.random.default_rng(0).uniform(size=(400, 3)).round(3)
    frame = pd.DataFrame(x, columns=[*"abc"]).assign(label=(x[:, 0] * 8).astype(int) % 2)
    path, run = saved(frame, tmp_path / "a.csv"), tmp_path / "run"
    said = command("train", path, "--out", run, "--epochs", 1).output
    assert "baseline, gradient-boosted trees" in said
    assert "is ahead" in said
    assert len(json.loads(command("inspect", path, "--json").stdout)["samples"]) > 1


def test_the_estimator_takes_words_and_blanks():
    frame = houses()
    X, y = frame.drop(columns="target"), frame["town"] == "None"
    X.loc[::7, "area"] = np.nan
    fitted = pickle.loads(pickle.dumps(CapsuleClassifier(epochs=1).fit(X, y)))
    assert fitted.score(X, y) == 1
    with pytest.raises(torchcaps.TorchcapsError, match="'note' hardly repeat"):
        CapsuleClassifier().fit(X.assign(note=[f"house {n}" for n in range(ROWS)]), y)


def test_a_small_noisy_table_is_no_worse_than_its_linear_start(tmp_path):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1300, 8))
    y = X[:, :4].sum(1) + rng.normal(0, 2, len(X))
    run = torchcaps.train((X[:300], y[:300]), out=tmp_path, test_fraction=0, epochs=30)
    ridge = RidgeCV().fit(X[:300], y[:300]).score(X[300:], y[300:])
    assert run.evaluate((X[300:], y[300:]))["r2"] > ridge - 0.02
