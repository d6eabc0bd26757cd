"""One input of `predict`."""

from typing import Any, NamedTuple


class Item(NamedTuple):
    """One thing to classify: what to call it, and its raw input or why it has none."""

    name: str
    raw: Any = None
    error: str | None = None
    row: int | None = None

    def place(self) -> str:
        """How a message points to it. A text given directly is its own name, so may be long."""
        if self.row is not None:
            return f"data row {self.row} of {self.name}"
        own_name = isinstance(self.raw, str) and self.raw == self.name
        return repr(self.name[:40]) if own_name else self.name
