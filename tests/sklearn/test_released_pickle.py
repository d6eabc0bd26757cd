"""Estimators that earlier releases pickled. Mend the release, never the pickles."""

import json
import pickle
import pickletools
from pathlib import Path

import numpy as np
import pytest

import torchcaps

FOLDER = Path(__file__).with_name("released")


@pytest.mark.parametrize("name", ["signals", "images", "texts"])
def test_a_stored_estimator_answers_and_saves(name, tmp_path):
    estimator = pickle.loads((FOLDER / f"{name}.pickle").read_bytes())
    answers = json.loads((FOLDER / f"{name}.json").read_text())
    X = np.array(answers["X"], "u1") if name == "images" else answers["X"]
    for one in (estimator, pickle.loads(pickle.dumps(estimator))):
        assert one.predict(X).tolist() == answers["predict"]
        np.testing.assert_allclose(one.predict_proba(X), answers["predict_proba"], atol=1e-4)
    assert estimator.transform(X).shape == (3, len(estimator.get_feature_names_out()))
    estimator.save(tmp_path / "run")
    assert torchcaps.load(tmp_path / "run").labels == estimator.classes_.tolist()


def test_a_pickle_names_no_class_of_ours_but_the_estimator():
    again = pickle.dumps(pickle.loads((FOLDER / "images.pickle").read_bytes()))
    texts = {value for _, value, _ in pickletools.genops(again) if isinstance(value, str)}
    assert {text for text in texts if text.startswith("torchcaps")} == {"torchcaps.sklearn"}
