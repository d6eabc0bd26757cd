"""Data that a program holds: `(X, y)`, a data frame, a torch Dataset, or splits of these."""

import math
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from torchcaps.data.columns.paths import PathColumns
from torchcaps.data.columns.roles import choose_roles, reading_of, roles_beside
from torchcaps.data.columns.table import Columns
from torchcaps.data.dataset import IN_MEMORY, SPLITS, Dataset, Files, members_of_splits
from torchcaps.data.example_shape import ExampleShape
from torchcaps.data.features import frame_features, frame_rows
from torchcaps.data.file_kinds import kind_of_mask, kind_of_shape
from torchcaps.data.file_names import SPLIT_WORDS
from torchcaps.data.formats.arrays import has_channels_last
from torchcaps.data.formats.images import decode_image
from torchcaps.data.formats.recordings import by_channel, without_gaps
from torchcaps.data.formats.records import as_cell
from torchcaps.data.formats.suffixes import has_input_suffix
from torchcaps.data.formats.table import Table
from torchcaps.data.labels import label_key
from torchcaps.data.load.tables import table_examples
from torchcaps.data.messages import counted, some
from torchcaps.data.options import DataOptions
from torchcaps.data.patterns import Folder
from torchcaps.data.reading import Reading
from torchcaps.data.scans.masks import Pair, read_pairs
from torchcaps.data.scans.volumes import stored_volumes
from torchcaps.data.signals.alignment import stored_signals
from torchcaps.data.stored import StoredArrays
from torchcaps.data.targets import multi_hot
from torchcaps.errors import TorchcapsError

_FORMS = "a name, a path, (X, y), a data frame, a torch Dataset of pairs, or a dict of splits"


def read_in_memory(data: Any, options: DataOptions, like: Reading | None) -> Dataset:
    """Any form of data but a path or a name."""
    like = like or Reading()
    like = replace(like, kind=options.kind or like.kind)
    parts = data if isinstance(data, Mapping) else {"train": data}
    if parts and all(map(_has_masks, parts.values())):
        return _read_masks(parts, options, like)
    if isinstance(data, Mapping):
        return _read_splits(data, options, like)
    if hasattr(data, "columns"):
        return _read_frame(data, options, like)
    if isinstance(data, tuple | list) and len(data) == 2:
        return read_pair(*data, like=like)
    if isinstance(data, np.ndarray | str | bytes | os.PathLike) or hasattr(data, "detach"):
        raise TorchcapsError(f"Got a {type(data).__name__} where {_FORMS} is needed. Give (X, y).")
    if not (hasattr(data, "__getitem__") or isinstance(data, Iterable)):
        raise TorchcapsError(f"DATA must be {_FORMS}; got {type(data).__name__}.")
    return _read_pairs(data, options, like)


def _has_masks(data: Any) -> bool:
    """Whether it is (X, y) with a mask for each example."""
    y = data[1] if isinstance(data, tuple | list) and len(data) == 2 else None
    if isinstance(y, list | tuple):
        return bool(y) and _is_picture(y[0]) and np.size(as_array(y[0])) > 1
    return getattr(y, "ndim", 0) > 2


def _read_masks(data: Mapping[Any, Any], options: DataOptions, like: Reading) -> Dataset:
    pairs = []
    for split, (X, y) in _by_split(data).items():
        if len(X) != len(y) or not len(y):
            raise TorchcapsError(f"X has {len(X):,} examples, and y has {len(y):,} masks.")
        prefix = f"{split} " * (len(data) > 1)
        pairs += [Pair(split, f"{prefix}X[{n}]", X[n], as_array(y[n])) for n in range(len(y))]
    kind = kind_of_mask(np.shape(pairs[0].mask), like.kind)
    return read_pairs(pairs, kind, IN_MEMORY, options, like.mask_coding)


def read_pair(X: Any, y: Any, *, input_shape: Any = None, like: Reading | None = None) -> Dataset:
    """Examples and their labels. Labels are taken as they are, and no spellings are merged."""
    kind, inputs, reading = _inputs(X, input_shape, like or Reading())
    labels, targets = _targets(y)
    if len(inputs) != len(targets):
        raise TorchcapsError(
            f"X and y have inconsistent numbers of examples: {len(inputs):,} and {len(targets):,}."
        )
    return Dataset(
        kind=kind,
        source=IN_MEMORY,
        inputs=inputs,
        targets=targets,
        labels=labels,
        splits={"train": np.arange(len(targets))},
        names=[f"X[{index}]" for index in range(len(targets))],
        reading=reading,
    )


def as_array(values: Any) -> Any:
    """A tensor or a sparse matrix as an array, and anything else as it is."""
    if hasattr(values, "detach"):
        half = values.is_floating_point() and values.element_size() < 4
        return (values.float() if half else values).numpy(force=True)
    return values.toarray() if hasattr(values, "toarray") else values


def as_texts(X: Any) -> list[str] | None:
    """None if `X` holds no strings. The columns of a row are joined, as those of a table are."""
    if isinstance(X, str | bytes):
        raise TorchcapsError("X is one string. Give a list of texts, such as [text].")
    if isinstance(X, list | tuple):
        if not any(isinstance(row, str) or _holds_text(row) for row in X):
            return None
        cells = np.array(X, dtype=object)  # As `str`, each text would be padded to the longest.
    else:
        cells = np.asarray(X)
    if cells.ndim not in (1, 2) or cells.dtype.kind not in "OUT" or not _holds_text(cells.flat):
        return None
    rows = cells.reshape(len(cells), -1).tolist()
    for number, row in enumerate(rows):
        if others := [cell for cell in row if not isinstance(cell, str)]:
            raise TorchcapsError(
                f"X mixes texts with other values: row {number} has {others[0]!r:.40}. Give only "
                'numbers or only strings, with "" for a missing text.'
            )
    return ["\n".join(filter(None, row)) for row in rows]


def _holds_text(cells: Any) -> bool:
    listed = isinstance(cells, list | tuple | np.flatiter)
    return listed and any(isinstance(cell, str) for cell in cells)


def _inputs(X: Any, input_shape: Any, like: Reading) -> tuple[str, Any, Reading]:
    """The kind, `Dataset.inputs` and `Dataset.reading`."""
    X = as_array(X)
    rows = X if getattr(getattr(X, "dtype", None), "names", None) else None
    if input_shape is None and (
        rows is not None or (rows := frame_features(X, like.kind)) is not None
    ):
        return (
            "features",
            frame_rows({name: rows[name] for name in rows.dtype.names or ()}),
            Reading(),
        )
    if hasattr(X, "columns") and like.kind is None and as_texts(X) is None:
        like = replace(like, kind="signal")
    if getattr(X, "ndim", None) == 1 or isinstance(X, list | tuple):
        X = [os.fspath(one) if isinstance(one, os.PathLike) else as_array(one) for one in X]
        sizes = {getattr(one, "shape", ()) for one in X}
        if any(isinstance(one, Image.Image) for one in X):
            return "image", _stored(X), Reading()
        if len(sizes) > 1 and min(map(len, sizes)) > 0:
            return *_unequal(X, kind_of_shape(max(sizes, key=math.prod), like.kind)), Reading()
    examples: Any = as_texts(X)
    if examples is None:
        try:
            examples = np.asarray(X)
            examples = examples if examples.dtype.kind in "buif" else examples.astype(np.float64)
        except (ValueError, TypeError) as error:
            raise TorchcapsError(
                f"X must hold texts, images, or numbers of one shape per example: {error}"
            ) from error
        if input_shape is None and like.given_shape == examples.shape[1:]:
            input_shape = like.input_shape
    elif like.kind != "text" and all(map(has_input_suffix, examples)):
        return (
            "image",
            Files(str(Path(one).expanduser().absolute()) for one in examples),
            Reading(recordings=like.recordings),
        )
    shape = ExampleShape.of(examples, input_shape, like.kind)
    if input_shape is None and shape.kind not in ("text", "features") and 1 not in shape.given[1:2]:
        kind_of_shape(shape.given, like.kind, "X")  # For the log.
    reading = Reading(fixed_range=shape.kind == "image")
    if input_shape is not None:
        sides = tuple(int(side) for side in np.atleast_1d(input_shape))
        reading = replace(reading, given_shape=shape.given, input_shape=sides)
    return shape.kind, shape.arrange(examples), reading


def _unequal(X: list[Any], kind: str) -> tuple[str, StoredArrays]:
    if kind != "signal":
        return kind, _stored(X) if kind == "image" else stored_volumes(X)
    names = [f"X[{row}]" for row in range(len(X))]
    first = {one.shape[0] for one in X if one.ndim == 2}
    # The axis that all have alike is the channels.
    turned = (
        one if len(first) == 1 else one.T if one.ndim == 2 else by_channel(one, "X") for one in X
    )
    return kind, stored_signals(map(without_gaps, turned, names), names)


def _stored(images: Iterable[Any]) -> StoredArrays:
    stored = StoredArrays()
    for image in images:
        stored.has_alpha |= isinstance(image, Image.Image)
        last = getattr(image, "ndim", 0) != 3 or has_channels_last(np.shape(image))
        stored.append(decode_image(image if last else np.moveaxis(image, 0, 2), 3))
    return stored


def _targets(y: Any) -> tuple[tuple[str, ...], np.ndarray]:
    """`Dataset.labels` and `Dataset.targets`. One label each is in the order of `np.unique`."""
    headings = [str(name) for name in getattr(y, "columns", ())]
    y = as_array(y)
    if not isinstance(y, Iterable) or isinstance(y, str):
        raise TorchcapsError(f"y must hold a label for each example; got {y!r:.40}.")
    if not headings and getattr(y, "ndim", 1) == 1:
        y = [np.asarray(as_array(one)).tolist() if hasattr(one, "dtype") else one for one in y]
        if y and all(isinstance(one, list | tuple | set | frozenset) for one in y):
            flat = [label for one in y for label in one]
            if len({*map(len, y)}) > 1 or (len(y[0]) > 1 and not {*flat} <= {0, 1}):
                labels, numbers = _classes(flat)
                targets = np.zeros((len(y), len(labels)), dtype=bool)
                targets[np.repeat(np.arange(len(y)), [*map(len, y)]), numbers] = True
                return labels, targets
            y = [list(one) for one in y]
    values = np.array(y, dtype=object)
    if values.size == len(values):
        return _classes(values.reshape(-1).tolist())
    if values.ndim != 2 or not {*values.flat} <= {0, 1}:
        raise TorchcapsError(
            "Unknown label type: y must hold one label per example, or a column of 0 and 1 for "
            f"each label; got other values in shape {values.shape}."
        )
    columns = values.shape[1]
    names = headings if len({*headings}) == columns else map(str, range(columns))
    return tuple(names), values.astype(bool)


def _classes(labels: Sequence[Any]) -> tuple[tuple[str, ...], np.ndarray]:
    texts = bool(labels) and isinstance(labels[0], str)
    for label in labels:
        number = isinstance(label, int) or (isinstance(label, float) and math.isfinite(label))
        if not (isinstance(label, str) if texts else number):
            raise TorchcapsError(
                "The labels in y must be all strings or all numbers, with none missing; got "
                f"{label!r:.40} as label {[one is label for one in labels].index(True)}."
            )
    classes, numbers = np.unique(np.array(labels), return_inverse=True)
    return tuple(map(str, classes)), numbers.astype(np.int64)


def _read_pairs(data: Any, options: DataOptions, like: Reading) -> Dataset:
    """A torch Dataset. Each example is taken once, and `classes` names the numbers."""
    if hasattr(data, "batch_sampler"):
        raise TorchcapsError("A DataLoader gives batches. Give its .dataset instead.")
    by_index = hasattr(data, "__len__") and not isinstance(data, Iterable)
    X, y = [], []
    for number, pair in enumerate(map(data.__getitem__, range(len(data))) if by_index else data):
        if not (isinstance(pair, tuple | list) and len(pair) == 2):
            raise TorchcapsError(
                f"Item {number} of the data is no pair of an input and its label: {pair!r:.60}. "
                f"DATA is {_FORMS}."
            )
        X.append(pair[0])
        y.append(pair[1])
    if _has_masks((X, y)):
        return _read_masks({"train": (X, y)}, options, like)
    dataset = read_pair(X, y, like=like)
    while not hasattr(data, "classes") and hasattr(data, "dataset"):  # A Subset.
        data = data.dataset
    names = {str(number): str(name) for number, name in enumerate(getattr(data, "classes", ()))}
    if names.keys() >= {*dataset.labels} and len({*names.values()}) == len(names):
        return replace(dataset, labels=tuple(names[label] for label in dataset.labels))
    return dataset


def _read_frame(frame: Any, options: DataOptions, like: Reading) -> Dataset:
    """As a table in a file; but a column may hold images, and numbers keep their types."""
    names = [str(name) for name in frame.columns]
    if len({*names}) < len(names) or not len(frame):
        raise TorchcapsError(
            f"The data frame needs rows, and columns of different names; got {some(names, 12)} "
            f"with {counted(len(frame), 'row')}."
        )
    values = [list(frame[name]) for name in frame.columns]
    pictures = [place for place, one in enumerate(values) if _is_picture(one[0])]
    cells = [
        [""] * len(frame) if place in pictures else [*map(as_cell, one)]
        for place, one in enumerate(values)
    ]
    rows = list(enumerate(map(list, zip(*cells, strict=True))))
    path = Path("the data frame")
    table = Table(path=path, names=names, header=True, rows=rows, at_hand=rows, typed=rows.__iter__)
    columns = Columns(table, like.roles)
    paths = PathColumns(columns, Folder(Path.cwd()), options)
    if pictures:
        roles, masked = roles_beside(columns, options, pictures[0]), False
    else:
        roles, masked = choose_roles(paths, options, like.kind, options.task or like.task)
    inputs, labels = (columns.placed(roles, one) for one in (roles.inputs, roles.labels))
    numbers = all(np.asarray(values[place][0]).dtype.kind in "buif" for place in inputs + labels)
    chosen = options.input_column or roles.series or roles.split
    if not pictures and (chosen or not numbers or roles.holds not in ("numbers", "features")):
        reading = reading_of([paths], roles, replace(like, form=None, tables=()), like, masked)
        reading = replace(reading, task=reading.task or options.task or like.task)
        return table_examples([("train", table)], reading, options, paths.root, IN_MEMORY)
    X, y = (frame[[frame.columns[place] for place in one]] for one in (inputs, labels))
    kind = like.kind if pictures else "features" if roles.holds == "features" else "signal"
    dataset = read_pair(values[pictures[0]] if pictures else X, y, like=replace(like, kind=kind))
    return replace(
        dataset,
        names=[f"{path} row {number}" for number, _ in rows],
        columns={name: cells[names.index(name)] for name in names if name == roles.group},
        reading=replace(dataset.reading, roles=roles, group=roles.group),
    )


def _is_picture(value: Any) -> bool:
    return isinstance(value, Image.Image) or getattr(value, "ndim", 0) > 1


def _by_split(data: Mapping[Any, Any]) -> dict[str, Any]:
    given = {SPLIT_WORDS.get(str(key).lower()): value for key, value in data.items()}
    if not given or None in given or len(given) < len(data):
        raise TorchcapsError(
            "A dict of data holds splits: train, and if you like validation and test, each once; "
            f"got {some([repr(key) for key in data]) or 'no keys'}. For one set, give (X, y)."
        )
    return {split: given[split] for split in SPLITS if split in given}


def _read_splits(data: Mapping[Any, Any], options: DataOptions, like: Reading) -> Dataset:
    parts: dict[str, Dataset] = {}
    for split, given in _by_split(data).items():
        try:
            part = parts[split] = read_in_memory(given, options, like)
        except TorchcapsError as error:
            raise TorchcapsError(f"In the {split} split: {error}") from error
        if len(parts) == 1:
            like = replace(
                part.reading, kind=part.kind, task=like.task, mask_coding=like.mask_coding
            )
    if any(part.masks is not None for part in parts.values()):
        raise TorchcapsError("With masks, give every split as (X, y).")
    return _joined(parts)


def _joined(splits: Mapping[str, Dataset]) -> Dataset:
    parts = list(splits.values())
    labels = list(parts[0].labels)
    targets = []
    several = any(part.multi_label for part in parts)
    for part in parts:
        known = {label_key(label): label for label in labels} | {label: label for label in labels}
        own = [known.get(label) or known.get(label_key(label), label) for label in part.labels]
        labels += [label for label in own if label not in known]
        places = {label: place for place, label in enumerate(labels)}
        targets.append(np.array([places[label] for label in own], dtype=np.int64))
    for place, part in enumerate(parts):
        numbers = targets[place]
        if several:
            targets[place] = np.zeros((len(part), len(labels)), dtype=bool)
            targets[place][:, numbers] = multi_hot(part.targets, len(numbers))
        else:
            targets[place] = numbers[part.targets]
    return replace(
        parts[0],
        inputs=_joined_inputs(splits),
        targets=np.concatenate(targets),
        labels=tuple(labels),
        splits=members_of_splits(np.repeat(list(splits), [len(part) for part in parts])),
        names=[f"{split} {name}" for split, part in splits.items() for name in part.names or ()],
        columns={
            name: [cell for part in parts for cell in part.columns[name]]
            for name in parts[0].columns
            if all(name in part.columns for part in parts)
        },
    )


def _joined_inputs(splits: Mapping[str, Dataset]) -> Any:
    inputs = [part.inputs for part in splits.values()]
    forms = {
        split: f"{part.kind}s" if isinstance(one, list) else f"{part.kind}s of {one.shape[1:]}"
        for (split, part), one in zip(splits.items(), inputs, strict=True)
    }
    kinds = {part.kind for part in splits.values()}
    if kinds == {"features"}:
        if len({frozenset(one.dtype.names) for one in inputs}) > 1:
            raise TorchcapsError("The splits must have the same columns.")
        names = inputs[0].dtype.names
        return frame_rows({name: np.concatenate([one[name] for one in inputs]) for name in names})
    arrays = not any(isinstance(one, list) for one in inputs)
    alike = kinds == {"image"} or (
        arrays and len({one.shape[1] for one in inputs}) == len(kinds) == 1
    )
    if (
        arrays
        and alike
        and (len({*forms.values()}) > 1 or any(isinstance(one, StoredArrays) for one in inputs))
    ):
        stored = StoredArrays()
        stored.has_alpha = any(getattr(one, "has_alpha", False) for one in inputs)
        for image in (image for one in inputs for image in one):
            stored.append(image)
        return stored
    if len({*forms.values()}) > 1:
        raise TorchcapsError(f"The splits must hold the same form of input; got {forms}.")
    if isinstance(inputs[0], list):
        return type(inputs[0])(example for one in inputs for example in one)
    if len({one.dtype for one in inputs}) > 1 and splits[min(splits)].kind == "image":
        raise TorchcapsError(
            "Some splits hold images as bytes and others do not, so their scales may differ. "
            "Give all the same dtype."
        )
    return np.concatenate(inputs)
