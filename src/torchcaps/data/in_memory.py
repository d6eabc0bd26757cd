"""Data that a program holds: `(X, y)`, a data frame, a torch Dataset, or splits of these."""

import math
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from torchcaps.data.dataset import IN_MEMORY, SPLITS, DataOptions, Dataset, members_of_splits
from torchcaps.data.example_shape import ExampleShape
from torchcaps.data.file_kinds import has_input_suffix, kind_of_shape
from torchcaps.data.file_names import SPLIT_WORDS
from torchcaps.data.images.array_files import has_channels_last
from torchcaps.data.images.decoding import decode_image
from torchcaps.data.labels import label_key
from torchcaps.data.messages import counted, some
from torchcaps.data.scans.masks import Pair, kind_of_mask, read_pairs
from torchcaps.data.scans.volumes import stored_volumes
from torchcaps.data.signals.files import by_channel, without_gaps
from torchcaps.data.signals.recordings import stored_signals
from torchcaps.data.stored import StoredArrays
from torchcaps.data.tables.columns import Columns
from torchcaps.data.tables.examples import table_examples
from torchcaps.data.tables.profile import profile
from torchcaps.data.tables.records import as_cell
from torchcaps.data.tables.table import Table
from torchcaps.data.tables.words import LABEL, name_key
from torchcaps.data.targets import multi_hot
from torchcaps.errors import TorchcapsError, logger

_FORMS = "a name, a path, (X, y), a data frame, a torch Dataset of pairs, or a dict of splits"


def read_in_memory(data: Any, options: DataOptions, hint: Mapping[str, Any]) -> Dataset:
    """Any form of data but a path or a name."""
    hint = {**hint, "kind": options.kind} if options.kind else hint
    parts = data if isinstance(data, Mapping) else {"train": data}
    if parts and all(map(_has_masks, parts.values())):
        return _read_masks(parts, options, hint)
    if isinstance(data, Mapping):
        return _read_splits(data, options, hint)
    if hasattr(data, "columns"):
        return _read_frame(data, options, hint)
    if isinstance(data, tuple | list) and len(data) == 2:
        return read_pair(*data, hint=hint)
    if isinstance(data, np.ndarray | str | bytes | os.PathLike) or hasattr(data, "detach"):
        raise TorchcapsError(f"Got a {type(data).__name__} where {_FORMS} is needed. Give (X, y).")
    if not (hasattr(data, "__getitem__") or isinstance(data, Iterable)):
        raise TorchcapsError(f"DATA must be {_FORMS}; got {type(data).__name__}.")
    return _read_pairs(data, options, hint)


def _has_masks(data: Any) -> bool:
    """Whether it is (X, y) with a mask for each example."""
    y = data[1] if isinstance(data, tuple | list) and len(data) == 2 else None
    if isinstance(y, list | tuple):
        return bool(y) and _is_picture(y[0]) and np.size(as_array(y[0])) > 1
    return getattr(y, "ndim", 0) > 2


def _read_masks(data: Mapping[Any, Any], options: DataOptions, hint: Mapping[str, Any]) -> Dataset:
    pairs = []
    for split, (X, y) in _by_split(data).items():
        if len(X) != len(y) or not len(y):
            raise TorchcapsError(f"X has {len(X):,} examples, and y has {len(y):,} masks.")
        prefix = f"{split} " * (len(data) > 1)
        pairs += [Pair(split, f"{prefix}X[{n}]", X[n], as_array(y[n])) for n in range(len(y))]
    kind = kind_of_mask(np.shape(pairs[0].mask), hint.get("kind"))
    return read_pairs(pairs, kind, IN_MEMORY, options, hint)


def read_pair(
    X: Any, y: Any, *, input_shape: Any = None, hint: Mapping[str, Any] | None = None
) -> Dataset:
    """Examples and their labels. Labels are taken as they are, and no spellings are merged."""
    kind, inputs, reading = _inputs(X, input_shape, hint or {})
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


def _inputs(X: Any, input_shape: Any, hint: Mapping[str, Any]) -> tuple[str, Any, dict[str, Any]]:
    """The kind, `Dataset.inputs` and `Dataset.reading`."""
    X = as_array(X)
    if getattr(X, "ndim", None) == 1 or isinstance(X, list | tuple):
        X = [os.fspath(one) if isinstance(one, os.PathLike) else as_array(one) for one in X]
        sizes = {getattr(one, "shape", ()) for one in X}
        if any(isinstance(one, Image.Image) for one in X):
            return "image", _stored(X), {}
        if len(sizes) > 1 and min(map(len, sizes)) > 0:
            return *_unequal(X, kind_of_shape(max(sizes, key=math.prod), hint.get("kind"))), {}
    examples: Any = as_texts(X)
    if examples is None:
        try:
            examples = np.asarray(X)
            examples = examples if examples.dtype.kind in "buif" else examples.astype(np.float64)
        except (ValueError, TypeError) as error:
            raise TorchcapsError(
                f"X must hold texts, images, or numbers of one shape per example: {error}"
            ) from error
        if input_shape is None and hint.get("given_shape") == [*examples.shape[1:]]:
            input_shape = hint.get("input_shape")
    elif hint.get("kind") != "text" and all(map(has_input_suffix, examples)):
        return "image", [str(Path(one).expanduser().absolute()) for one in examples], {}
    shape = ExampleShape.of(examples, input_shape, hint.get("kind"))
    if input_shape is None and shape.kind != "text" and 1 not in shape.given[1:2]:
        kind_of_shape(shape.given, hint.get("kind"), "X")  # For the log.
    reading: dict[str, Any] = {"fixed_range": True} if shape.kind == "image" else {}
    if input_shape is not None:
        sides = [int(side) for side in np.atleast_1d(input_shape)]
        reading |= {"given_shape": list(shape.given), "input_shape": sides}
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


def _read_pairs(data: Any, options: DataOptions, hint: Mapping[str, Any]) -> Dataset:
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
        return _read_masks({"train": (X, y)}, options, hint)
    dataset = read_pair(X, y, hint=hint)
    while not hasattr(data, "classes") and hasattr(data, "dataset"):  # A Subset.
        data = data.dataset
    names = {str(number): str(name) for number, name in enumerate(getattr(data, "classes", ()))}
    if names.keys() >= {*dataset.labels} and len({*names.values()}) == len(names):
        return replace(dataset, labels=tuple(names[label] for label in dataset.labels))
    return dataset


def _read_frame(frame: Any, options: DataOptions, hint: Mapping[str, Any]) -> Dataset:
    """As a table in a file; but numbers alone are features, and a column may hold images."""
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
    columns = Columns(table)
    labels = [place for place, name in enumerate(names) if name_key(name) in LABEL]
    labels = columns.hinted(hint, "label_columns", quiet=True) or labels
    if options.label_column:
        labels = columns.find(options.label_column, "label_column")
    groups = columns.find([options.group_column], "group_column") if options.group_column else []
    aside = {*labels, *groups, *(p for p, n in enumerate(names) if name_key(n) in ("id", "index"))}
    features = pictures[:1] or [place for place in range(len(names)) if place not in aside]
    worded = [place for place in features if np.asarray(values[place][0]).dtype.kind not in "buif"]
    if not labels and len(worded) == 1 < len(features) - 1 and profile(cells[worded[0]]).repeats:
        labels, features, worded = worded, [one for one in features if one not in worded], []
    if options.text_column or not (pictures or (features and not worded)):
        return table_examples([("train", table)], options, hint, IN_MEMORY)
    if not labels:
        raise columns.ask("has no column named label, class, target or y", "label_column")
    if not pictures:  # In the order of training, whatever this frame's.
        features = columns.hinted(hint, "text_columns") or features
    logger.info(
        f"Inputs from {columns.describe(features)}, labels from {columns.describe(labels)}."
    )
    X = values[pictures[0]] if pictures else np.column_stack([values[one] for one in features])
    dataset = read_pair(X, frame[[frame.columns[place] for place in labels]], hint=hint)
    chosen = {"text_columns": features, "label_columns": labels, "columns": range(len(names))}
    reading = {key: [names[place] for place in places] for key, places in chosen.items()}
    return replace(
        dataset,
        names=[f"{path} row {number}" for number, _ in rows],
        columns={names[place]: cells[place] for place in groups},
        reading={**dataset.reading, **reading, "header": True},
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


def _read_splits(data: Mapping[Any, Any], options: DataOptions, hint: Mapping[str, Any]) -> Dataset:
    parts: dict[str, Dataset] = {}
    for split, given in _by_split(data).items():
        try:
            part = parts[split] = read_in_memory(given, options, hint)
        except TorchcapsError as error:
            raise TorchcapsError(f"In the {split} split: {error}") from error
        if len(parts) == 1:
            hint = {**hint, **part.reading, "kind": part.kind}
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
        return [example for one in inputs for example in one]
    if len({one.dtype for one in inputs}) > 1 and splits[min(splits)].kind == "image":
        raise TorchcapsError(
            "Some splits hold images as bytes and others do not, so their scales may differ. "
            "Give all the same dtype."
        )
    return np.concatenate(inputs)
