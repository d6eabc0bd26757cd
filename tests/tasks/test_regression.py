"""Numbers as targets, for every kind, from reading to export."""

import json

import numpy as np
import pytest
from click.testing import CliRunner

import torchcaps
from torchcaps import TorchcapsError, TorchcapsWarning, explain
from torchcaps.cli import main
from torchcaps.data import DataOptions, read_dataset
from torchcaps.tasks import Regression

SMALL = {"width": 0.125, "blocks": [1, 1, 1], "primary_types": 2}
RNG = np.random.default_rng(0)
PRICES = RNG.uniform(1000, 9000, 120).round(2)
WAVES = np.sin(np.arange(32) * 0.7) * PRICES[:, None] + RNG.normal(0, 50, (120, 32))


def command(*words):
    result = CliRunner().invoke(main, [str(word) for word in words], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def table(path, values, separator=","):
    rows = [f"a house with garden number {n}{separator}{one}" for n, one in enumerate(values)]
    path.write_text("\n".join([f"text{separator}price", *rows]), "utf-8")
    return path


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("prices")
    np.savez(folder / "waves.npz", X=WAVES, y=PRICES)
    options = {"out": folder / "run", "epochs": 25, "set": SMALL}
    return torchcaps.train(folder / "waves.npz", **options).run.path


def test_figures_are_scikit_learns():
    from sklearn import metrics

    guesses = PRICES + RNG.normal(0, 900, 120)
    assert Regression(["price"]).judge(guesses, PRICES) == pytest.approx(
        {
            "mae": metrics.mean_absolute_error(PRICES, guesses),
            "rmse": metrics.root_mean_squared_error(PRICES, guesses),
            "r2": metrics.r2_score(PRICES, guesses),
        }
    )


@pytest.mark.parametrize(
    ("spell", "separator"),
    [
        ("{:.2f}".format, ","),
        ('"${:,.2f}"'.format, ","),
        (lambda value: f"{value:.2f}".replace(".", ","), ";"),
        (lambda value: f"{value:,.2f} €".translate(str.maketrans(",.", ".,")), ";"),
    ],
)
def test_many_numbers_are_read_as_numbers(tmp_path, spell, separator):
    data = read_dataset(table(tmp_path / "a.csv", map(spell, PRICES), separator))
    assert (data.task, data.labels, data.targets.tolist()) == ("regress", ("price",), [*PRICES])


def test_doubtful_numbers_are_never_classes_in_silence(tmp_path):
    assert read_dataset(table(tmp_path / "a.csv", 20 + np.arange(120) % 40)).task == "regress"
    codes = table(tmp_path / "a.csv", 200 + np.arange(120) % 40 * 10)
    codes.write_text(codes.read_text().replace("price", "label"))
    with pytest.warns(TorchcapsWarning, match="40 different numbers.*task='regress'"):
        assert read_dataset(codes).task == "classify"
    assert read_dataset(codes, DataOptions(task="regress")).targets[:2].tolist() == [200, 210]
    with pytest.raises(TorchcapsError, match="decimals or thousands"):
        read_dataset(table(tmp_path / "b.csv", [f"{n},250" for n in range(1, 50)], ";"))
    with pytest.raises(TorchcapsError, match="row 122 has 'ask'"):
        read_dataset(table(tmp_path / "c.csv", [*PRICES, "ask"]))
    with pytest.warns(TorchcapsWarning, match="2 rows without a label"):
        assert len(read_dataset(table(tmp_path / "d.csv", [*PRICES, "n/a", ""]))) == 120


def test_the_commands_answer_in_the_targets_units(run, tmp_path):
    report = json.loads(command("evaluate", run, "--json"))
    assert report.keys() == {"split", "examples", "mae", "rmse", "r2", "r2_interval"}
    assert report["r2"] > 0.9
    assert "R²" in command("evaluate", run)
    np.save(tmp_path / "new.npy", WAVES[:3])
    lines = command("predict", run, tmp_path / "new.npy", "--json").splitlines()
    values = [json.loads(line)["value"] for line in lines]
    assert values == pytest.approx(PRICES[:3], abs=1200)
    assert values == pytest.approx(torchcaps.load(run).predict(WAVES[:3]))
    command("predict", run, tmp_path / "new.npy", "--out", tmp_path / "out.csv")
    assert f"{values[0]:.7g}" in (tmp_path / "out.csv").read_text("utf-8-sig")
    command("explain", run, "--importance-seconds", 0.1)
    assert "Where it is furthest off" in (run / "explain.html").read_text("utf-8")
    words = ["train", str(run.parent / "waves.npz"), "--out", str(run), "--resume"]
    resumed = CliRunner().invoke(main, words)
    assert resumed.exit_code == 0 and "nothing to do" in resumed.stderr


def test_what_needs_classes_says_so(run):
    regressor = torchcaps.load(run)
    for ask in (
        lambda: regressor.probabilities(WAVES[:1]),
        lambda: regressor.top_k(WAVES[:1], 2),
        lambda: regressor.predict(WAVES[:1], threshold=0.5),
        lambda: explain.confusion(explain.held_out(regressor)),
    ):
        with pytest.raises(TorchcapsError, match="runs that classify"):
            ask()
    assert explain.importance(explain.examples(regressor, WAVES[:1]))[0].values.shape == (32,)


def test_export_gives_the_values(run, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    regressor = torchcaps.load(run)
    session = onnxruntime.InferenceSession(torchcaps.export_onnx(run, tmp_path / "a.onnx"))
    inputs = np.stack([regressor.preprocessing.encode(one) for one in WAVES[:2]])
    (values,) = session.run(["values"], {"inputs": inputs})
    assert values[:, 0] == pytest.approx(regressor.predict(WAVES[:2]), rel=1e-4)


def test_texts_and_their_baselines(tmp_path):
    worth = {"pool": 30.0, "garden": 12.5, "damp": -20.0, "garage": 7.25, "noisy": -9.0}
    chosen = [RNG.choice(list(worth), 3) for _ in range(150)]
    texts = [f"house {n} with {' and '.join(words)}" for n, words in enumerate(chosen)]
    data = texts, [sum(map(worth.get, words)) for words in chosen]
    regressor = torchcaps.train(data, out=tmp_path, epochs=3)
    assert regressor.evaluate(data, split="test")["r2"] > 0.7
    page = explain.write_page(regressor, texts=["a <b>pool</b>"], data=data, importance_seconds=0.1)
    assert "<b>pool" not in page.path.read_text("utf-8")
    with pytest.warns(TorchcapsWarning):
        result = torchcaps.compare(data, seeds=1, epochs=1, out=tmp_path / "compare.html")
    assert (result["metric"], result["models"]["tfidf"]["model"]) == ("r2", "ridge regression")
    assert result["models"]["tfidf"]["r2"] > 0.7


@pytest.mark.parametrize("shape", [(16, 16), (16, 16, 16)])
def test_pictures_and_volumes_are_not_varied(tmp_path, shape):
    data = RNG.random((24, *shape)), RNG.random(24)
    regressor = torchcaps.train(data, out=tmp_path, epochs=1, set=SMALL)
    assert regressor.run.config.training["recipe"]["augment"] == "none"
    assert [type(one) for one in regressor.predict(data[0][:2])] == [float] * 2
    page = explain.write_page(regressor, data=data, importance_seconds=0.01).path
    assert "--map" in page.read_text("utf-8")


def test_a_total_is_no_example(tmp_path):
    with pytest.warns(TorchcapsWarning, match="row 122"):
        data = read_dataset(table(tmp_path / "a.csv", [*PRICES, PRICES.sum().round(2)]))
    assert data.targets.tolist() == PRICES.tolist()


def test_a_column_that_never_changes_is_no_rival(tmp_path):
    rows = [f"a house with garden number {n},{price},checked" for n, price in enumerate(PRICES)]
    (tmp_path / "a.csv").write_text("\n".join(["text,price,remarks", *rows]))
    assert read_dataset(tmp_path / "a.csv").targets.tolist() == PRICES.tolist()
