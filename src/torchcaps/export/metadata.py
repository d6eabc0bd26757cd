"""All that a program needs beside the graph. docs/guides/deploying.md describes each key."""

import json
from typing import Any

from torchcaps import __version__
from torchcaps.data import ImagePreprocessing, Preprocessing, SignalPreprocessing
from torchcaps.data.image_preprocessing import LUMA
from torchcaps.data.images.decoding import REDUCED_SIDE
from torchcaps.data.text import tokens
from torchcaps.data.text.preprocessing import TextPreprocessing
from torchcaps.data.text.vocabulary import PADDING, UNKNOWN
from torchcaps.inference import Classifier
from torchcaps.kinds import subwords

# Keys may be added. A change to the meaning of one needs a new version.
FORMAT_VERSION = 1


def describe(classifier: Classifier) -> dict[str, str]:
    """The file's metadata, each value as JSON. It says nothing of where the run or its data lie."""
    thresholds = classifier.thresholds
    content = {
        "format_version": FORMAT_VERSION,
        "torchcaps_version": __version__,
        "model": classifier.run.config.model,
        "labels": classifier.labels,
        "thresholds": thresholds and [thresholds[label] for label in classifier.labels],
        **_input(classifier.preprocessing),
    }
    # A label from a folder name that is not UTF-8 holds surrogates, which JSON takes only escaped.
    return {
        key: json.dumps(value, ensure_ascii=False).encode(errors="backslashreplace").decode()
        for key, value in content.items()
    }


def _input(preprocessing: Preprocessing) -> dict[str, Any]:
    settings = {"kind": preprocessing.kind, **preprocessing.settings()}
    if isinstance(preprocessing, ImagePreprocessing):
        settings |= {"reduced_side": REDUCED_SIDE, "resize": "bilinear-antialias", "luma": LUMA}
        return {"preprocessing": settings}
    if isinstance(preprocessing, SignalPreprocessing):
        return {"preprocessing": settings}
    if isinstance(preprocessing, subwords.SubwordPreprocessing):
        settings["max_characters"] = preprocessing.max_length * subwords.CHARACTERS_PER_TOKEN
        definition = json.loads(preprocessing.files()[subwords.TOKENIZER])
        return {"preprocessing": settings, "pretrained_tokeniser": definition}
    assert isinstance(preprocessing, TextPreprocessing)
    del settings["fixed_words"]  # It concerns training only.
    settings |= {
        "pad_id": PADDING,
        "unknown_id": UNKNOWN,
        "longest_word": tokens.LONGEST_WORD,
        "patterns": {name: compiled.pattern for name, compiled in tokens.PATTERNS.items()},
    }
    return {"preprocessing": settings, "vocabulary": preprocessing.vocabulary.words}
