"""The word and character n-grams of a text, which a model's linear part reads after its tokens."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain, pairwise
from typing import Any, Self

import numpy as np

from torchcaps.data import Dataset
from torchcaps.kinds.text import tokens

# Trained runs depend on these three, as they do on the tokeniser's version.
CHARACTER_SIZES = (2, 3, 4, 5)
LONGEST_TOKEN = 64  # In characters. The rest of a token gives no n-grams.
LARGEST_COUNT = 1000

# An n-gram's name begins with its sort.
_WORDS, _CHARACTERS = "w:", "c:"
_MOST_NGRAMS = 300_000
_MOST_KEPT = 1_000_000  # With those of earlier runs. An entry of `encode` must fit into int32.
_MOST_WEIGHTS = 2**24  # There is one for each n-gram and class.
_MOST_COUNTED = 5_000_000  # Characters. Of more, a sample shows which n-grams are common.
_MOST_REMEMBERED = 200_000


class Ngrams:
    """Finds known n-grams: tokens, pairs of tokens, and characters between two spaces.

    Args:
        names: In the order of their numbers, with those of tokens first.
        max_length: The most tokens that are read of a text.
    """

    def __init__(self, names: Sequence[str], tokeniser: tokens.Tokeniser, max_length: int) -> None:
        self.names, self._tokeniser, self._max_length = tuple(names), tokeniser, max_length
        self.of_words = sum(name.startswith(_WORDS) for name in names)
        self._numbers = {name: number for number, name in enumerate(names)}
        # Most pieces of text recur, so short ones are cut and looked up once.
        self._tokens: dict[str, list[str]] = {}
        self._spellings: dict[str, np.ndarray] = {}

    def extended(self, dataset: Dataset, train: np.ndarray) -> Self:
        """With the commonest n-grams of these examples too."""
        common = self.commonest([dataset.inputs[row] for row in train], len(dataset.labels))
        kept = list(dict.fromkeys([*common, *self.names]))[:_MOST_KEPT]
        kept.sort(key=lambda name: name.startswith(_CHARACTERS))
        return type(self)(kept, self._tokeniser, self._max_length)

    def model_arguments(self) -> dict[str, Any]:
        return {"ngram_count": len(self.names), "word_ngram_count": self.of_words}

    def added_to(self, metadata: dict[str, Any]) -> dict[str, Any]:
        """A preprocessing's `export_metadata`, with the n-grams and the rules that find them."""
        sizes = {"character_sizes": CHARACTER_SIZES, "longest_token": LONGEST_TOKEN}
        metadata["preprocessing"]["ngrams"] = {**sizes, "largest_count": LARGEST_COUNT}
        patterns = {name: compiled.pattern for name, compiled in tokens.PATTERNS.items()}
        metadata["preprocessing"] |= {"patterns": patterns, "longest_word": tokens.LONGEST_WORD}
        return {**metadata, "ngrams": self.names}

    def commonest(self, texts: Sequence[str], classes: int) -> list[str]:
        """The n-grams that a model should know. One of characters must occur twice."""
        size = sum(min(len(text), 10 * self._max_length) for text in texts)
        counts: Counter[str] = Counter()
        spellings: Counter[str] = Counter()
        for text in texts[:: size // _MOST_COUNTED + 1]:
            pieces = list(self._pieces(text))
            counts.update(dict.fromkeys(of_words(pieces)).keys())
            spellings.update(dict.fromkeys(map("".join, pieces)).keys())
        for spelling, count in spellings.items():
            for name in dict.fromkeys(of_characters(spelling)):
                counts[name] += count
        common = [name for name, n in counts.most_common() if n > 1 or name.startswith(_WORDS)]
        return common[: min(_MOST_NGRAMS, _MOST_WEIGHTS // classes)]

    def encode(self, text: str) -> np.ndarray:
        """For each known n-gram of the text, its number + (its count - 1) * `len(names)`.

        Example:
            >>> Ngrams(["w:b", "w:a", "w:a a", "c:b "], tokens.Tokeniser(), 9).encode("a a")
            array([5, 2])
        """
        pieces = list(self._pieces(text))
        spelled = (self._spelled("".join(piece)) for piece in pieces)
        found = np.concatenate([self._known(of_words(pieces)), *spelled])
        numbers, counts = np.unique(found, return_counts=True)
        return numbers + (counts.clip(max=LARGEST_COUNT) - 1) * len(self.names)

    def _pieces(self, text: str) -> Iterator[list[str]]:
        """The text's first tokens, in a list for each stretch between spaces."""
        room = self._max_length
        for piece in tokens.pieces(text, room):
            if (own := self._tokens.get(piece)) is None:
                own = [token[:LONGEST_TOKEN] for token in self._tokeniser.cut(piece)]
                if len(piece) <= tokens.LONGEST_WORD and len(self._tokens) < _MOST_REMEMBERED:
                    self._tokens[piece] = own
            yield own[:room]
            if (room := room - len(own)) <= 0:
                return

    def _spelled(self, spelling: str) -> np.ndarray:
        if (numbers := self._spellings.get(spelling)) is None:
            numbers = self._known(of_characters(spelling))
            if len(spelling) <= tokens.LONGEST_WORD and len(self._spellings) < _MOST_REMEMBERED:
                self._spellings[spelling] = numbers
        return numbers

    def _known(self, names: list[str]) -> np.ndarray:
        return np.array([n for n in map(self._numbers.get, names) if n is not None], dtype=np.int32)


def of_words(pieces: list[list[str]]) -> list[str]:
    """The first and the last token also pair with nothing, which marks the text's ends."""
    words = list(chain.from_iterable(pieces))
    pairs = map(" ".join, pairwise(["", *words, ""])) if words else ()
    return [_WORDS + name for name in (*words, *pairs)]


def of_characters(spelling: str) -> list[str]:
    """The runs of characters, with a space at each end."""
    spaced = f" {spelling} "
    return [
        _CHARACTERS + spaced[start : start + size]
        for size in CHARACTER_SIZES
        for start in range(len(spaced) - size + 1)
    ]
