"""Serve a run over HTTP. Needs Flask: pip install flask

    python examples/serve.py runs/reviews
    curl localhost:8000/predict --json '{"inputs": ["too salty"]}'

    python examples/serve.py runs/photos
    curl localhost:8000/predict -F file=@new.jpg -F file=@seven.png

Flask's own server is for trying things out. For real traffic, give a WSGI server the app:

    gunicorn --chdir examples 'serve:create_app("/path/to/run")'
"""

import argparse
import threading
from typing import Any

from flask import Flask, abort, request
from werkzeug.exceptions import HTTPException

import torchcaps

MAX_BYTES, MAX_INPUTS = 32 * 2**20, 256


def create_app(run: str) -> Flask:
    classifier, turn = torchcaps.load(run), threading.Lock()
    app = Flask(__name__)
    app.config["MAX_CONTENT_LENGTH"] = MAX_BYTES

    def given_inputs() -> list[Any]:
        # To a model of images a string is a path, so a client may only upload the files themselves.
        if classifier.run.config.kind == "image":
            return [file.read() for file in request.files.getlist("file")]
        body = request.get_json()
        inputs = body.get("inputs") if isinstance(body, dict) else None
        return inputs if isinstance(inputs, list) else []

    @app.post("/predict")
    def predict() -> list[dict[str, Any]]:
        inputs = given_inputs()
        if not 0 < len(inputs) <= MAX_INPUTS:
            abort(400, f'Send 1 to {MAX_INPUTS} images as "file", or JSON with a list "inputs".')
        with turn:  # One request at a time has all of torch's threads.
            answers, probabilities = classifier.predict(inputs), classifier.probabilities(inputs)
        return [
            {"prediction": answer, "probabilities": dict(zip(classifier.labels, row, strict=True))}
            for answer, row in zip(answers, probabilities.tolist(), strict=True)
        ]

    @app.get("/labels")
    def labels() -> list[str]:
        return classifier.labels

    @app.errorhandler(torchcaps.TorchcapsError)
    def unusable_input(error: torchcaps.TorchcapsError) -> tuple[dict[str, str], int]:
        return {"error": str(error)}, 400

    @app.errorhandler(HTTPException)
    def bad_request(error: HTTPException) -> tuple[dict[str, Any], int]:
        return {"error": error.description}, error.code or 500

    return app


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Serve a run over HTTP, on this machine only.")
    parser.add_argument("run")
    parser.add_argument("--port", type=int, default=8000)
    arguments = parser.parse_args()
    create_app(arguments.run).run("127.0.0.1", arguments.port)
