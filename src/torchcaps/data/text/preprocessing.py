"""Texts to int64 (batch, tokens), with 0 as padding and 1 as the unknown word."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice
from typing import Any, ClassVar, Self

from torchcaps.data.dataset import DataOptions, Dataset
from torchcaps.data.preprocessing import Augmentation, Item, Preprocessing
from torchcaps.data.text import tokens
from torchcaps.data.text.augment import WordDropout
from torchcaps.data.text.store import EncodedText, TextStore
from torchcaps.data.text.vocabulary import RESERVED, UNKNOWN, Vocabulary
from torchcaps.errors import TorchcapsError

MAX_LENGTH = 1000
VOCABULARY = "vocabulary.txt"


class _PieceIds(dict[str, list[int]]):
    """The ids of a piece of text. Remembers short pieces, so that each is tokenised once."""

    def __init__(self, tokeniser: tokens.Tokeniser, words: Sequence[str]) -> None:
        self._tokeniser = tokeniser
        self._ids = {word: number for number, word in enumerate(words)}

    def __missing__(self, piece: str) -> list[int]:
        ids = [self._ids.get(token, UNKNOWN) for token in self._tokeniser.cut(piece)]
        if len(piece) <= tokens.LONGEST_WORD and len(self) < 200_000:
            self[piece] = ids
        return ids


class TextPreprocessing(Preprocessing):
    """Tokenise, look the words up, and keep the first `max_length`.

    The vocabulary is also the tokeniser's dictionary, so it alone settles how a text is cut.
    """

    kind: ClassVar[str] = "text"
    lines_are_inputs: ClassVar[bool] = True

    def __init__(self, vocabulary: Vocabulary, max_length: int) -> None:
        self.vocabulary = vocabulary
        self.max_length = max_length
        self.tokeniser = tokens.Tokeniser(vocabulary.words)
        self._piece_ids = _PieceIds(self.tokeniser, vocabulary.words)

    @classmethod
    def restore(cls, settings: Mapping[str, Any], files: Mapping[str, bytes]) -> Self:
        if settings["tokeniser"] != tokens.VERSION:
            raise TorchcapsError(
                f"The run needs version {settings['tokeniser']} of the tokeniser, and this "
                f"torchcaps has version {tokens.VERSION}. Upgrade torchcaps."
            )
        words = tuple(files[VOCABULARY].decode().split("\n")[:-1])
        if words[: len(RESERVED)] != RESERVED or settings["max_length"] < 1:
            raise ValueError("the vocabulary or max_length is not valid")
        return cls(Vocabulary(words, settings["fixed_words"]), settings["max_length"])

    def settings(self) -> dict[str, Any]:
        return {
            "tokeniser": tokens.VERSION,
            "max_length": self.max_length,
            "fixed_words": self.vocabulary.fixed,
        }

    def files(self) -> dict[str, bytes]:
        return {VOCABULARY: "".join(f"{word}\n" for word in self.vocabulary.words).encode()}

    def model_arguments(self) -> dict[str, Any]:
        return {"vocab_size": len(self.vocabulary.words), "fixed_words": self.vocabulary.fixed}

    def augmentation(self, description: str) -> Augmentation | None:
        dropout = WordDropout.parse(description)
        return dropout if dropout.rate else None

    def encode_dataset(self, dataset: Dataset) -> TextStore:
        return TextStore.of(map(self.encode, dataset.inputs))

    def encode(self, raw: Any) -> EncodedText:
        if not isinstance(raw, str):
            raise TorchcapsError(
                f"A text must be a string; got {type(raw).__name__}. For files, use predict_files."
            )
        limit = self.max_length + 1  # One more shows that there is more.
        each = map(self._piece_ids.__getitem__, tokens.pieces(raw, limit))
        ids = list(islice(chain.from_iterable(each), limit))
        return EncodedText(ids[: self.max_length], len(ids) == limit)

    def spans(self, text: str) -> list[tuple[int, int]]:
        """Where in `text` each token of `encode` lies, as (start, end) in characters."""
        each = map(self.tokeniser.cut, tokens.pieces(text, self.max_length))
        return tokens.locate(text, islice(chain.from_iterable(each), self.max_length))

    def collect(self, encoded: Sequence[EncodedText]) -> TextStore:
        return TextStore.of(encoded)

    def separate(self, inputs: Any) -> Iterable[Any]:
        # Iterating over a data frame or a dict would classify its headings.
        if isinstance(inputs, Mapping) or getattr(inputs, "ndim", 1) != 1:
            raise TorchcapsError(
                f"Give one text or a list of texts; got {type(inputs).__name__}. "
                "Of a table, give one column."
            )
        several = isinstance(inputs, Iterable) and not isinstance(inputs, str | bytes)
        return inputs if several else [inputs]

    def gather(
        self, argument: str, options: DataOptions, reading: Mapping[str, Any]
    ) -> Iterator[Item]:
        from torchcaps.data.text.inputs import gather_texts

        return gather_texts(argument, options, reading)

    def describe_truncation(self) -> str:
        return (
            f"cut to the first {self.max_length:,} tokens, a limit set in training (--max-length)"
        )
