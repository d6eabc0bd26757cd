"""What the values in a set of masks mean: decided once, stored in the run, and replayed."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from torchcaps.data.formats.volumes import Mask
from torchcaps.data.messages import some
from torchcaps.data.options import DataOptions
from torchcaps.data.questions import Question
from torchcaps.data.scans import mask_edges
from torchcaps.errors import TorchcapsError, logger, option, warn

MAX_CLASSES = 200
_VOID = 255  # As in Pascal VOC and Cityscapes.
_EXAMINED = 3  # masks with the most values, in which to look for blur and for objects


@dataclass(frozen=True, kw_only=True)
class MaskCoding:
    """How masks spell classes.

    Attributes:
        values: Of each class. The first is the background.
        void: The value of the pixels that count for no class.
        labels: The name of each class.
        colours: Whether values are 0xRRGGBB.
        palette: The colours of the values, if these are places in one.
        by_colour: Whether a file with another palette is read by its colours.
        objects: Whether each object has a value of its own, all of which become 1.
        edges: "blurred" if the training masks were. With "halved", only masks of black and white
            are sharpened.
        as_stored: Whether masks match their scans voxel by voxel, whatever their affines say.
    """

    values: list[int]
    void: int | None
    labels: list[str]
    colours: bool
    palette: list[int] | None
    by_colour: bool = False
    objects: bool = False
    edges: Literal["sharp", "blurred", "halved"] = "halved"
    as_stored: bool = False

    def spelled(self, value: int) -> str:
        return f"#{value:06x}" if self.colours else str(value)

    def recoded(self, mask: Mask) -> Mask:
        """In the coding's own values. Those that it does not know are left for the caller."""
        if self.edges == "halved":
            return mask_edges.halved(mask)
        mask = self._unified(mask)
        if self.objects:
            return Mask(np.where(mask.values == self.void, mask.values, mask.values != 0))
        levels = self.values if self.void is None or self.void < 0 else [*self.values, self.void]
        if mask.colours != self.colours or not mask_edges.can_sharpen(levels):
            return mask
        if np.isin(mask.values, levels).all() or not (
            self.edges == "blurred" or mask_edges.is_blurred(mask)
        ):
            return mask
        # A new class must not pass for a blend.
        own = mask_edges.find_levels([mask], self.colours, areas_only=True)
        known = all(mask_edges.is_among(level, levels) for level in own)
        return mask_edges.sharpened(mask, levels) if known else mask

    def _unified(self, mask: Mask) -> Mask:
        """Whatever its palette, and whether it was saved as grey or as colours."""
        if mask.palette and self.by_colour:
            theirs = _colours_of(mask.palette)
            if not self.palette:
                values = theirs[mask.values]
                coloured = self.colours or bool((values % 0x10101).any())
                return Mask(values if coloured else values & 255, coloured)
            ours = _colours_of(self.palette)
            places = {ours[one]: one for one in (self.void, *self.values) if one in range(256)}
            moved = [n if one == ours[n] else places.get(one, n) for n, one in enumerate(theirs)]
            return Mask(np.array(moved, np.int32)[mask.values])
        return mask.in_colour() if self.colours else mask


def find_coding(
    masks: Sequence[Mask], options: DataOptions, class_names: Mapping[int, str]
) -> MaskCoding:
    """Goes through `masks` several times, and holds only one at a time."""
    coding, every = _storage(masks), range(len(masks))

    def unified(chosen: Iterable[int] = every) -> Iterator[Mask]:
        return (coding._unified(masks[one]) for one in chosen)

    present, border = [], Counter[int]()
    for mask in unified():
        present.append(np.unique(mask.values).tolist())
        for axis in range(mask.values.ndim):
            mask_edges.count_values(border, mask.values.take([0, -1], axis))
    fullest = sorted(every, key=lambda one: -len(present[one]))[:_EXAMINED]
    values = sorted({value for one in present for value in one})
    if not options.mask_values and any(map(mask_edges.is_blurred, unified(fullest))):
        values = _true_values(unified(), coding)
        coding, present = replace(coding, edges="blurred"), [values]

    void = _void(values, present, coding, options)
    values = [one for one in values if one != void]
    present = [[value for value in one if value not in (0, void)] for one in present]
    if options.mask_values or class_names or values[:1] != [0]:
        objects = options.mask_values == "objects"
    elif objects := _numbers_objects(present, unified(fullest), void):
        warn(
            "The masks seem to give each object a number of its own, so all objects are one "
            f"class. If each number is a class, give {option('mask_values', 'classes')}."
        )
    if objects:
        by_colour = coding.by_colour and not coding.palette
        coding = replace(coding, objects=True, by_colour=by_colour, colours=False, palette=None)
        return replace(coding, values=[0, 1], void=void, labels=["0", "1"])
    if values == [0, 1, 255] and max(map(len, present)) == 1:
        warn("Some masks mark the foreground with 1, and some with 255. Taking both alike.")
        values = [0, 255]
    if len(values) > MAX_CLASSES:
        raise TorchcapsError(
            f"The masks have {len(values):,} different values, and the limit is {MAX_CLASSES} "
            "classes. Give all objects of a class one value, and resize masks without "
            "interpolation. If all objects are of one class, give "
            f"{option('mask_values', 'objects')}."
        )
    values.sort(key=_background(values, border, coding, class_names).__ne__)
    labels = [class_names.get(one, "") for one in values]
    if len({*labels} - {""}) < len(labels):
        labels = [*map(coding.spelled, values)]
    return replace(coding, values=values, void=void, labels=labels)


def _colours_of(palette: list[int]) -> np.ndarray:
    """0xRRGGBB for each of the 256 places."""
    channels = np.array([*palette, *[0] * 768][:768]).reshape(256, 3)
    return (channels << [16, 8, 0]).sum(1).astype(np.int32)


def _storage(masks: Sequence[Mask]) -> MaskCoding:
    """A coding without classes: of grey levels, colours, or the places in one palette."""
    colours, palettes, used = False, set[tuple[int, ...]](), set[tuple[int, int]]()
    for mask in masks:
        colours |= mask.colours
        if mask.palette:
            palettes.add(tuple(mask.palette))
            places = np.unique(mask.values)
            used.update(
                zip(places.tolist(), _colours_of(mask.palette)[places].tolist(), strict=True)
            )
    palette = None
    # Programs that save few colours give each file a palette of its own, in any order.
    agree = len({place for place, _ in used}) == len({colour for _, colour in used}) == len(used)
    if palettes and not colours and (len(palettes) == 1 or agree):
        palette = [*max(palettes, key=len)]
        for place, colour in used:
            palette[3 * place : 3 * place + 3] = colour.to_bytes(3)
    else:
        colours |= any(colour % 0x10101 for _, colour in used)
    return MaskCoding(
        values=[],
        void=None,
        labels=[],
        colours=colours,
        palette=palette,
        by_colour=colours or bool(palettes),
        edges="sharp",
    )


def _true_values(masks: Iterator[Mask], coding: MaskCoding) -> list[int]:
    values = mask_edges.find_levels(masks, coding.colours)
    spelled = some([*map(coding.spelled, values)], 12)
    if not mask_edges.can_sharpen(values):
        raise TorchcapsError(
            "The masks are blurred, as by JPEG or by resizing, and their classes cannot be told "
            f"apart{f' (areas have the values {spelled})' * bool(values)}. Save them as PNG, and "
            "resize them without interpolation. If they are sharp already, give "
            f"{option('mask_values', 'classes')}."
        )
    warn(
        f"The masks are blurred, as by JPEG or by resizing. Taking the shades between {spelled} "
        "for those classes. If one is missing, save sharp masks as PNG."
    )
    return values


def _void(
    values: list[int], present: list[list[int]], coding: MaskCoding, options: DataOptions
) -> int | None:
    void: int | None = -1
    if (missing := options.missing_label) is not None:
        by_value = {coding.spelled(one): one for one in values}
        void = int(missing) if missing.lstrip("-").isdecimal() else by_value.get(missing.lower())
    elif len(values) > 2 and values[-1] == _VOID and not coding.colours:
        # Beside 0 and 128, it is a grey level like them. Beside 0, 1 and 2, it is no index.
        indices = values[-2] < max(32, min(2 * len(values), _VOID - 1))
        mixed = values == [0, 1, 255] and not any({1, 255} <= {*one} for one in present)
        void = (
            _VOID
            if (coding.palette and values[-2] < _VOID - 1) or (indices and not mixed)
            else void
        )
    if void is not None and void in values:
        logger.info(
            f"Pixels of the value {coding.spelled(void)} count for no class; "
            f"{option('missing_label', 'none')} makes them one."
        )
    return void


def _numbers_objects(present: list[list[int]], examined: Iterable[Mask], void: int | None) -> bool:
    """Whether each object has its own value. `present` has each mask's, without the background."""
    counts = [len(one) for one in present if one]
    if max(counts, default=0) < 5:
        return False
    from scipy import ndimage

    single, sizes = [], []
    for mask in examined:
        values = np.unique(mask.values)
        places = np.searchsorted(values, mask.values, "right")  # From 1.
        sizes.append(dict[int, float]())
        for place, box in enumerate(ndimage.find_objects(places)):
            if values[place] not in (0, void):
                region = places[box] == place + 1
                single.append(ndimage.label(region, np.ones([3] * region.ndim))[1] == 1)
                sizes[-1][values[place]] = np.log(region.sum())
    if np.mean(single) < 0.8:
        return False
    distinct = len({value for one in present for value in one})
    from_one = np.mean([one[-1] <= 1.1 * len(one) for one in present if one]) >= 0.9
    varying = len({*counts}) >= 4 and max(counts) >= 1.5 * min(counts)
    # Each organ is one piece too, but has about the same size in every scan.
    shared = [
        [one[value] for one in sizes] for value in sizes[0] if all(value in one for one in sizes)
    ]
    if len(sizes) > 1 and len(shared) >= 5 and 5 * np.var(shared, 1).mean() < np.var(shared) > 0.1:
        return False
    if (from_one and varying) or distinct > MAX_CLASSES:
        return True
    if np.median(counts) >= 8:
        raise Question(
            f"The masks have up to {max(counts)} values, and each marks a single object. Give "
            f"{option('mask_values', 'classes')} if each value is a class, or "
            f"{option('mask_values', 'objects')} if all objects are of one class.",
            [{"mask_values": "classes"}, {"mask_values": "objects"}],
        )
    return False


def _background(
    values: list[int], border: Counter[int], coding: MaskCoding, class_names: Mapping[int, str]
) -> int:
    """The class that is named so, or that lies along the borders, or else the lowest."""
    named = [one for one in values if class_names.get(one, "").casefold() == "background"]
    if named or not values:
        return next(iter(named), 0)
    outer = max(values, key=border.__getitem__)
    share = border[outer] / border.total()
    # An object may fill most of a picture, so 0 gives way only to white or a colour all around.
    if values[0] == 0:
        return outer if share >= 0.9 and (coding.colours or outer == 255) else 0
    return outer if share > 0.5 else values[0]
