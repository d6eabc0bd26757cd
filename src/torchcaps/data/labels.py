"""From the labels of examples, as they are spelled, to classes and targets."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np

from torchcaps.data.formats import limits
from torchcaps.data.messages import quoted, some
from torchcaps.data.unicode import normal_form
from torchcaps.errors import TorchcapsError, option, warn

_YES = {*"1ytx✓✔√是有对", "yes", "true", "ja", "oui", "sí", "wahr"}
_NO = {*"0nf-否无", "", "no", "false", "不是", "nein", "non", "falsch"}
_INVISIBLE = re.compile("[\0\u200b\u2060\ufeff]")
_SPACE = re.compile(r"(?<!\d) | (?!\d)")
_WHOLE = re.compile(r"([+-]?\d+)\.0+")
_MISSING = {"na", "n/a", "#n/a", "nan", "null", "?"}
_STOPS = ".,;:!?。、"


def tidy_label(label: str) -> str:
    """Without needless spaces, and 1 for 1.0."""
    label = " ".join(normal_form("NFC", _INVISIBLE.sub("", label)).split())
    whole = _WHOLE.fullmatch(label)
    return whole[1] if whole else label


def label_key(label: str) -> str:
    """The form under which two spellings of a label are the same.

    >>> label_key(" Sci Tech") == label_key("scitech"), label_key("1.0") == label_key("1")
    (True, True)
    """
    return _SPACE.sub("", tidy_label(normal_form("NFKC", label)).casefold())


def as_flag(cell: str) -> bool | None:
    """Whether a cell says yes or no. None if it says something else."""
    key = label_key(cell)
    return True if key in _YES else False if key in _NO else None


def cased_letters(files: Iterable[Collection[str]]) -> list[str]:
    """The keys of the one-letter labels that some file has in both cases.

    Cat and cat are a slip, but A and a are how letters are told apart. Y, y, N and n are answers.

    Example:
        >>> cased_letters([{"A", "a", "B", "Cat", "cat"}, {"b"}]), cased_letters([{"Y", "y", "N"}])
        (['a'], [])
    """
    cased = set()
    for spellings in files:
        if {as_flag(label) for label in spellings} != {True, False}:
            letters = {tidy for tidy in map(tidy_label, spellings) if len(tidy) == 1}
            cased |= {label_key(one) for one in letters if one.isupper() and one.lower() in letters}
    return sorted(cased)


def without_stops(rows: Sequence[Any]) -> list[Any]:
    """The labels of each row, without a stray mark at the end of one that also stands without it.

    >>> without_stops([["good."], None, ["Good"], ["U.S."]])
    [['good'], None, ['Good'], ['U.S.']]
    """
    bare = {
        label: label.rstrip(_STOPS + " ") for label in {one for row in rows for one in row or ()}
    }
    keys = {*map(label_key, bare)}
    slips = {a: b for a, b in bare.items() if b and a.rstrip() != b and label_key(b) in keys}
    if not slips:
        return list(rows)
    warn(f"Taking {some([*map(quoted, sorted(slips))])} without the mark at the end.")
    return [row and [slips.get(label, label) for label in row] for row in rows]


def class_key(label: str, cased: Collection[str]) -> str:
    """`label_key`, except that the letters of `cased` keep their case."""
    key = label_key(label)
    return key.upper() if key in cased and label.isupper() else key


def encode_labels(
    examples: Sequence[Sequence[str]],
    *,
    several: bool,
    source: str,
    also: Sequence[str] = (),
    cased: Collection[str] = (),
) -> tuple[tuple[str, ...], np.ndarray]:
    """The classes in natural order, each by its commonest spelling, and `Dataset.targets`.

    Args:
        examples: The labels of each. Unless `several`, they are all the same label.
        also: Classes that exist even if no example has them.
        cased: From `cased_letters`.
    """
    counts = Counter(chain(chain.from_iterable(examples), also))
    spellings = defaultdict(list)
    for spelling in sorted(counts):
        spellings[class_key(spelling, cased)].append(spelling)
    names, merges = {}, []
    for key, alike in spellings.items():
        tidy: Counter[str] = Counter()
        for spelling in alike:
            tidy[tidy_label(spelling)] += counts[spelling]
        _, names[key] = max((count, name) for name, count in tidy.items())
        if len(alike) > 1:
            others = [quoted(spelling) for spelling in alike if spelling != names[key]]
            merges.append(f"{some(others)} as {quoted(names[key])}")
    if merges:
        more = f"; and {len(merges) - 8:,} more" if len(merges) > 8 else ""
        warn(f"Merging labels of {source} that differ in spelling: {'; '.join(merges[:8])}{more}.")

    if twins := [f"{key.upper()!r} and {key!r}" for key in cased if {key, key.upper()} <= {*names}]:
        warn(
            f"Keeping {some(twins, 3)} as different classes of {source}. "
            "If they are the same, spell them alike."
        )
    _warn_of_slips(names, source)

    keys = sorted(names, key=natural)
    index = {spelling: place for place, key in enumerate(keys) for spelling in spellings[key]}
    labels = tuple(names[key] for key in keys)
    return labels, _targets(examples, index, labels, source, several=several)


def _targets(
    examples: Sequence[Sequence[str]],
    index: Mapping[str, int],
    labels: Sequence[str],
    source: str,
    *,
    several: bool,
) -> np.ndarray:
    if not several:
        return np.array([index[example[0]] for example in examples], dtype=np.int64)
    if len(examples) * len(labels) > limits.MAX_TARGETS:
        raise TorchcapsError(
            f"{source} has {len(labels):,} labels for {len(examples):,} examples, whose product "
            f"is beyond the limit of {limits.MAX_TARGETS:,}. Check {option('label_column')}."
        )
    targets = np.zeros((len(examples), len(labels)), dtype=bool)
    rows = np.repeat(np.arange(len(examples)), [len(example) for example in examples])
    targets[rows, [index[label] for label in chain.from_iterable(examples)]] = True
    return targets


def encode_names(
    examples: Sequence[Sequence[str]],
    side_by_side: Iterable[Iterable[str]],
    *,
    several: bool,
    source: str,
) -> tuple[tuple[str, ...], np.ndarray]:
    """`encode_labels`, but A and a are two classes if they stand in one group of `side_by_side`.

    Folders train/Cat and test/cat are one class. Folders A and a, as of letters, are meant as two.
    """
    spellings = defaultdict(set)
    for group, names in enumerate(side_by_side):
        for name in names:
            spellings[group, label_key(name)].add(tidy_label(name))
    twins = {" and ".join(map(quoted, sorted(one))) for one in spellings.values() if len(one) > 1}
    if not twins:
        return encode_labels(examples, several=several, source=source)
    warn(
        f"Keeping {some(sorted(twins), 3)} as different classes of {source}. "
        "If they are the same, spell them alike."
    )
    tidy = {name: tidy_label(name) for name in {name for example in examples for name in example}}
    labels = tuple(sorted(set(tidy.values())))
    index = {name: labels.index(label) for name, label in tidy.items()}
    return labels, _targets(examples, index, labels, source, several=several)


def _warn_of_slips(names: Mapping[str, str], source: str) -> None:
    """Labels that may well be meant, and so are kept."""
    slips = [
        quoted(name)
        for key, name in names.items()
        if key in _MISSING
        or (key == "-" and "+" not in names)
        or (key[-1] in _STOPS and key.rstrip(_STOPS) in names)
    ]
    if slips:
        warn(
            f"Keeping {some(slips)} among the labels of {source}. If that is a missing value or "
            "another label with a stray mark, blank or mend its cells."
        )


def natural(key: str) -> tuple[object, ...]:
    """Numbers by value, and class2 before class10."""
    if re.fullmatch(r"[-+]?\d+(\.\d+)?", key):
        return 0, float(key), key
    parts = re.split(r"(\d+)", key)
    return 1, [float(part) if place % 2 else part for place, part in enumerate(parts)], key
