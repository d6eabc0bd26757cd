"""The figure with which every page opens, and what it is held against."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from torchcaps.tasks import Task

_NAMES = ("accuracy", "exact_match", "r2", "dice")
_FEW_EXAMPLES = 200  # With fewer, an accuracy of 90 % is uncertain by over four points.
_WIDE = 0.08


def headline(
    task: Task, figures: Mapping[str, Any], targets: np.ndarray, available: int
) -> dict[str, Any]:
    """`figures` are a report with the main figure's interval, on some of `available` examples."""
    name = next(name for name in _NAMES if name in figures)
    interval = figures[f"{name}_interval"]
    constant = task.judge(task.constant_answer(targets), targets)[name]
    low, high = interval or (-np.inf, np.inf)
    return {
        "name": name,
        "figures": figures,
        "interval": interval,
        "constant": constant,
        "standing": "better" if low > constant else "worse" if high < constant else "unclear",
        "few": len(targets) < _FEW_EXAMPLES and high - low > _WIDE,
        "available": available,
    }
