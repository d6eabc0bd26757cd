"""Living among scikit-learn's tools, and in the caller's process."""

import copy
import json
import logging
import pickle
import random
import tempfile

import numpy as np
import pytest
import torch
from joblib import parallel_config
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, cross_val_score, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks

import torchcaps
from torchcaps.runs import Run
from torchcaps.sklearn._estimator import _seed


def test_it_leaves_no_trace(small, blobs, tmp_path, monkeypatch, capfd, recwarn):
    def states():
        numpy = np.random.get_state()
        return random.getstate(), numpy[1].tolist(), numpy[2], torch.get_rng_state().tolist()

    small(epochs=1).fit(*blobs)  # torch makes a cache folder of its own with its first optimiser.
    recwarn.clear()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    X, y = (np.concatenate([one, one]) for one in blobs)  # With duplicates.
    before = states()
    estimator = small().fit(X, y)
    assert _seed(None) != _seed(None)
    pickle.loads(pickle.dumps(estimator)).predict(X)
    assert states() == before
    assert not list(tmp_path.iterdir()) and not recwarn.list
    assert capfd.readouterr() == ("", "")


def test_verbose(small, blobs, capsys, monkeypatch):
    logger = logging.getLogger("torchcaps")
    monkeypatch.setattr(logger, "propagate", False)  # As if nobody had set up logging.
    before = logger.level, list(logger.handlers)
    small(epochs=2, verbose=True).fit(*blobs)
    said = capsys.readouterr().err
    assert "epoch 2: loss" in said and "--" not in said
    assert (logger.level, logger.handlers) == before


@pytest.mark.filterwarnings("ignore::torchcaps.TorchcapsWarning")
def test_the_seed_decides(small, blobs, fitted):
    X, y = blobs
    assert (clone(fitted).fit_transform(X, y) == fitted.transform(X)).all()
    states = (0, 1, None, np.random.RandomState(0))
    histories = [small(epochs=1, random_state=state).fit(X, y).history_ for state in states]
    assert len({history[0]["train_loss"] for history in histories}) == len(states)


def test_copies_predict_alike(fitted, blobs):
    X = blobs[0]
    for twin in (copy.deepcopy(fitted), pickle.loads(pickle.dumps(fitted))):
        assert (twin.predict_proba(X) == fitted.predict_proba(X)).all()
    with pytest.raises(NotFittedError):
        clone(fitted).save("nowhere")


def test_a_failed_fit_forgets_the_last(fitted, blobs):
    estimator = copy.deepcopy(fitted).set_params(lr=-1)
    with pytest.raises(ValueError, match="lr= must be"):
        estimator.fit(*blobs)
    with pytest.raises(NotFittedError):
        estimator.predict(blobs[0])


def test_save(fitted, blobs, tmp_path):
    X, path = blobs[0], tmp_path / "run"
    pickle.loads(pickle.dumps(fitted)).save(path)
    classifier = torchcaps.load(path)
    assert (classifier.probabilities(X).numpy() == fitted.predict_proba(X)).all()
    assert [len(part) for part in classifier.run.split().values()] == [81, 9, 0]
    assert len(classifier.run.seen()) == 81
    np.save(tmp_path / "rows.npy", X[:3])
    assert [one.label for one in classifier.predict_files(tmp_path / "rows.npy")] == ["0", "1", "2"]
    with pytest.raises(ValueError, match="data in memory"):
        classifier.evaluate()
    with pytest.raises(ValueError, match=r"already holds a run\. Replace it with overwrite=True"):
        fitted.save(path)
    fitted.save(path, overwrite=True)
    (tmp_path / "config.json").write_text("mine")
    with pytest.raises(ValueError, match="would be lost"):
        fitted.save(tmp_path, overwrite=True)


def test_export(fitted, blobs, tmp_path):
    runtime = pytest.importorskip("onnxruntime")
    pytest.importorskip("onnxscript")
    fitted.save(tmp_path / "run")
    torchcaps.export_onnx(tmp_path / "run", tmp_path / "model.onnx")
    session = runtime.InferenceSession(tmp_path / "model.onnx")
    settings = json.loads(session.get_modelmeta().custom_metadata_map["preprocessing"])
    _, mean, scale = np.array([settings["numbers"][name] for name in settings["names"]]).T
    rows = (blobs[0][:7] - mean) / scale
    inputs = {session.get_inputs()[0].name: rows[:, None, None].astype(np.float32)}
    scores = session.run(["scores"], inputs)[0]
    np.testing.assert_allclose(scores, fitted.decision_function(blobs[0][:7]), atol=1e-4)


def test_groups_stay_whole(small, blobs, tmp_path):
    groups = np.array(list("aAbBcCdDeE")).repeat(9)
    small(epochs=2, val_fraction=0.3).fit(*blobs, groups=groups).save(tmp_path)
    split = Run(tmp_path).split()
    assert len(split["validation"]) == 27
    assert not set(groups[split["train"]]) & set(groups[split["validation"]])


@pytest.mark.filterwarnings("ignore::torchcaps.TorchcapsWarning")  # One rate learns nothing.
def test_pipeline_and_grid_search(small, blobs):
    grid = {
        "capsuleclassifier__lr": np.array([1e-9, 0.02]),
        "capsuleclassifier__balance": [np.True_],
    }
    search = GridSearchCV(make_pipeline(StandardScaler(), small(epochs=6)), grid, cv=2)
    search.fit(*blobs)
    assert search.best_params_["capsuleclassifier__lr"] == 0.02 and search.best_score_ > 0.9
    capsules_as_features = make_pipeline(small(epochs=6), LogisticRegression())
    assert cross_val_score(capsules_as_features, *blobs, cv=2).min() > 0.9


@pytest.mark.filterwarnings("ignore::torchcaps.TorchcapsWarning")
@pytest.mark.parametrize("backend", ["threading", "loky"])
def test_two_jobs_give_what_one_does(small, blobs, backend):
    def run(jobs):
        results = cross_validate(small(epochs=2), *blobs, cv=2, n_jobs=jobs, return_estimator=True)
        return [estimator.transform(blobs[0]) for estimator in results["estimator"]]

    with parallel_config(backend):
        parallel = run(2)
    np.testing.assert_allclose(parallel, run(1), atol=1e-3)


def test_named_columns(small, blobs):
    pd = pytest.importorskip("pandas")
    X = pd.DataFrame(blobs[0], columns=list("abcd"), index=range(100, 190))
    y = pd.Series(np.array(["cat", "dog", "eel"])[blobs[1]], dtype="category")
    estimator = small().set_output(transform="pandas").fit(X, y)
    capsules = estimator.transform(X)
    assert capsules.index.equals(X.index) and capsules.columns[5] == "capsule_dog_1"
    lengths = np.linalg.norm(capsules.to_numpy().reshape(90, 3, 4), axis=2)
    np.testing.assert_allclose(lengths, estimator.decision_function(X), atol=1e-6)
    with pytest.raises(ValueError, match="same order"):
        estimator.predict(X[list("dcba")])


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "name", ["check_transformer_get_feature_names_out_pandas", "check_get_feature_names_out_error"]
)
def test_checks_that_scikit_learn_keeps_for_its_own(small, name):
    pytest.importorskip("pandas")
    getattr(estimator_checks, name)("CapsuleClassifier", small(epochs=1))


def test_a_star_import_leaves_scikit_learn_alone():
    assert "sklearn" in dir(torchcaps) and "sklearn" not in torchcaps.__all__
