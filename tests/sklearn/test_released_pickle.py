import json
import pickle
from pathlib import Path

import numpy as np

import torchcaps

FOLDER = Path(__file__).with_name("released")


def test_an_estimator_that_the_first_release_pickled_answers_and_saves(tmp_path):
    estimator = pickle.loads((FOLDER / "estimator.pickle").read_bytes())
    answers = json.loads((FOLDER / "answers.json").read_text())
    X = answers["X"]
    assert estimator.predict(X).tolist() == answers["predict"]
    np.testing.assert_allclose(estimator.predict_proba(X), answers["predict_proba"], atol=1e-4)
    assert estimator.transform(X).shape == (3, len(estimator.get_feature_names_out()))
    estimator.save(tmp_path / "run")
    assert torchcaps.load(tmp_path / "run").labels == ["cat", "dog", "eel"]
