"""Options of `train`, spelled as a shell command."""

import json
import os
import shlex
import subprocess
from collections.abc import Mapping, Sequence
from typing import Any

from torchcaps.validation import as_json


def train_command(first_words: Sequence[str], keywords: Mapping[str, Any]) -> str:
    """A tuple repeats its flag."""
    flags = [word for key, value in keywords.items() for word in _flags(key, value)]
    join = subprocess.list2cmdline if os.name == "nt" else shlex.join
    return join(["torchcaps", "train", *first_words, *flags])


def _flags(key: str, value: Any) -> list[str]:
    flag = "--" + key.replace("_", "-")
    if value is True:
        return [flag]
    if key == "set":
        texts = {k: v if isinstance(v, str) else json.dumps(as_json(v)) for k, v in value.items()}
        value = tuple(f"{name}={text}" for name, text in texts.items())
    elif key == "image_size":
        value = "{}x{}".format(*value)
    elif key == "spacing":
        value = ",".join(map(str, value))
    repeated = value if isinstance(value, tuple) else (value,)
    return [word for one in repeated for word in (flag, str(one))]
