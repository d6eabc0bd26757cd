import io
import runpy
from pathlib import Path

import pytest
from PIL import Image

import torchcaps

SCRIPT = Path(__file__).parents[1] / "examples" / "serve.py"


def client_of(run):
    pytest.importorskip("flask")
    return runpy.run_path(str(SCRIPT))["create_app"](str(run)).test_client()


def test_texts(text_run):
    client, classifier, texts = client_of(text_run), torchcaps.load(text_run), ["salty", "so rude"]
    answers = client.post("/predict", json={"inputs": texts}).json
    assert [one["prediction"] for one in answers] == classifier.predict(texts)
    shares = dict(zip(classifier.labels, classifier.probabilities(texts)[1].tolist(), strict=True))
    assert answers[1]["probabilities"] == shares
    assert client.get("/labels").json == classifier.labels
    for body in ({"inputs": [3]}, {"inputs": "salty"}, {"inputs": ["a"] * 257}, ["salty"]):
        refusal = client.post("/predict", json=body)
        assert refusal.status_code == 400 and refusal.json["error"]


def test_images_are_uploaded_and_never_named(finished_run, bars, tmp_path):
    client, file = client_of(finished_run), tmp_path / "one.png"
    Image.fromarray(bars((1, 1, 1))[0][0]).save(file)
    answers = client.post("/predict", data={"file": (io.BytesIO(file.read_bytes()), "a.png")}).json
    assert [one["prediction"] for one in answers] == torchcaps.load(finished_run).predict(file)
    assert client.post("/predict", json={"inputs": [str(file)]}).status_code == 400
    assert client.post("/predict", data={"file": (io.BytesIO(b"no"), "a.png")}).status_code == 400
