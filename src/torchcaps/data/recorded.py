"""Reading a run's own data again, as the run read it."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from torchcaps.data.dataset import IN_MEMORY, Dataset
from torchcaps.data.formats.text import ENCODINGS
from torchcaps.data.layouts.proposal import Evidence, Scan
from torchcaps.data.messages import held_back
from torchcaps.data.named import NAMED, read_named
from torchcaps.data.options import DataOptions
from torchcaps.data.paths import as_path
from torchcaps.data.reading import Reading
from torchcaps.data.resolve import completed, proposals
from torchcaps.data.sources import finished, load, read_dataset, settled
from torchcaps.errors import TorchcapsError


def read_recorded(
    source: str, options: DataOptions, reading: Reading, fingerprint: str | None
) -> Dataset:
    """`read_again` for a `Dataset.source`, whatever the current folder holds."""
    if source in (IN_MEMORY, "the data given to fit"):
        raise TorchcapsError("The run was fitted to data in memory, which it does not keep.")
    if source in NAMED:
        return settled(read_named(source, options, reading), options, reading)
    return read_again(Path(source), options, reading, fingerprint)


def read_again(
    data: Any, options: DataOptions, reading: Reading, fingerprint: str | None
) -> Dataset:
    """Replay a run's reading. Data without its `fingerprint` is read as other data."""
    if fingerprint and isinstance(data, str | Path) and (path := as_path(data, "DATA")).exists():
        for way in [reading] if reading.form else _unrecorded(Scan(path, options, reading)):
            with suppress(TorchcapsError, OSError):
                with held_back() as say:
                    dataset = finished(load(Scan(path, options, reading), way), options, reading)
                if dataset.fingerprint == fingerprint:
                    say()
                    return dataset
    return read_dataset(data, options, like=reading)


def _unrecorded(scan: Scan) -> Iterator[Reading]:
    """What a run has not recorded, such as its patterns, only its fingerprint can tell."""
    assert scan.like is not None
    with suppress(TorchcapsError, OSError):
        found = sorted((one for one, _ in proposals(scan)), key=lambda one: -one.evidence)
        # Folders of cases are no classes where something else explains them.
        sure = any(one.evidence > Evidence.PLAIN and not one.doubt for one in found)
        for proposal in found:
            if (proposal.reading.inputs or not proposal.doubt) and not (sure and proposal.doubt):
                with held_back():
                    unlisted = Scan(
                        scan.path, replace(scan.options, split_list=("none",)), scan.like
                    )
                    way = replace(
                        completed(unlisted, proposal.reading),
                        split_lists=proposal.reading.split_lists,
                    )
                yield way
                if way.roles and way.roles.split in way.roles.inputs:  # Its files lie in splits.
                    yield replace(way, roles=replace(way.roles, split=None))
                guessed = [
                    one.checksum
                    for one in scan.tables.values()
                    if not (one.encoding or "utf").startswith("utf")
                ]
                for encoding in ENCODINGS if guessed and scan.like.encodings is None else ():
                    yield replace(way, encodings=dict.fromkeys(guessed, encoding))
