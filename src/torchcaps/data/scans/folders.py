"""A folder of pictures or volumes beside one of their masks, with or without splits."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from torchcaps.data.class_folders import MASK_WORDS
from torchcaps.data.dataset import SPLITS, DataOptions, Dataset
from torchcaps.data.file_kinds import kind_of_file, stem_of, wanted_kind
from torchcaps.data.file_names import IMAGE_WORDS, SPLIT_WORDS, folders_in, split_of, walk, words_of
from torchcaps.data.images.files import has_image_suffix, is_npy
from torchcaps.data.messages import counted, some
from torchcaps.data.scans.masks import Pair, kind_of_mask, read_pairs
from torchcaps.data.tables.folder import holds_tables
from torchcaps.errors import TorchcapsError, logger, option, warn

_INPUT_WORDS = IMAGE_WORDS | {"volumes", "scans", "frames", "inputs"}
_NEUTRAL = {*SPLIT_WORDS, "tr", "ts", "ground", "class", "original", "input"}
# What a name may have beyond the other's: a_mask.png, mask_a.png, or nnU-Net's a_0000.nii.gz.
_WORD = "(?:masks?|seg|segmentation|gt|labels?|image|img|volume)"
_AFFIXES = re.compile(rf"^{_WORD}[-_ .]*(?=.)|(?<=.)[-_ .]+(?:{_WORD}|0000)$")
_DEPTH = 2


def holds_masks(path: Path) -> bool:
    return path.is_dir() and next(_folder_pairs(path, _DEPTH), None) is not None


def read_mask_folders(path: Path, options: DataOptions, hint: Mapping[str, Any]) -> Dataset:
    root, pairs = path.resolve(), []
    for inputs, masks in _folder_pairs(root, _DEPTH):
        pairs += _paired(root, inputs, masks)
    pairs.sort(key=lambda pair: SPLITS.index(pair.split))
    if not (options.task or hint) and holds_tables(root):
        logger.info(f"Taking the masks, not the table. {option('task', 'classify')} takes that.")
    wanted, first = wanted_kind(options, hint), pairs[0]
    if is_npy(first.mask):
        from torchcaps.data.images.array_files import list_arrays

        kind = kind_of_mask(list_arrays(first.mask)[0].shape, wanted)
    else:
        kind = kind_of_file(first.mask, wanted or "volume")
    return read_pairs(pairs, kind, str(root), options, hint, _class_names(root))


def _folder_pairs(folder: Path, depth: int) -> Iterator[tuple[Path, Path]]:
    """Such as images/ and masks/, train_images/ and train_masks/, or imagesTr/ and labelsTr/."""
    inner, found = folders_in(folder), False
    for masks in inner:
        own = {*words_of(masks.name)}
        if not (own & MASK_WORDS and own <= MASK_WORDS | _NEUTRAL and any(_files(masks))):
            continue
        for inputs in inner:
            theirs = {*words_of(inputs.name)}
            alike = _split([inputs.name]) == _split([masks.name])
            named = theirs & _INPUT_WORDS and theirs <= _INPUT_WORDS | _NEUTRAL
            if alike and named and any(_files(inputs)):
                inner, found = [one for one in inner if one != inputs], True
                yield inputs, masks
                break
    for one in inner if depth and not found else ():
        if split_of(one) or len(inner) == 1:
            yield from _folder_pairs(one, depth - 1)


def _files(folder: Path) -> Iterator[Path]:
    return (Path(file) for file in walk(folder) if has_image_suffix(file) or is_npy(file))


def _split(folders: Any) -> str:
    named = (split_of(one) or ("test" if "ts" in words_of(one) else None) for one in folders)
    return next(filter(None, named), "train")


def _paired(root: Path, inputs: Path, masks: Path) -> list[Pair]:
    def key(file: Path, home: Path) -> tuple[str, str]:
        stem = _AFFIXES.sub("", stem_of(file).casefold())
        return str(file.parent.relative_to(home)).casefold(), stem

    candidates = defaultdict(list)
    for mask in _files(masks):
        candidates[key(mask, masks)].append(mask)
    pairs, lacking = [], []
    for file in _files(inputs):
        found, name = candidates[key(file, inputs)], file.relative_to(root)
        found = [one for one in found if stem_of(one) == stem_of(file)] or found
        if len(found) > 1:
            raise TorchcapsError(f"{file} has several masks: {some(found)}. Keep one.")
        if found:
            pairs.append(Pair(_split(name.parts[:-1]), name.as_posix(), file, found[0]))
        elif _split(name.parts[:-1]) != "test" or _split([masks.name, masks.parent.name]) == "test":
            lacking.append(name.as_posix())
        else:
            lacking += [name.as_posix()] * (masks / file.parent.relative_to(inputs)).exists()
    if lacking or not pairs:
        raise TorchcapsError(
            f"{masks} has no mask for {some(lacking) or inputs}. Give each input a mask of its own "
            "name, or move it away."
        )
    used = {pair.mask for pair in pairs}
    if spare := [one.name for found in candidates.values() for one in found if one not in used]:
        warn(f"Ignoring {counted(len(spare), 'mask')} without an input in {inputs}: {some(spare)}.")
    return pairs


def _class_names(root: Path) -> dict[int, str]:
    """From dataset.json, where the Decathlon has names by value, and nnU-Net values by name."""
    with suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
        labels = json.loads((root / "dataset.json").read_bytes())["labels"].items()
        pairs = ((key, one) if key.isdecimal() else (one, key) for key, one in labels)
        return {int(value): str(name) for value, name in pairs}
    return {}
