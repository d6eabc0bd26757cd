"""Lifts a config of an older format to today's. No other code knows of older formats.

A config is lifted in memory, after its checksum is verified. Its file is never rewritten. Each
step writes out the defaults that held in its format, so today's defaults are free to change.
"""

from collections.abc import Callable
from typing import Any

FORMAT_VERSION = 3
Json = dict[str, Any]

# Format 1 left out what was newer than the run.
_TRUNK = {"quick": False, "max_pool": False}
_ROUTED = {"routing": "dynamic"}
_WORDS = {"unit_vectors": False}
_MARGINS = {"positive_margin": 0.9, "negative_margin": 0.1}
_LOSS = {**_MARGINS, "negative_weight": 0.5}
_ALONE = {"probe": False, "head_weight": 0.4, "ngram_count": 0, "word_ngram_count": 0}
_ARGUMENTS_1: dict[str, Json] = {
    "capsnet": {**_ROUTED, **_LOSS, "shared": False, "dropout": 0.0, "class_lr_factor": 1.0},
    "cnn": _TRUNK,
    "deepcaps": {**_LOSS, "late_margins": [0.95, 0.05, 0.8]},
    "efficient-capsnet": _LOSS,
    "matrix-capsnet": {"spread_margins": [0.2, 0.99]},
    "ucaps": {**_LOSS, "positive_margin": 0.7, "negative_margin": 0.3},
    "mff-capsnet": {
        **_ROUTED,
        **_TRUNK,
        **_LOSS,
        "preset": "default",
        "channels": [64, 128, 256],
        "shared": False,
        "pooled": False,
        "redrawn_share": 1.0,
        "logit_gain": 0.0,
        "short_list": False,
    },
    **dict.fromkeys(("capsule-a", "capsule-b"), _ROUTED | _WORDS | _MARGINS),
    **dict.fromkeys(("text-cnn", "lstm", "bilstm"), _WORDS | _MARGINS),
    "ngram-capsnet": _WORDS,
    "capsule-head": {**_ALONE, "multi_label": False},
    "linear-head": _ALONE,
}
_SCAN: Json = {
    "orientation": None,
    "spacing": None,
    "usual_spacing": None,
    "windows": [],
    "peaks": None,
}
_PREPROCESSING_1: dict[str, Json] = {
    "signal": {
        "any_length": False,
        "rate": None,
        "names": [],
        "audio": False,
        "frame": 0,
        "uneven_clock": False,
    },
    "volume": {**_SCAN, "field": None},
    "segment": {**_SCAN, "connected": [], "tight_windows": False},
}
_TRAINING_1 = {
    "backbone": None,
    "split_seed": None,
    "init": None,
    "stops_early": False,
    "image_size": None,
}
_RECIPE_1 = {
    "muon": 0.0,
    "muon_primary": False,
    "muon_momentum": 0.9,
    "sparse_vectors": False,
    "augment_if_suited": [],
    "max_validation": 5000,
    "prefer_last": False,
    "prefer_first": False,
    "last_fit": False,
    "frozen_epochs": 0,
}


def _scale_from_1(centre: float, spread: float) -> Json:
    plain = {"transform": "none", "knee": 1.0, "least": None, "link": "none"}
    return {"centre": centre, "spread": spread, **plain}


def _from_1(config: Json) -> Json:
    """The task and a regression's scale lay inside `reading`."""
    reading, training = config["reading"], config["training"]
    scale, task = reading.get("scale"), reading.get("task", "classify")
    form = "segment" if task == "segment" else config["kind"]
    return {
        **config,
        "arguments": _ARGUMENTS_1.get(config["model"], {}) | config["arguments"],
        "preprocessing": _PREPROCESSING_1.get(form, {}) | config["preprocessing"],
        "reading": _reading_1(reading) | {"kind": config["kind"], "task": task},
        "task": task,
        "task_settings": {} if scale is None else _scale_from_1(*scale),
        "training": _TRAINING_1 | training | {"recipe": _RECIPE_1 | training["recipe"]},
    }


def _reading_1(old: Json) -> Json:
    """Format 1 recorded neither patterns nor tables, and at first no encodings."""
    kept = ("folders", "wrapped", "sheet", "dialects", "window", "recordings", "fixed_range")
    reading = {key: old[key] for key in (*kept, "given_shape", "input_shape") if key in old}
    reading |= {"encodings": old.get("encodings")}
    if "masks" in old:
        reading["mask_coding"] = old["masks"] | {"as_stored": True}
    if "columns" in old:
        holds = {"paths": "paths", "pixels": "pixels", "series": "numbers"}
        # Only a data frame of numbers or images has no spelling of labels.
        several = old.get("multi_label")
        other = "numbers" if several is None else "text"
        reading["roles"] = {
            "names": old["columns"],
            "header": old["header"],
            "holds": next((holds[key] for key in holds if old.get(key)), other),
            "inputs": old["text_columns"],
            "labels": old["label_columns"],
            "channels_last": old.get("channels_last"),
        }
        reading["label_coding"] = {
            "several": bool(several),
            "per_column": old.get("column_per_label", False),
            "indicators": old.get("indicators", False),
            "separators": old.get("label_separators", []),
            "whole": old.get("whole_labels", []),
            "cased": old.get("cased_labels", []),
            "missing": old.get("missing_label"),
        }
    return reading


def _from_2(config: Json) -> Json:
    training = config["training"]
    arguments = {"shared_norms": False} if config["model"] == "mff-capsnet" else {}
    return {
        **config,
        "arguments": arguments | config["arguments"],
        "training": training | {"recipe": {"average": 0.0} | training["recipe"]},
    }


_STEPS: dict[int, Callable[[Json], Json]] = {1: _from_1, 2: _from_2}


def lift(config: Json, version: int) -> Json:
    """A config of the format `version`, as today's. Raises ValueError if it is not of that."""
    try:
        for step in range(version, FORMAT_VERSION):
            config = _STEPS[step](config)
    except (KeyError, TypeError, AttributeError) as error:
        raise ValueError(f"it is no config of format {version}") from error
    return config
