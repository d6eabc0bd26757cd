"""Examples with labels or masks in .npz and .npy files: which array is which, by name and shape."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from torchcaps.data.dataset import SPLITS, Dataset, members_of_splits
from torchcaps.data.features import are_features, by_position
from torchcaps.data.file_kinds import is_narrow, kind_of_mask, kind_of_shape
from torchcaps.data.file_names import SPLIT_WORDS
from torchcaps.data.formats.arrays import ArrayFile, is_array_file, list_arrays
from torchcaps.data.formats.recordings import without_gaps
from torchcaps.data.labels import encode_names, label_key
from torchcaps.data.layouts.proposal import Scan
from torchcaps.data.load.series import as_inputs
from torchcaps.data.messages import counted, held_back, plural, some
from torchcaps.data.reading import Reading
from torchcaps.data.scans.masks import Pair, read_pairs
from torchcaps.data.scans.volumes import stored_volumes
from torchcaps.data.stored import StoredArrays, check_room
from torchcaps.errors import TorchcapsError, logger, warn

_IMAGES = {"x", "xs", "images", "image", "imgs", "img", "data", "inputs", "features"}
_IMAGES |= {"signals", "series", "volumes", "scans"}
_LABELS = {"y", "ys", "labels", "label", "targets", "target", "lbls"}
_MASKS = {"mask", "masks", "seg", "segmentation", "segmentations"}
_CLASS_NAMES = {"classes", "class_names", "label_names", "target_names"}


class _Part(NamedTuple):
    """Arrays of equal length."""

    split: str
    images: ArrayFile
    labels: ArrayFile
    columns: dict[str, ArrayFile]


def are_labelled(scan: Scan) -> bool:
    """Whether the arrays are examples with their labels, rather than notes on other data."""
    with suppress(TorchcapsError), held_back():
        return bool(_parts(_gather(scan), scan.path))
    return False


def read_arrays(scan: Scan, reading: Reading) -> Dataset:
    """Read an .npz, a folder of arrays, or one array together with those beside it."""
    arrays, path, options = _gather(scan), scan.path, scan.options
    parts = _parts(arrays, path)
    used = {one for part in parts for one in (part.images, part.labels)}
    others = [
        one for one in arrays if one not in used and "_".join(_words(one)) not in _CLASS_NAMES
    ]
    unused = {one.key: "an array that is neither input nor label" for one in others}
    wanted, stacks = reading.kind, [part.images for part in parts]
    if len(parts[0].labels.shape) > 2:
        kind = kind_of_mask(parts[0].labels.shape[1:], wanted)
        read = read_pairs(_pairs(parts), kind, str(path.resolve()), options, reading.mask_coding)
        reading = replace(reading, mask_coding=read.reading.mask_coding)
        return replace(read, reading=reading, unused=unused)
    kind = kind_of_shape(stacks[0].shape[1:], wanted, path.name)
    flat = len(stacks[0].shape) == 2 and stacks[0].dtype.kind in "buif" and all(stacks[0].shape)
    if flat and len({one.shape[1:] for one in stacks}) == 1:
        kind = "features" if are_features(stacks[0].read(), wanted) else kind
    for part in parts:
        axes = ""
        if len(part.images.shape) == 4 and kind == "image":
            side = "last" if part.images.channels_last else "first"
            axes = f", {counted(part.images.channels, 'channel')} {side}"
        images = f"{part.images} {part.images.shape}{axes}"
        logger.info(f"{plural(kind).title()} from {images}; labels from {part.labels.key}.")
    labels, targets = _targets(parts, arrays, path)
    counts = [part.images.shape[0] for part in parts]
    splits = np.repeat([part.split for part in parts], counts)
    shared = sorted(set.intersection(*(set(part.columns) for part in parts)))
    return Dataset(
        kind=kind,
        source=str(path.resolve()),
        inputs=_READERS[kind](stacks),
        targets=targets,
        labels=labels,
        splits=members_of_splits(splits),
        columns={
            name: [cell for part in parts for cell in _strings(part.columns[name].read())]
            for name in shared
        },
        reading=reading,
        unused=unused,
    )


def input_arrays(arrays: Sequence[ArrayFile]) -> list[ArrayFile]:
    """Those that have the axes of examples; of these, the ones named so if there are any."""
    free = [one for one in arrays if not (_LABELS | _MASKS) & {*_words(one)}]
    stacks = [one for one in free if len(one.shape) > 2]
    stacks = stacks or [one for one in free if len(one.shape) == 2 and one.shape[1] > 1]
    stacks = stacks or [one for one in arrays if len(one.shape) > 2][: len(arrays) == 1]
    return [one for one in stacks if _IMAGES & set(_words(one))] or stacks


def _pairs(parts: Sequence[_Part]) -> Iterator[Pair]:
    for split, images, masks, _ in parts:
        for row, pair in enumerate(zip(images.rows(), masks.rows(), strict=True)):
            yield Pair(split, f"{images.key}[{row}]", *pair)


def _signals(stacks: Sequence[ArrayFile]) -> Any:
    signals, names = [], []
    for one in stacks:
        if one.dtype.kind not in "buif" or len(one.shape) > 3 or 0 in one.shape:
            raise TorchcapsError(f"{one} must be numbers of shape (signals, channels, length).")
        turned = len(one.shape) == 3 and is_narrow(one.shape[1:]) and one.shape[2] < one.shape[1]
        for row, values in enumerate(one.rows()):
            names.append(f"{one}[{row}]")
            signals.append(without_gaps(np.atleast_2d(values.T if turned else values), names[-1]))
    return as_inputs(signals, names)


def _features(stacks: Sequence[ArrayFile]) -> np.ndarray:
    return by_position(np.concatenate([one.read() for one in stacks]))


def _volumes(stacks: Sequence[ArrayFile]) -> StoredArrays:
    return stored_volumes(volume for one in stacks for volume in one.rows())


def _split_words(name: str) -> list[str]:
    """Of x_train, trainX, xtrain and Train-Images alike."""
    name = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()
    name = re.sub(
        r"\b([xy])(?=train|val|test)|(?<=train)(?=[xy]\b)|(?<=test)(?=[xy]\b)", r"\1 ", name
    )
    return re.findall(r"[^\W\d_]+", name)


def _words(one: ArrayFile) -> list[str]:
    """The words of an array's name. One that NumPy named goes by its file's."""
    return _split_words(one.path.stem if one.key == "arr_0" else one.key)


def _collection(path: Path) -> list[str]:
    """What a file's name says beyond split and role."""
    return [
        word
        for word in _split_words(path.stem)
        if word not in {*SPLIT_WORDS, *_IMAGES, *_LABELS, *_MASKS}
    ]


def _gather(scan: Scan) -> list[ArrayFile]:
    path = scan.path
    if not path.is_dir() and len(own := list_arrays(path)) != 1:
        return own
    files = list(filter(is_array_file, map(scan.path_of, scan.root.files)))
    if path.is_dir():
        return [one for file in files for one in list_arrays(file)]
    related, others = list(own), []
    for file in files:
        if file.name != path.name and _collection(file) == _collection(path):
            found = list_arrays(file)
            related += found if len(found) == 1 else []
        elif file.name != path.name and file.suffix.lower() == ".npy":
            with suppress(TorchcapsError):
                others += [one for one in list_arrays(file) if len(one.shape) < 3]
    # Beside photos.npy, groups.npy may be a column and y.npy the labels, but dogs_y.npy is neither.
    labelled = any(map(_named_labels, related))
    return related + [
        one for one in others if not (_named_labels(one) and (labelled or _collection(one.path)))
    ]


def _named_labels(one: ArrayFile) -> bool:
    return bool(_LABELS & set(_words(one))) and "_".join(_words(one)) not in _CLASS_NAMES


def _parts(arrays: list[ArrayFile], path: Path) -> list[_Part]:
    groups: dict[tuple[str | None, Path | None], list[ArrayFile]] = defaultdict(list)
    for one in arrays:
        # A file with several arrays is complete in itself, and may be one shard of a split.
        shard = one.path if sum(other.path == one.path for other in arrays) > 1 else None
        words = _words(one) + (_split_words(one.path.stem) if path.is_dir() else [])
        split = next((SPLIT_WORDS[word] for word in words if word in SPLIT_WORDS), None)
        groups[split, shard].append(one)
    groups = {key: group for key, group in groups.items() if input_arrays(group)}
    if not groups:
        raise TorchcapsError(
            f"{path} has no array of images, only {_listing(arrays)}. Save numbers of shape "
            "(images, height, width), with or without channels, or signals or volumes likewise."
        )
    if len({tuple(_collection(shard)) for _, shard in groups if shard}) > 1:
        shards = sorted({shard.name for _, shard in groups if shard})
        raise TorchcapsError(f"{path} holds several data sets: {some(shards)}. Give one as DATA.")
    presplit = any(split == "train" for split, _ in groups)
    parts = []
    for (split, _), group in groups.items():
        if split is None and presplit:
            warn(f"Ignoring {input_arrays(group)[0]}, since other arrays are named as the splits.")
        elif part := _part(split or "train", group, optional=split == "test" and len(groups) > 1):
            parts.append(part)
    return sorted(parts, key=lambda part: SPLITS.index(part.split))


def _part(split: str, group: list[ArrayFile], *, optional: bool) -> _Part | None:
    images, *rivals = input_arrays(group)
    if rivals:
        raise TorchcapsError(
            f"Besides {images}, {_listing(rivals)} could be the images. "
            "Name only one of them x or images, or give its file as DATA."
        )
    flat = [one for one in group if len(one.shape) in (1, 2) and one != images]
    flat = [one for one in flat if "_".join(_words(one)) not in _CLASS_NAMES]
    fitting = [one for one in flat if one.shape[0] == images.shape[0]]
    named = list(filter(_named_labels, flat))
    plain = [one for one in named if set(_words(one)) <= {*_LABELS, *SPLIT_WORDS}]
    # An unnamed array is taken from the images' own file only: beside them it may be anything.
    masks = [x for x in group if len(x.shape) > 2 and (_LABELS | _MASKS) & {*_words(x)}]
    masks = [one for one in masks if one != images]
    candidates = plain or named or masks or [one for one in fitting if one.path == images.path]
    if not (named or masks) and optional:
        warn(f"Ignoring {images}, which has no labels.")
        return None
    if len(candidates) != 1:
        problem = (
            f"could have its labels in {_listing(candidates)}" if candidates else "has no labels"
        )
        raise TorchcapsError(
            f"{images} {problem}. Put one array named y or labels beside it, such as y.npy "
            "for X.npy, or y_train for x_train."
        )
    labels = candidates[0]
    if labels.shape[0] != images.shape[0]:
        raise TorchcapsError(
            f"{labels} has {counted(labels.shape[0], 'label')}, but {images} has shape "
            f"{images.shape}. The first axis of both must count the images."
        )
    if optional and labels in flat and labels.dtype.kind in "if" and (labels.read() == -1).all():
        warn(f"Ignoring {images}, whose labels are all -1, and so are withheld.")
        return None
    columns = {
        "_".join(word for word in _words(one) if word not in SPLIT_WORDS): one
        for one in fitting
        if one != labels and one.shape[1:] in ((), (1,)) and not one.dtype.hasobject
    }
    return _Part(split, images, labels, columns)


def _listing(arrays: Sequence[ArrayFile]) -> str:
    shown = [f"{a.key} {'of Python objects' if a.dtype.hasobject else a.shape}" for a in arrays]
    return some(shown, 8) or "nothing"


def _store(stacks: Sequence[ArrayFile]) -> StoredArrays:
    if len({one.channels for one in stacks}) > 1:
        raise TorchcapsError(f"All splits must have the same channels; got {_listing(stacks)}.")
    check_room(sum(one.nbytes // (2 if one.dtype == np.float64 else 1) for one in stacks))
    stored = StoredArrays()
    for one in stacks:
        dtype = np.float32 if one.dtype.kind == "f" else one.dtype.newbyteorder("=")
        for index, image in enumerate(one.images()):
            with np.errstate(over="ignore"):
                image = image.astype(dtype, copy=False)
            if image.dtype.kind == "f" and not np.isfinite(image).all():
                raise TorchcapsError(
                    f"{one} has NaN or infinity in image {index}. Replace such values, "
                    "as np.nan_to_num does."
                )
            stored.append(image)
    return stored


_READERS = {"image": _store, "signal": _signals, "volume": _volumes, "features": _features}


def _targets(
    parts: Sequence[_Part], arrays: Sequence[ArrayFile], path: Path
) -> tuple[tuple[str, ...], np.ndarray]:
    listed = [one for one in arrays if "_".join(_words(one)) in _CLASS_NAMES]
    names = next((_strings(one.read()) for one in listed if one.dtype.kind in "US"), [])
    by_part = [_labels(part.labels, names) for part in parts]
    examples = [labels for rows in by_part for labels in rows]
    several = any(len(labels) != 1 for labels in examples)
    spellings = [{label for row in set(rows) for label in row} for rows in by_part]
    return encode_names(examples, spellings, several=several, source=path.name)


def _labels(one: ArrayFile, names: Sequence[str]) -> list[tuple[str, ...]]:
    """Of each image. Numbers stand for `names`, if these cover them."""
    values = one.read()
    if values.dtype.kind not in "buifUS":
        raise TorchcapsError(f"{one} must hold whole numbers or strings; got {values.dtype}.")
    if values.dtype.kind == "f":
        if not (known := np.isfinite(values)).all():
            raise TorchcapsError(
                f"{one} has {values[~known][0]} as the label of example "
                f"{np.argwhere(~known)[0][0]}. Labels are numbers or strings, never NaN."
            )
        if ((np.abs(values) < 2**53) & (values == values.round())).all():
            values = values.astype(np.int64)
    by_number = {str(number): name for number, name in enumerate(names)}
    rows: list[tuple[str, ...]]
    if values.size == len(values):
        rows = [(cell,) for cell in _strings(values)]
    elif values.dtype.kind in "bui" and np.isin(values, (0, 1)).all():
        rows = [tuple(map(str, np.flatnonzero(row))) for row in values]
    else:
        raise TorchcapsError(
            f"{one} must hold one label per image, or a column of 0 and 1 for each class; "
            f"got other values in shape {values.shape}."
        )
    spellings = {label for row in set(rows) for label in row}
    if blank := [label for label in spellings if not label_key(label)]:
        raise TorchcapsError(
            f"{one} has no label for image {rows.index((blank[0],))}. Give it one."
        )
    if spellings <= by_number.keys():
        return [tuple(by_number[label] for label in row) for row in rows]
    if names and values.dtype.kind not in "US":
        warn(
            f"Ignoring the names of the classes: they stand for 0 to {len(names) - 1}, but {one} "
            f"has {some(sorted(spellings - by_number.keys()))}. Number the classes from 0."
        )
    return rows


def _strings(values: np.ndarray) -> list[str]:
    cells = values.reshape(-1).tolist()
    return [one.decode(errors="replace") if isinstance(one, bytes) else str(one) for one in cells]
