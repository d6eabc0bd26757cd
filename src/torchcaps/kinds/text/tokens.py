"""Cutting text in any script into tokens.

Every token is a slice of the normalised text, in order, and only white space lies between them.
"""

from collections.abc import Iterable, Iterator
from itertools import islice

import regex

from torchcaps.data.unicode import normal_form

# Any change to the tokens of any text needs a new version: trained runs depend on them.
VERSION = 1
# In characters. No word is longer, and so the search for one costs a bounded time.
LONGEST_WORD = 24

_SCRIPTS = r"\p{Han}\p{Hiragana}\p{Katakana}ー\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_UNSPACED = rf"[[{_SCRIPTS}]&&[\p{{L}}\p{{M}}\p{{Nl}}]]"
_LETTER = rf"[[\p{{L}}\p{{N}}]--{_UNSPACED}]"
_INNER = rf"[{_LETTER}\p{{M}}\u200c\u200d]"  # Persian and Indic words hold the two joiners.
_CLITIC = rf"(?:n't|'(?:s|re|ve|ll|d|m|t))(?!{_INNER})"
_ATOM = (
    r"(?:(?:[a-z]\.){2,}"  # u.s.
    r"|\d+(?:[.,:]\d+)+"  # 1,000.5
    rf"|{_LETTER}{_INNER}*(?!(?<=n)'t(?!{_INNER})))"  # Leaves the n of n't behind.
)
_OTHER = r"\.\.\.|--|``|''|\X"
_RUN = rf"{_UNSPACED}[{_UNSPACED}\p{{M}}]*"
_COMPOUND = rf"{_ATOM}(?:(?!{_CLITIC})[-'.&/]{_ATOM})*"

_SMALLEST = regex.compile(rf"{_CLITIC}|{_ATOM}|{_OTHER}", regex.V1)
_LARGEST = regex.compile(rf"{_CLITIC}|{_COMPOUND}|{_RUN}|{_OTHER}", regex.V1)
_RUNS = regex.compile(_RUN, regex.V1)
_GRAPHEMES = regex.compile(r"\X")
_MARK = regex.compile(r"[\p{M}\p{Lm}]")

_APOSTROPHES = regex.compile("[’‘ʼ´]")
_BLANKS = regex.compile(r"[\p{Cc}\p{Cs}\u200b]")
# Soft hyphens, direction marks and the like; not the joiners, nor the tags that spell flags.
_INVISIBLE = regex.compile(
    r"[[\p{Cf}\p{Variation_Selector}]--[\u200c\u200d\U000e0020-\U000e007f]]|(?<=i)\u0307", regex.V1
)

PATTERNS = {
    "apostrophe": _APOSTROPHES,
    "blank": _BLANKS,
    "invisible": _INVISIBLE,
    "candidate": _LARGEST,
    "unspaced": _RUNS,
    "mark": _MARK,
    "part": _SMALLEST,
}
"""All that decide the tokens, by their names in an exported model's metadata."""


def normalise(text: str) -> str:
    """Remove differences of case, width, composition and typography.

    Example:
        >>> normalise("Ｃafé’s STRAẞE")
        "café's strasse"
    """
    if text.isascii() and text.isprintable():
        return text.lower()
    text = _BLANKS.sub(" ", _APOSTROPHES.sub("'", text))
    text = _INVISIBLE.sub("", normal_form("NFKC", text).casefold())
    return normal_form("NFKC", text)  # Folding takes some letters apart.


def pieces(text: str, limit: int | None = None) -> list[str]:
    """The normalised text, cut at white space. No token spans two pieces."""
    return normalise(text).split(maxsplit=-1 if limit is None else limit)[:limit]


def candidates(piece: str) -> list[str]:
    """The longest stretches that might be one word: compounds and unspaced runs stay whole."""
    return _LARGEST.findall(piece)


def unspaced_runs(piece: str) -> list[str]:
    """The stretches in scripts that put no spaces between words."""
    return [] if piece.isascii() else _RUNS.findall(piece)


def is_word(word: str) -> bool:
    """Whether a normalised word can come out as one token."""
    return word.split() == [word] and candidates(word) == [word]


def locate(text: str, tokens: Iterable[str]) -> list[tuple[int, int]]:
    """The (start, end) of each of a text's first tokens, in the text as it was written.

    Tokens that come from one character, as those of ½ do, share its span.

    Example:
        >>> locate("Straße, ﬁn", ["strasse", ",", "fin"])
        [(0, 6), (6, 7), (8, 10)]
    """

    # Normalising may join neighbouring graphemes, so both sides are counted fully decomposed.
    def size(normalised: str) -> int:
        return len("".join(normal_form("NFD", normalised).split()))

    origins = (
        match.span()
        for match in _GRAPHEMES.finditer(text)
        for _ in range(size(normalise(match[0])))
    )
    spans: list[tuple[int, int]] = []
    for token in tokens:
        own = list(islice(origins, size(token))) or spans[-1:]
        spans.append((own[0][0], own[-1][1]))
    return spans


class Tokeniser:
    """Cuts text into words, numbers, English clitics, emoji and punctuation.

    Args:
        known: Words to keep whole. Without them, a compound falls into its parts and text in a
            script without spaces into graphemes.

    Example:
        >>> Tokeniser()("It isn't well-made, 很好吃!")
        ['it', 'is', "n't", 'well', '-', 'made', ',', '很', '好', '吃', '!']
        >>> Tokeniser(["well-made", "好吃"])("It isn't well-made, 很好吃!")
        ['it', 'is', "n't", 'well-made', ',', '很', '好吃', '!']
    """

    def __init__(self, known: Iterable[str] = ()) -> None:
        self._known = frozenset(known)
        self._beginnings = {
            word[:end]
            for word in self._known
            if len(word) <= LONGEST_WORD and not word.isascii() and _RUNS.match(word)
            for end in range(1, len(word) + 1)
        }

    def __call__(self, text: str) -> list[str]:
        return [token for piece in pieces(text) for token in self.cut(piece)]

    def cut(self, piece: str) -> list[str]:
        """The tokens of one of `pieces`."""
        if piece.isascii() and piece.isalnum():
            return [piece]
        tokens = []
        for candidate in candidates(piece):
            if len(candidate) == 1 or candidate in self._known:
                tokens.append(candidate)
            elif _RUNS.match(candidate):
                tokens.extend(self._longest_matches(candidate))
            else:
                tokens.extend(_SMALLEST.findall(candidate))
        return tokens

    def _longest_matches(self, run: str) -> Iterable[str]:
        graphemes = _GRAPHEMES.findall(run) if _MARK.search(run) else list(run)
        return self._join(graphemes) if self._beginnings else graphemes

    def _join(self, graphemes: list[str]) -> Iterator[str]:
        start, count = 0, len(graphemes)
        while start < count:
            word = stretch = graphemes[start]
            end = start = start + 1
            while end < count and (stretch := stretch + graphemes[end]) in self._beginnings:
                end += 1
                if stretch in self._known:
                    word, start = stretch, end
            yield word
