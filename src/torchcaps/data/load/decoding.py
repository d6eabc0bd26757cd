"""From the files that a data set lists to its texts, images, recordings, volumes and masks."""

import json
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from torchcaps.data.dataset import Dataset
from torchcaps.data.formats.text import TextFile, report_encoding
from torchcaps.data.load.cases import stacked, united
from torchcaps.data.load.images import load_images
from torchcaps.data.messages import counted
from torchcaps.data.options import DataOptions
from torchcaps.data.scans.masks import Pair, read_pairs
from torchcaps.data.scans.volumes import stored_volumes
from torchcaps.data.signals.alignment import read_aligned, stored_signals
from torchcaps.errors import logger

NOTES = "dataset.json"
"""What the Decathlon and nnU-Net keep beside the folder of masks."""


def decoded(listed: Dataset, options: DataOptions) -> Dataset:
    """A data set whose inputs are `Files`."""
    if listed.task == "segment":
        return _with_masks(listed, options)
    if listed.kind == "image":
        return load_images(listed)
    if listed.kind == "text":
        return _documents(listed, options)
    if listed.kind == "signal" and not isinstance(listed.inputs[0], tuple):
        names = [
            listed.name(n) if isinstance(one, bytes) else one for n, one in enumerate(listed.inputs)
        ]
        contents = {
            name: one
            for name, one in zip(names, listed.inputs, strict=True)
            if isinstance(one, bytes)
        }
        inputs, form = read_aligned(names, options, listed.reading.recordings, contents)
        return replace(listed, inputs=inputs, reading=replace(listed.reading, recordings=form))
    cases = (stacked(one, listed.kind) if isinstance(one, tuple) else one for one in listed.inputs)
    volumes = listed.kind == "volume"
    return replace(
        listed, inputs=stored_volumes(cases) if volumes else stored_signals(cases, listed.inputs)
    )


def _documents(listed: Dataset, options: DataOptions) -> Dataset:
    texts, encodings = [], dict[str, str]()
    for path in listed.inputs:
        parts = []
        for one in path if isinstance(path, tuple) else [path]:
            file = TextFile(Path(one), options.encoding, listed.reading.encodings)
            if not options.encoding and file.encoding != "utf-8":
                encodings[file.checksum] = file.encoding
            parts.append(file.document())
        texts.append("\n".join(parts))
    for encoding, count in Counter(encodings.values()).items():
        report_encoding(counted(count, "file"), encoding)
    logger.info(f"Read {counted(len(texts), 'text')} with {counted(len(listed.labels), 'label')}.")
    encodings = {**(listed.reading.encodings or {}), **encodings}
    return replace(listed, inputs=texts, reading=replace(listed.reading, encodings=encodings))


def _with_masks(listed: Dataset, options: DataOptions) -> Dataset:
    kind, split_of = (
        listed.kind,
        {n: name for name, rows in listed.splits.items() for n in rows.tolist()},
    )
    pairs = (
        Pair(
            split_of[number],
            listed.name(number),
            stacked(files, kind) if isinstance(files, tuple) else _path(files),
            united(masks, 2 if kind == "image" else 3)
            if isinstance(masks, tuple)
            else _path(masks),
        )
        for number, (files, masks) in enumerate(zip(listed.inputs, listed.masks, strict=True))
    )
    names, void = _class_names(listed)
    if void is not None and options.missing_label is None:
        options = replace(options, missing_label=str(void))
    read = read_pairs(pairs, kind, listed.source, options, listed.reading.mask_coding, names)
    reading = replace(listed.reading, mask_coding=read.reading.mask_coding)
    return replace(read, columns=listed.columns, unused=listed.unused, reading=reading)


def _path(file: str | bytes) -> Any:
    return Path(file) if isinstance(file, str) else file


def _class_names(listed: Dataset) -> tuple[dict[int, str], int | None]:
    """By value, and the value to ignore. The Decathlon has names by value, nnU-Net values by name.

    nnU-Net's regions are lists of values. A value that is no region by itself is named after the
    smallest that holds it.
    """
    first = listed.masks[0][0] if isinstance(listed.masks[0], tuple) else listed.masks[0]
    for folder in (
        Path(listed.source),
        *(Path(first).parents[1:2] if isinstance(first, str) else ()),
    ):
        with suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
            labels = json.loads((folder / NOTES).read_bytes())["labels"].items()
            pairs = [(one, key) if key.isdecimal() else (key, one) for key, one in labels]
            regions = {
                str(name): [*map(int, one if isinstance(one, list) else [one])]
                for name, one in pairs
            }
            void = next(iter(regions.pop("ignore", ())), None)
            names = {
                value: f"{value} in {name}" if regions[name][1:] else name
                for name in sorted(regions, key=lambda name: -len(regions[name]))
                for value in regions[name]
            }
            return names, void
    return {}, None
