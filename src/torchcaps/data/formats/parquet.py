"""The rows of a Parquet file, with what Hugging Face's notes in it say of labels and media."""

import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from torchcaps.data.formats import limits
from torchcaps.data.formats.cells import Row
from torchcaps.data.formats.packing import check_packing
from torchcaps.data.formats.records import as_cell
from torchcaps.data.formats.sound import as_wav, sound_suffix
from torchcaps.errors import TorchcapsError, reporting

_BATCH_ROWS = 256


def parquet_rows(
    path: Path, names: list[str], images: dict[str, bytes] | None = None
) -> Iterator[Row]:
    """Fills in `names` before the first row.

    An image or a sound gets a made-up file name as its cell, and goes into `images` under that.
    """
    try:
        import pyarrow.parquet
    except ImportError as error:
        raise TorchcapsError(
            f"Reading {path} needs pyarrow: pip install 'torchcaps[parquet]'."
        ) from error
    damage = (pyarrow.ArrowException, OSError, ValueError, OverflowError)
    with (
        reporting(f"{path} cannot be read as Parquet", "Copy or download it again.", of=damage),
        pyarrow.parquet.ParquetFile(path) as file,
    ):
        _check_declared(path, file.metadata)
        names[:] = file.schema_arrow.names
        classes = _class_names(file.schema_arrow.metadata or {})
        number = size = 0
        for batch in file.iter_batches(_BATCH_ROWS, use_threads=False):
            size += batch.nbytes  # A value that repeats is declared only once.
            _check_size(path, size)
            for values in zip(*(column.to_pylist() for column in batch.columns), strict=True):
                number += 1
                cells = [
                    _cell(value, classes.get(name), f"{path.name}#{number}-{name}", images)
                    for name, value in zip(names, values, strict=True)
                ]
                if max(map(len, cells)) > limits.MAX_ROW_CHARACTERS:
                    raise TorchcapsError(
                        f"{path} row {number} has a cell beyond the limit of "
                        f"{limits.MAX_ROW_CHARACTERS:,} characters. Shorten it."
                    )
                yield number, cells


def _cell(value: Any, classes: list[str] | None, name: str, images: dict[str, bytes] | None) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, dict) and value.get("array") and value.get("sampling_rate"):
        value = as_wav(value["array"], value["sampling_rate"])
    if isinstance(value, dict) and "bytes" in value:
        value = value["bytes"] or value.get("path")
    if isinstance(value, bytes):
        if not (suffix := sound_suffix(value)):
            with suppress(UnicodeError):  # Old writers store texts so.
                return value.decode()
        name += suffix or ".png"
        if images is not None:
            images[name] = value
        return name
    if classes:
        known = range(len(classes))
        if isinstance(value, list):
            value = [classes[one] if one in known else one for one in value]
        elif isinstance(value, int):
            value = classes[value] if value in known else None  # -1 is a withheld label.
    return as_cell(value)


def _class_names(metadata: dict[bytes, bytes]) -> dict[str, list[str]]:
    """By column."""
    found = {}
    with suppress(ValueError, LookupError, TypeError, AttributeError, RecursionError):
        for name, feature in json.loads(metadata[b"huggingface"])["info"]["features"].items():
            feature = feature[0] if isinstance(feature, list) else feature.get("feature", feature)
            if feature.get("_type") == "ClassLabel":
                found[name] = [str(one) for one in feature["names"]]
    return found


def _check_declared(path: Path, metadata: Any) -> None:
    groups = [metadata.row_group(number) for number in range(metadata.num_row_groups)]
    values = sum(one.column(c).num_values for one in groups for c in range(one.num_columns))
    if (
        metadata.num_rows > limits.MAX_LINES
        or metadata.num_columns > limits.MAX_COLUMNS
        or values > limits.MAX_CELLS
    ):
        raise TorchcapsError(
            f"{path} is beyond the limit of {limits.MAX_LINES:,} rows, {limits.MAX_COLUMNS:,} "
            f"columns or {limits.MAX_CELLS:,} values. Use a part of it."
        )
    _check_size(path, sum(one.total_byte_size for one in groups))


def _check_size(path: Path, size: int) -> None:
    if size > limits.MAX_BYTES:
        raise TorchcapsError(
            f"{path} is beyond the limit of {limits.MAX_BYTES // 2**20:,} MiB unpacked. "
            "Use a part of it."
        )
    check_packing(path, size, "Save it as CSV.")
