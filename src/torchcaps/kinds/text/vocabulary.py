"""Which words get an id, and which of them start from a pretrained vector."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, compress, pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

from torchcaps.errors import TorchcapsError, logger, option, warn
from torchcaps.kinds.text import tokens
from torchcaps.kinds.text.tokens import Tokeniser
from torchcaps.kinds.text.vectors import list_words, read_vectors

PADDING, UNKNOWN = 0, 1
# No token looks like these, since brackets are tokens of their own.
RESERVED = ("<pad>", "<unk>")

# Even words seen once are kept: on 1,000 rows that gained two points. Word dropout trains the
# unknown word. The optimiser visits every trained word's vector at every step.
MAX_TRAINED_WORDS = 30_000
# Files list the commonest words first. These are kept for the sake of texts yet to come.
COMMON_WORDS = 50_000


@dataclass(frozen=True)
class Vocabulary:
    """Words in the order of their ids, the reserved ones first.

    Attributes:
        fixed: How many words at the end keep their pretrained vector through training.
    """

    words: tuple[str, ...]
    fixed: int = 0


class WordVectors(NamedTuple):
    """Pretrained vectors by id: float32 (words, dim), and bool (words,) for those that exist."""

    values: np.ndarray
    found: np.ndarray

    def digest(self) -> str:
        return hashlib.sha256(self.values.tobytes() + self.found.tobytes()).hexdigest()


def build_vocabulary(train: Iterable[str], max_length: int) -> Vocabulary:
    """The commonest words of the training texts."""
    counts = _count_tokens(_count_pieces(train, max_length), Tokeniser())
    words = [word for word, _ in counts.most_common()]
    logger.info(
        f"Vocabulary: {min(len(words), MAX_TRAINED_WORDS):,} of the {len(counts):,} words in "
        "the training texts."
    )
    return Vocabulary((*RESERVED, *words[:MAX_TRAINED_WORDS]))


def extend_vocabulary(old: Vocabulary, train: Iterable[str], max_length: int) -> Vocabulary:
    """With the commonest new words of the training texts, between the trained and the fixed."""
    counts = _count_tokens(_count_pieces(train, max_length), Tokeniser(old.words))
    known, end = set(old.words), len(old.words) - old.fixed
    new = [word for word, _ in counts.most_common(MAX_TRAINED_WORDS) if word not in known]
    logger.info(f"Vocabulary: the earlier run's {len(known):,} words, and {len(new):,} new ones.")
    return Vocabulary((*old.words[:end], *new, *old.words[end:]), old.fixed)


def build_with_vectors(
    train: Iterable[str], others: Iterable[str], max_length: int, path: Path
) -> tuple[Vocabulary, WordVectors]:
    """The training texts' words, then as fixed words those of `others` and the file's commonest.

    Fixed words learn nothing, so taking them from held-out texts gives nothing away.
    """
    train_pieces, other_pieces = (_count_pieces(texts, max_length) for texts in (train, others))
    all_pieces = train_pieces.keys() | other_pieces.keys()
    tokeniser = Tokeniser(_unspaced_words(all_pieces, path))
    wanted = set()
    for piece in all_pieces:
        parts = tokeniser.cut(piece)
        wanted.update(parts)
        if len(parts) > 1:  # The file may know a compound as a whole.
            wanted.update(tokens.candidates(piece))
    table = read_vectors(path, wanted, first=COMMON_WORDS)
    usable = [word for word in table if word in wanted or tokens.is_word(word)]

    tokeniser = Tokeniser(usable)
    counts = _count_tokens(train_pieces, tokeniser)
    _report_coverage(counts, table, path)
    taken = dict(counts.most_common(MAX_TRAINED_WORDS))
    fixed = [word for word in usable if word not in taken]
    logger.info(f"Vocabulary: {len(taken):,} words to train, and {len(fixed):,} that stay fixed.")
    vocabulary = Vocabulary((*RESERVED, *taken, *fixed), len(fixed))
    return vocabulary, _align(vocabulary.words, table, path)


def vectors_for(vocabulary: Vocabulary, path: Path) -> WordVectors:
    """Read the vectors of a vocabulary that exists already."""
    return _align(vocabulary.words, read_vectors(path, set(vocabulary.words)), path)


def _count_pieces(texts: Iterable[str], max_length: int) -> Counter[str]:
    # Most pieces recur, so counting them first leaves far less to tokenise.
    return Counter(chain.from_iterable(tokens.pieces(text, max_length) for text in texts))


def _count_tokens(pieces: Counter[str], tokeniser: Tokeniser) -> Counter[str]:
    counts: Counter[str] = Counter()
    for piece, count in pieces.items():
        if count == 1:
            counts.update(tokeniser.cut(piece))
        else:
            for token in tokeniser.cut(piece):
                counts[token] += count
    return counts


def _unspaced_words(pieces: Iterable[str], path: Path) -> list[str]:
    """The file's words that may occur in unspaced text: all their pairs of characters do.

    This costs a pass over the file, but listing every substring of the texts would cost more.
    """
    pairs = {
        pair for piece in pieces for run in tokens.unspaced_runs(piece) for pair in pairwise(run)
    }
    if not pairs:
        return []
    return [word for word in list_words(path) if len(word) > 1 and pairs.issuperset(pairwise(word))]


def _align(words: Sequence[str], table: Mapping[str, np.ndarray], path: Path) -> WordVectors:
    found = np.array([word in table for word in words])
    found[: len(RESERVED)] = False
    if not found.any():
        raise _no_match(path)
    rows = np.stack([table[word] for word in compress(words, found)])
    values = np.zeros((len(words), rows.shape[1]), dtype=np.float32)
    values[found] = rows
    return WordVectors(values, found)


def _report_coverage(counts: Counter[str], table: Mapping[str, np.ndarray], path: Path) -> None:
    covered = [count for word, count in counts.items() if word in table]
    if not covered:
        raise _no_match(path)
    share = sum(covered) / counts.total()
    logger.info(
        f"{path} has vectors for {share:.1%} of the training tokens, and for {len(covered):,} "
        f"of their {len(counts):,} words ({len(covered) / len(counts):.1%})."
    )
    if share < 0.5:
        warn(f"{path} covers only {share:.0%} of the training tokens. Is it for their language?")


def _no_match(path: Path) -> TorchcapsError:
    return TorchcapsError(
        f"{path} has a vector for none of the words in the training texts. Give vectors for their "
        f"language, saved as UTF-8, or leave out {option('vectors')}."
    )
