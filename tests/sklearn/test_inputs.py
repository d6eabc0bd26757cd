"""Every form of X and y."""

import numpy as np
import pytest
import torch
from scipy import sparse

import torchcaps
from torchcaps.data.example_shape import ExampleShape
from torchcaps.sklearn import CapsuleClassifier

pytestmark = pytest.mark.filterwarnings("error::torchcaps.TorchcapsWarning")


@pytest.mark.parametrize(
    ("given", "input_shape", "kind", "arranged"),
    [
        ((4,), (4,), "signal", (1, 4)),
        ((64,), (8, 8), "image", (1, 8, 8)),
        ((8, 12), None, "image", (1, 8, 12)),
        ((8, 12, 3), None, "image", (3, 8, 12)),
        ((3, 8, 12), None, "image", (3, 8, 12)),
        ((288,), [8, 12, 3], "image", (3, 8, 12)),
        ((3, 500), None, "signal", (3, 500)),
        ((500, 3), None, "signal", (3, 500)),
        ((1500,), (3, 500), "signal", (3, 500)),
        ((8, 12), (8, 1, 12), "signal", (8, 12)),
        ((16, 100), (1, 16, 100), "image", (1, 16, 100)),
    ],
)
def test_what_a_shape_means(given, input_shape, kind, arranged):
    X = np.arange(2 * np.prod(given)).reshape(2, *given)
    layout = ExampleShape.of(X, input_shape)
    found = layout.arrange(X)
    assert (layout.kind, found.shape[1:]) == (kind, arranged)
    step = arranged[0] if (input_shape or given)[-1] == 3 else 1
    assert found[0, 0].ravel()[:3].tolist() == [0, step, 2 * step]


@pytest.fixture
def images(tiny):
    return {"model": "capsnet", "model_args": tiny["set"], "lr": 0.01, "epochs": 3}


def test_images_in_any_units_give_the_same_model(small, images, bars):
    X, y = bars((25, 25, 25))
    X[0, 0, :2] = 0, 255
    expected = small(**images).fit(X, y)
    assert expected.score(*bars((10, 10, 10), seed=1)) > 0.9
    for rows in ((X * 1e-6).reshape(-1, 400), X.reshape(-1, 400) - 3000.0):
        other = small(**images, input_shape=(20, 20)).fit(rows, y)
        np.testing.assert_allclose(other.transform(rows), expected.transform(X), atol=0.02)


def test_a_dim_image_keeps_the_scale_of_training(small, images, bars, tmp_path):
    X, y = bars((10, 10, 10))
    small(**images).fit(X / 8, y).save(tmp_path / "run")
    encoded = torchcaps.load(tmp_path / "run").preprocessing.encode(np.full((20, 20), 0.5))
    np.testing.assert_allclose(encoded, 0.5 / (X.max() / 8), atol=0.003)


def test_channels_first_or_last(small, images, bars):
    grey, y = bars((10, 10, 10))
    X = np.stack([grey, grey[:, ::-1], grey // 2], axis=1)
    first, last = torch.from_numpy(X), np.moveaxis(X, 1, 3)
    np.testing.assert_array_equal(
        small(**images).fit_transform(first, y), small(**images).fit_transform(last, y)
    )


def test_features_in_unlike_units(small, blobs):
    X, y = blobs
    X = X * [1e-5, 1, 1e-3, 1e6] + [-3, 1e9, 0, 0]
    assert small().fit(X[:60], y[:60]).score(X[60:], y[60:]) > 0.9


def test_a_long_signal_stays_a_row_and_is_learned(small):
    rng, y = np.random.default_rng(0), np.arange(120) % 2
    X = rng.normal(0, 0.3, (120, 2, 2000))
    X[:, 1] += np.sin(np.arange(2000) * np.where(y, 2.0, 2.6)[:, None] + rng.random((120, 1)) * 7)
    estimator = small(input_shape=(2, 2000)).fit(X[:90].reshape(90, -1), y[:90])
    assert estimator.model_.input_shape == (2, 1, 2000)
    assert estimator.score(X[90:].reshape(30, -1), y[90:]) > 0.9


def test_a_model_of_squares_learns_features(small, images, blobs):
    assert small(**images).fit(*blobs).score(*blobs) > 0.9


def test_texts_in_any_container(tiny_text, reviews):
    pd = pytest.importorskip("pandas")
    options = {key: value for key, value in tiny_text.items() if key != "set"}
    texts, y = map(list, zip(*reviews(120), strict=True))
    estimator = CapsuleClassifier(**options, model_args=tiny_text["set"]).fit(texts[:90], y[:90])
    assert estimator.score(texts[90:], y[90:]) > 0.9
    halves = pd.DataFrame([text.split(" ", 1) for text in texts])
    for X in (np.array(texts), np.array(texts)[:, None], pd.Series(texts), halves):
        np.testing.assert_array_equal(estimator.predict_proba(X), estimator.predict_proba(texts))
    with pytest.raises(ValueError, match="row 1 has nan"):
        estimator.predict(pd.Series(["salty", np.nan]))
    with pytest.raises(ValueError, match="X holds numbers"):
        estimator.predict([[1.0]])
    with pytest.raises(ValueError, match="no capsules"):
        estimator.transform(texts)


@pytest.mark.parametrize(
    "classes",
    [[9, 10, 100], ["A", "a", "b"], ["01", "1", "1.0"], [-1.0, 0.0, 3.0], [False, True, True]],
)
def test_labels_come_back_as_they_were(small, blobs, classes):
    X, y = blobs[0], np.array(classes)[blobs[1]]
    estimator = small().fit(X, y)
    found = estimator.predict(X)
    assert estimator.classes_.tolist() == list(dict.fromkeys(classes))
    assert found.dtype == y.dtype and (found == y).mean() > 0.9
    assert (estimator.classes_[estimator.predict_proba(X).argmax(1)] == found).all()
    decision = estimator.decision_function(X)
    places = decision.argmax(1) if y.dtype != bool else (decision > 0).astype(int)
    assert (estimator.classes_[places] == found).all()


def test_several_labels(small, blobs, tmp_path):
    pd = pytest.importorskip("pandas")
    X, y = blobs[0], np.array([[1, 1], [1, 0], [0, 0]], dtype=np.int8)[blobs[1]]
    estimator = small().fit(X, pd.DataFrame(y, columns=["wet", "cold"]))
    found = estimator.predict(X)
    assert found.dtype == np.int8 and estimator.score(X, y) > 0.9
    assert (found == (estimator.decision_function(X) > 0)).all()
    assert estimator.predict_proba(X)[y.all(1)].sum(1).mean() > 1.3
    assert (small().fit(X, sparse.csr_array(y)).predict(X) == found).all()
    estimator.save(tmp_path)
    assert torchcaps.load(tmp_path).labels == ["wet", "cold"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"input_shape": (3, 2)}, "does not fit the examples"),
        ({"input_shape": "ab"}, "input_shape must be"),
        ({"batch_size": 0}, "^batch_size= must be a whole number"),
        ({"minutes": 1}, "^Give epochs= or minutes="),
        ({"random_state": -1}, "^random_state=? must be"),
        ({"random_state": "seed"}, "^random_state=? must be"),
        ({"model_args": [1]}, "^model_args must be a dict"),
        ({"model_args": {"decoder": True}}, "Leave it out of model_args"),
        ({"model": "capsule-b"}, "reads text input"),
        ({"augment": "rotate"}, "^augment= cannot apply 'rotate' to signals"),
        ({"image_size": 8}, "^image_size= is for images, .* features"),
        ({"backbone": "any"}, "holds features"),
    ],
)
def test_mistakes_name_the_parameter(small, blobs, options, message):
    with pytest.raises(ValueError, match=message):
        small(**options).fit(*blobs)


@pytest.mark.parametrize(
    ("X", "y", "message"),
    [
        ("one text", [0], "one string"),
        ([["a", 1], ["b", 2]], [0, 1], "mixes texts with other values: row 0 has 1"),
        (np.zeros((2, 1, 2, 2, 2, 2)), [0, 1], "one to four axes"),
        (np.full((2, 4, 4), 1e300), [0, 1], "too large"),
        ([[1e300], [-1e300]], [0, 1], "too large"),
        (np.eye(2), [[0, 2], [1, 1]], "a column of 0 and 1"),
        (np.eye(2), ["a", None], "none missing"),
        (np.eye(2), [0, 1, 1], "inconsistent numbers"),
    ],
)
def test_bad_data(small, X, y, message):
    with pytest.raises(ValueError, match=message):
        small(val_fraction=0).fit(X, y)


def test_axes_are_never_scrambled():
    with pytest.raises(ValueError, match="axes in their order"):
        ExampleShape.of(np.zeros((2, 50, 3)), (3, 50))
    with pytest.raises(ValueError, match=r"shape \(8, 9\), but .* fitted to \(8, 8\)"):
        ExampleShape.of(np.zeros((2, 8, 8)), None).arrange(np.zeros((2, 8, 9)))
