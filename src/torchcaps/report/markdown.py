"""Markdown in which users' words stay text."""

import re


def plain(text: str) -> str:
    r"""On one line, and with a backslash before each sign that could be markup.

    Example:
        >>> print(plain("a|b <i>*c*"))
        a\|b \<i\>\*c\*
    """
    return re.sub(r"[\\`*_\[\]<>|&~$#]", r"\\\g<0>", " ".join(text.split()))
