"""Lifts the state of an estimator that an earlier release pickled.

Pickles of version 1 hold objects, and not plain values. Unpickling looks up their classes by name,
so these must stay importable: `sklearn._run.KeptRun`, `sklearn._inputs.Layout` and
`data.example_shape.ExampleShape`. Only the objects' attributes are used.
"""

from typing import Any

from torchcaps.errors import TorchcapsError

PICKLE_VERSION = 2


def lift(pickled: dict[str, Any]) -> dict[str, Any]:
    """The state as `__getstate__` gives it today, without its version."""
    state = dict(pickled)
    version = state.pop("_version", 1)
    if version > PICKLE_VERSION:
        raise TorchcapsError("This estimator was pickled by a later release. Upgrade torchcaps.")
    if version == 1 and "_run" in state:
        state |= {"_run": vars(state["_run"])["_files"], "_layout": vars(state["_layout"])}
    return state
