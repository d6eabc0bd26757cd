"""Starting a short command quickly. Only the command does this, never the library."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def first_imports() -> Iterator[None]:
    """Keep the garbage collector away from what is imported within, then and afterwards.

    Torch and transformers make hundreds of thousands of objects that live to the end. The
    collector would search them many times as they load, and again as the process exits.
    """
    if "torch" in sys.modules or not gc.isenabled():  # Some other program has called us.
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
