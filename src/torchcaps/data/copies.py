"""Examples that are copies of one another, and flatter a figure from both sides of a split."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import combinations

import numpy as np
from PIL import Image

from torchcaps.data.dataset import SPLITS, Dataset
from torchcaps.errors import warn

_CHANGE = (
    r"(?:aug(?:mented)?|(?:[hv]|horizontal_|vertical_)?flip(?:ped)?|mirror(?:ed)?|copy"
    r"|rot(?:ated?|ation)?(?:_by)?|zoom(?:ed)?|shift(?:ed)?|translation|crop(?:ped)?|nois[ey]"
    r"|blur(?:red)?|bright(?:ness)?)"
)
_AUGMENTED = (
    re.compile(r"(.+)_[a-z]{3,4}\.rf\.[0-9a-f]{16,}"),  # As Roboflow exports them.
    re.compile(rf"(.+?)[-_ .]+{_CHANGE}(?![a-z]).*"),
    re.compile(rf"{_CHANGE}(?:[-_ ]?\d+(?=[-_ ].))?[-_ ]+(.+)"),
)
_SIDE = 32
_NEIGHBOURS = 4
# Of the difference between two thumbnails, over their contrast. Saving a JPEG again stays below.
_TOLERANCE = 0.04


def copy_groups(dataset: Dataset) -> np.ndarray:
    """For each example, the first that it is a copy of, or itself.

    Copies have the same content. Among image files of one class they may also be named as
    augmented copies are, or be the same picture mirrored, turned, resized or brightened.
    """
    _, firsts, inverse = np.unique(dataset.digests, return_index=True, return_inverse=True)
    groups = firsts[inverse]
    if dataset.lists_files:
        return joined_groups(groups, _named_alike(dataset))
    if getattr(dataset.inputs, "files", None):
        return joined_groups(groups, [*_named_alike(dataset), *_looking_alike(dataset, firsts)])
    return groups


def joined_groups(groups: np.ndarray, pairs: Iterable[tuple[int, int]]) -> np.ndarray:
    """`groups`, in the form of `copy_groups`, with those of each pair of examples made one."""
    leaders = groups.tolist()

    def leader(index: int) -> int:
        while leaders[index] != index:
            leaders[index] = leaders[leaders[index]]
            index = leaders[index]
        return index

    for pair in pairs:
        first, second = sorted(map(leader, pair))
        leaders[second] = first
    return np.array([leader(index) for index in range(len(leaders))])


def warn_of_copies(
    dataset: Dataset,
    split: Mapping[str, np.ndarray],
    groups: np.ndarray,
    outcome: str = "which flatter its figures",
) -> None:
    """`groups` are those of `copy_groups`."""
    for earlier, later in combinations([name for name in SPLITS if name in split], 2):
        copies = split[later][np.isin(groups[split[later]], groups[split[earlier]])]
        if len(copies):
            original = split[earlier][groups[split[earlier]] == groups[copies[0]]][0]
            equal = dataset.digests[original] == dataset.digests[copies[0]]
            warn(
                f"The {later} split has duplicates of {earlier} examples, {len(copies):,} of its "
                f"{len(split[later]):,}, {outcome}. For one, "
                f"{dataset.name(copies[0])} {'equals' if equal else 'seems an altered copy of'} "
                f"{dataset.name(original)}."
            )


def _named_alike(dataset: Dataset) -> Iterator[tuple[int, int]]:
    families = defaultdict(list)
    for index, name in enumerate(dataset.names or ()):
        stem = name.rpartition("/")[2].lower()
        stem = stem.rpartition(".")[0] or stem
        original = next((match[1] for form in _AUGMENTED if (match := form.fullmatch(stem))), stem)
        families[original, dataset.targets[index].tobytes()].append((stem, index))
    for (original, _), family in families.items():
        stems = {stem for stem, _ in family}
        # cat_aug_1 and cat_aug_2 do not say which cat they are of.
        if len(stems) > 1 and (original in stems or re.search(r"\d", original)):
            yield from ((family[0][1], index) for _, index in family[1:])


def _looking_alike(dataset: Dataset, distinct: np.ndarray) -> Iterator[tuple[int, int]]:
    """A tree finds the few candidates by what no turn changes, and their thumbnails decide."""
    from scipy.spatial import KDTree

    def outline(index: int) -> np.ndarray:
        coarse = _thumbnail(dataset.inputs[index]).reshape(8, _SIDE // 8, 8, -1).mean((1, 3))
        return np.mean(_turns(coarse), axis=0)[np.triu_indices(4)]

    outlines = np.array([outline(index) for index in distinct])
    textured = outlines.any(1)
    distinct, outlines = distinct[textured], outlines[textured]
    if len(distinct) < 2:
        return
    _, nearest = KDTree(outlines).query(outlines, _NEIGHBOURS + 1, distance_upper_bound=_TOLERANCE)
    found = {
        (min(a, b), max(a, b)) for a, row in enumerate(nearest.tolist()) for b in row if a != b
    }
    for one, other in (distinct[[a, b]].tolist() for a, b in found if b < len(distinct)):
        if np.array_equal(dataset.targets[one], dataset.targets[other]):
            gaps = _turns(_thumbnail(dataset.inputs[one])) - _thumbnail(dataset.inputs[other])
            if np.square(gaps).mean((1, 2)).min() < _TOLERANCE**2:
                yield one, other


def _thumbnail(pixels: np.ndarray) -> np.ndarray:
    """Grey, with mean 0 and deviation 1. All zeros if it is flat."""
    grey = Image.fromarray(pixels[: 3 if len(pixels) > 2 else 1].sum(0, dtype=np.float32))
    small = np.asarray(grey.resize((_SIDE, _SIDE), Image.Resampling.BILINEAR))
    deviation = small.std()
    return (small - small.mean()) / deviation if deviation > 1e-4 * abs(small.mean()) else 0 * small


def _turns(square: np.ndarray) -> np.ndarray:
    """All eight ways to turn and mirror it."""
    steps = (1, -1)
    return np.array([one[::y, ::x] for one in (square, square.T) for y in steps for x in steps])
