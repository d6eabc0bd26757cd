"""The sizes beyond which a file is refused before it can fill the memory."""

from torchcaps.errors import TorchcapsError

MAX_PIXELS = 64_000_000
MAX_BYTES = 2**30
"""Of a text file, unpacked."""
MAX_WORKBOOK_BYTES = 2**28
"""Of a workbook, unpacked. It cannot be read in pieces."""
MAX_XLS_BYTES = 2**26
"""Of a workbook in the old format, which is not packed."""
MAX_JSON_BYTES = 2**28
"""Of a file that is one JSON value. It cannot be read in pieces."""
MAX_ROW_CHARACTERS = 1_000_000
"""Of a line, a cell or a document."""
MAX_LINES = 20_000_000
MAX_COLUMNS = 5_000
MAX_CELLS = 50_000_000
"""Rows times columns of a table that is held in memory."""
SPARSE_CELLS = 5_000_000
"""Rows times columns of a sheet in which under one cell in a hundred is filled."""
MAX_KEY_CHARACTERS = 1000
"""Of a key in JSON Lines that has others within it, whose names all repeat it."""
MAX_TARGETS = 2**30
"""Examples times labels, with several labels per example."""


def too_large(name: str) -> TorchcapsError:
    return TorchcapsError(f"{name} is beyond the limit of {MAX_PIXELS:,} pixels. Scale it down.")
