"""CSV that a spreadsheet shows as it was meant."""

import re

ENCODING = "utf-8-sig"
"""Without the byte-order mark, Excel reads the system's old code page."""
MAX_ROWS = 2**20

# Spreadsheets may pass over white space, and East Asian ones take the wide signs too.
_FORMULA = re.compile(r"[\t\r\n]|[\s\x00\ufeff]*[-=+@－＝＋＠]")
_NUMBER = re.compile(r" *[-+](?:\d+(?:[.,]\d+)*\.?|[.,]\d+)(?:[eE][-+]?\d+)?%? *", re.ASCII)


def inert(cell: str) -> str:
    """The cell, behind an apostrophe if a spreadsheet would take it for a formula.

    Example:
        >>> [inert(cell) for cell in ("=1+1", "- too salty", "-5", "+1.5", "a=b")]
        ["'=1+1", "'- too salty", '-5', '+1.5', 'a=b']
    """
    return f"'{cell}" if _FORMULA.match(cell) and not _NUMBER.fullmatch(cell) else cell
