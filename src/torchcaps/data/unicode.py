"""Unicode normalisation in a time that grows only with the length of the text."""

import unicodedata
from typing import Literal

import regex

# Python sorts the marks on a letter in quadratic time. No script needs more than a few.
_MOST_MARKS = 256
_MARK = r"[\p{M}\uff9e\uff9f]"  # Two half-width letters turn into marks.
_HEAP = regex.compile(rf"(?<!{_MARK})({_MARK}{{{_MOST_MARKS}}}){_MARK}+")


def normal_form(form: Literal["NFC", "NFD", "NFKC"], text: str) -> str:
    """`unicodedata.normalize`, without the marks of a letter beyond its first 256."""
    if len(text) > _MOST_MARKS and not text.isascii():
        text = _HEAP.sub(r"\1", text)
    return unicodedata.normalize(form, text)
