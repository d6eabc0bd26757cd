"""The formats of the UCR, UEA and Monash archives: .ts, and TSV with the label first."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from torchcaps.data.dataset import SPLITS, Dataset, members_of_splits
from torchcaps.data.file_names import split_of
from torchcaps.data.formats.numbers import is_number
from torchcaps.data.formats.recordings import without_gaps
from torchcaps.data.formats.text import TextFile
from torchcaps.data.labels import encode_labels
from torchcaps.data.layouts.proposal import Scan
from torchcaps.data.load.series import as_inputs
from torchcaps.data.messages import counted, some
from torchcaps.data.options import DataOptions
from torchcaps.data.reading import Reading
from torchcaps.errors import TorchcapsError, logger, reporting

_UCR_NAME = re.compile(r".+_(?:TRAIN|TEST)\.(?:tsv|txt)")
_BETWEEN = re.compile(r"[\s,]+")
_SCIENTIFIC = re.compile(r"-?\d\.\d+e[-+]\d+")  # The archive's older files spell classes so.
_LEAST_LENGTH = 8


def is_archive_file(path: Path) -> bool:
    if not path.is_file() or path.suffix.lower() == ".ts":
        return path.is_file()
    if not _UCR_NAME.fullmatch(path.name):
        return False
    cells = _BETWEEN.split(next(filter(str.strip, TextFile(path, stream=True).lines()), "").strip())
    return len(cells) > _LEAST_LENGTH and all(map(is_number, cells[1:_LEAST_LENGTH]))


def read_archive(scan: Scan, reading: Reading) -> Dataset:
    """The file, or those in the folder. Where it has both formats, .ts."""
    path, options = scan.path, scan.options
    files = list(filter(is_archive_file, scan.own_files()))
    if not (files := [file for file in files if file.suffix.lower() == ".ts"] or files):
        raise TorchcapsError(f"{path} holds no series.")
    splits = {file: (len(files) > 1 and split_of(file)) or "train" for file in files}
    if len({*splits.values()}) < len(files):
        raise TorchcapsError(
            f"{path} holds several data sets: {some([file.name for file in files])}. Give a folder "
            "with one set's _TRAIN and _TEST, or one file."
        )
    examples, numeric = [], False
    for file in sorted(files, key=lambda file: SPLITS.index(splits[file])):
        for name, values, label, is_target in archive_rows(file, options):
            if label is None:
                raise TorchcapsError(f"{file} has no labels, and so serves only to predict.")
            examples.append((splits[file], name, values, [label]))
            numeric |= is_target
    in_splits, names, signals, spelled = map(list, zip(*examples, strict=True))
    labels, targets = encode_labels(spelled, several=False, source=path.name)
    logger.info(f"Read {counted(len(names), 'signal')} from {some([one.name for one in files])}.")
    return Dataset(
        kind="signal",
        source=str(path.resolve()),
        inputs=as_inputs(signals, names),
        targets=targets,
        labels=labels,
        splits=members_of_splits(in_splits),
        names=names,
        reading=replace(reading, task=reading.task or ("regress" if numeric else None)),
    )


def archive_rows(
    path: Path, options: DataOptions
) -> Iterator[tuple[str, np.ndarray, str | None, bool]]:
    """Each example's place, its (channels, length), its label, and whether that is a target."""
    headers, count = dict[str, bool](), 0
    for number, line in enumerate(TextFile(path, options.encoding, long_lines=True).lines(), 1):
        line, name = line.strip(), f"{path.name} line {number}"
        if line.startswith("@"):
            key, *values = line[1:].lower().split() or [""]
            headers[key] = values[:1] == ["true"]
        if not line or line[0] in "#%@":
            continue
        if headers.get("timestamps"):
            raise TorchcapsError(f"{path} has time stamps. Save its series at even steps.")
        label: str | None
        if path.suffix.lower() == ".ts":
            parts = line.split(":")
            unlabelled = "classlabel" in headers and not headers["classlabel"]
            label = (
                None
                if len(parts) < 2 or (unlabelled and not headers.get("targetlabel"))
                else parts.pop()
            )
            channels = [part.replace("?", "nan").split(",") for part in parts]
        else:
            label, *cells = line.split("\t") if "\t" in line else _BETWEEN.split(line)
            label = f"{float(label):.15g}" if _SCIENTIFIC.fullmatch(label) else label
            channels = [[cell or "nan" for cell in cells]]
        with reporting(f"{name} must have equally many numbers in each channel", of=ValueError):
            signal = np.array(channels, dtype=np.float64)
        count += 1
        yield name, without_gaps(signal, name), label, headers.get("targetlabel", False)
    if not count:
        raise TorchcapsError(f"{path} holds no series.")
