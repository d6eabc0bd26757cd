"""Classify texts with an exported run. It needs neither torch nor torchcaps.

    pip install onnxruntime regex    # and tokenizers, for a run with a --backbone
    python onnx_text.py model.onnx "too salty" "服务很好"

It prints one JSON object for each text.
"""

import argparse
import json
import unicodedata
from collections import Counter
from collections.abc import Iterator
from itertools import chain, islice, pairwise
from typing import Any

import numpy as np
import onnxruntime
import regex


class Words:
    """Text to ids by the run's own vocabulary and patterns."""

    def __init__(self, rules: dict[str, Any], vocabulary: list[str]) -> None:
        self.rules = rules
        self.ids = {word: number for number, word in enumerate(vocabulary)}
        self.patterns = {
            name: regex.compile(pattern, regex.V1) for name, pattern in rules["patterns"].items()
        }

    def __call__(self, text: str) -> list[int]:
        tokens = islice(self.tokens(text), self.rules["max_length"])
        return [self.ids.get(token, self.rules["unknown_id"]) for token in tokens]

    def normalise(self, text: str) -> str:
        text = self.patterns["blank"].sub(" ", self.patterns["apostrophe"].sub("'", text))
        text = self.patterns["invisible"].sub("", unicodedata.normalize("NFKC", text).casefold())
        return unicodedata.normalize("NFKC", text)

    def tokens(self, text: str) -> Iterator[str]:
        for piece in self.normalise(text).split():
            for candidate in self.patterns["candidate"].findall(piece):
                if len(candidate) == 1 or candidate in self.ids:
                    yield candidate
                elif self.patterns["unspaced"].match(candidate):
                    yield from self.longest_words(candidate)
                else:  # An unknown compound falls into its parts.
                    yield from self.patterns["part"].findall(candidate)

    def longest_words(self, run: str) -> Iterator[str]:
        """Cut Chinese, Japanese or Thai from the left, each time after the longest known word."""
        letters = regex.findall(r"\X", run) if self.patterns["mark"].search(run) else list(run)
        start, longest = 0, self.rules["longest_word"]
        while start < len(letters):
            for end in range(min(start + longest, len(letters)), start, -1):
                word = "".join(letters[start:end])
                if word in self.ids and len(word) <= longest:
                    break
            yield word
            start = end


class WordsAndNgrams(Words):
    """The ids of the words, and then one number for each known n-gram and its count."""

    def __init__(self, rules: dict[str, Any], vocabulary: list[str], ngrams: list[str]) -> None:
        super().__init__(rules, vocabulary)
        self.numbers = {name: number for number, name in enumerate(ngrams)}

    def __call__(self, text: str) -> list[int]:
        return super().__call__(text) + [len(self.ids) + entry for entry in self.entries(text)]

    def entries(self, text: str) -> list[int]:
        counts = Counter(self.numbers[name] for name in self.ngrams(text) if name in self.numbers)
        most = self.rules["ngrams"]["largest_count"]
        return [
            number + (min(count, most) - 1) * len(self.numbers)
            for number, count in sorted(counts.items())
        ]

    def ngrams(self, text: str) -> Iterator[str]:
        rules, words = self.rules["ngrams"], list[str]()
        for piece in self.normalise(text).split():
            own = islice(self.tokens(piece), self.rules["max_length"] - len(words))
            if cut := [token[: rules["longest_token"]] for token in own]:
                words += cut
                spaced = f" {''.join(cut)} "
                for size in rules["character_sizes"]:
                    yield from (f"c:{spaced[i : i + size]}" for i in range(len(spaced) - size + 1))
        for name in chain(words, map(" ".join, pairwise(["", *words, ""]))):
            yield f"w:{name}"


class Subwords:
    """Text to ids by a pretrained encoder's tokeniser, and then any n-grams as negative numbers."""

    def __init__(self, rules: dict[str, Any], definition: str, ngrams: list[str]) -> None:
        from tokenizers import Tokenizer

        self.rules = rules
        self.ngrams = WordsAndNgrams(rules, [], ngrams) if ngrams else None
        self.tokenizer = Tokenizer.from_str(definition)
        self.tokenizer.no_padding()
        self.tokenizer.enable_truncation(rules["max_length"])
        self.tokenizer.encode_special_tokens = True  # A "[SEP]" in a text is just text.

    def __call__(self, text: str) -> list[int]:
        entries = [-1 - entry for entry in self.ngrams.entries(text)] if self.ngrams else []
        text = regex.sub(r"\p{Cs}", "\ufffd", text[: self.rules["max_characters"]])
        swapped = {0: self.rules["pad_id"], self.rules["pad_id"]: 0}  # The model pads with 0.
        return [swapped.get(token, token) for token in self.tokenizer.encode(text).ids] + entries


def main() -> None:
    parser = argparse.ArgumentParser(description="Classify texts with an exported run.")
    parser.add_argument("model")
    parser.add_argument("texts", nargs="+")
    arguments = parser.parse_args()

    session = onnxruntime.InferenceSession(arguments.model, providers=["CPUExecutionProvider"])
    stored = session.get_modelmeta().custom_metadata_map
    labels, thresholds, rules = (
        json.loads(stored[key]) for key in ("labels", "thresholds", "preprocessing")
    )
    if rules["kind"] != "text":
        parser.error(f"{arguments.model} takes {rules['kind']} input.")
    encode: Words | Subwords
    if rules["tokeniser"] == "pretrained":
        encode = Subwords(
            rules, stored["pretrained_tokeniser"], json.loads(stored.get("ngrams", "[]"))
        )
    elif "ngrams" in rules:
        encode = WordsAndNgrams(rules, *(json.loads(stored[k]) for k in ("vocabulary", "ngrams")))
    else:
        encode = Words(rules, json.loads(stored["vocabulary"]))

    rows = [encode(text) for text in arguments.texts]
    batch = np.zeros((len(rows), max(map(len, rows))), dtype=np.int64)
    for padded, row in zip(batch, rows, strict=True):
        padded[: len(row)] = row
    outputs = session.run(["scores", "probabilities"], {"inputs": batch})

    for text, scores, probabilities in zip(arguments.texts, *outputs, strict=True):
        answer: dict[str, Any] = {"input": text}
        if thresholds is None:
            answer["label"] = labels[scores.argmax()]
        else:
            answer["labels"] = [labels[index] for index in np.flatnonzero(scores >= thresholds)]
        answer["scores"] = dict(zip(labels, scores.tolist(), strict=True))
        answer["probabilities"] = dict(zip(labels, probabilities.tolist(), strict=True))
        print(json.dumps(answer))


if __name__ == "__main__":
    main()
