"""All that a program needs beside the graph. docs/reference/onnx.md describes each key."""

import json

from torchcaps.inference import Predictor
from torchcaps.version import __version__

# Keys may be added. A change to the meaning of one needs a new version.
FORMAT_VERSION = 1


def describe(classifier: Predictor) -> dict[str, str]:
    """The file's metadata, each value as JSON. It says nothing of where the run or its data lie."""
    thresholds = classifier.thresholds
    inputs = classifier.preprocessing.export_metadata()
    inputs["preprocessing"] = {"kind": classifier.run.config.kind, **inputs["preprocessing"]}
    content = {
        "format_version": FORMAT_VERSION,
        "torchcaps_version": __version__,
        "model": classifier.run.config.model,
        "task": classifier.run.task.name,
        "labels": classifier.labels,
        "thresholds": thresholds and [thresholds[label] for label in classifier.labels],
        **inputs,
        **classifier.export_metadata(),
    }
    # A label from a folder name that is not UTF-8 holds surrogates, which JSON takes only escaped.
    return {
        key: json.dumps(value, ensure_ascii=False).encode(errors="backslashreplace").decode()
        for key, value in content.items()
    }
