"""Reading a run's own data again, also where an earlier release read it in another way."""

import warnings
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from torchcaps.data.dataset import IN_MEMORY, DataOptions, Dataset
from torchcaps.data.messages import some
from torchcaps.data.named import NAMED, read_named
from torchcaps.data.paths import as_path
from torchcaps.data.sources import read_dataset, settled
from torchcaps.data.tables.decoding import ENCODINGS
from torchcaps.errors import TorchcapsError, TorchcapsWarning, warn

_CORRECTED = (
    "The run is from torchcaps 0.1.0. Unless {} has changed, its reading was corrected since, and "
    "the run learned from a wrong one: train again."
)


def read_recorded(
    source: str,
    options: DataOptions,
    *,
    hint: Mapping[str, Any] | None = None,
    fingerprint: str | None = None,
) -> Dataset:
    """`read_again` for a `Dataset.source`, whatever the current folder holds."""
    if source in (IN_MEMORY, "the data given to fit"):
        raise TorchcapsError("The run was fitted to data in memory, which it does not keep.")
    if source in NAMED:
        return settled(read_named(source, options, hint), options, {"version": 1, **(hint or {})})
    return read_again(Path(source), options, hint or {}, fingerprint)


def read_again(
    data: Any,
    options: DataOptions,
    reading: Mapping[str, Any],
    fingerprint: str | None,
    *,
    may_differ: bool = False,
) -> Dataset:
    """Read data that should be what a run with this `reading` and `fingerprint` was trained on.

    A run of the first release is told if the data now reads in another way. It gets the data as it
    was read then where the stored columns, or another encoding, bring that back.

    Args:
        may_differ: Where they do not, warn instead of raising.
    """
    is_file = isinstance(data, str | Path) and as_path(data, "DATA").exists()
    if "version" in reading or fingerprint is None or not is_file:
        return read_dataset(data, options, hint=reading)
    now = None
    try:
        now = read_dataset(data, options)
        if now.fingerprint == fingerprint:
            return now
        sizes = ", ".join(f"{len(members):,} {split}" for split, members in now.splits.items())
        outcome = f"It now reads as {sizes} examples with the labels {some(now.labels)}."
    except TorchcapsError as error:
        outcome = f"Reading it now stops: {error}"
    for hint in _earlier_ways(reading, now):
        with suppress(TorchcapsError), warnings.catch_warnings():
            warnings.simplefilter("ignore", TorchcapsWarning)
            then = read_dataset(data, options, hint=hint)
            if then.fingerprint == fingerprint:
                break
    else:
        message = f"{_CORRECTED.format(data)} {outcome}"
        if not (may_differ and now):
            raise TorchcapsError(message)
        warn(message)
        return read_dataset(data, options, hint=reading)
    warn(
        f"The reading of {data} was corrected after this run was trained. Going on with the data "
        f"as the run read it, though a new run would not. {outcome}"
    )
    return then


def _earlier_ways(reading: Mapping[str, Any], now: Dataset | None) -> Iterator[Mapping[str, Any]]:
    yield reading or {"folders": "classes"}  # A run on folders stored nothing.
    found = now.reading.get("encodings", {}) if now else {}
    if guessed := [file for file, encoding in found.items() if not encoding.startswith("utf")]:
        for encoding in (*ENCODINGS, "latin-1"):
            yield {**reading, "encodings": dict.fromkeys(guessed, encoding)}
