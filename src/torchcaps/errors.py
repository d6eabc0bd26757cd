"""What torchcaps raises, and warns of, when the cause lies in its input.

A message never spells an option by hand. It gives the name to `option`, which knows who is reading.
"""

import logging
import os
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

logger = logging.getLogger("torchcaps")

# Not a context variable: the command owns its process, with every thread in it.
_command_line = False
_RENAMED: ContextVar[Mapping[str, str] | None] = ContextVar("renamed_options", default=None)


class TorchcapsError(ValueError):
    """A mistake that the user can mend. The message names the cause and the fix.

    The command line prints it without a traceback and exits with status 2.
    """


class TorchcapsWarning(UserWarning):
    """The work goes on, but its result may not be what the user expects."""


def warn(message: str) -> None:
    warnings.warn(message, TorchcapsWarning, stacklevel=3)


@contextmanager
def reporting(problem: str, fix: str = "", *, of: Any = OSError) -> Iterator[None]:
    """Turn an exception of the types `of` into the mistake "problem: its cause. fix"."""
    try:
        yield
    except (TorchcapsError, KeyboardInterrupt, SystemExit):
        raise
    except of as error:
        cause = getattr(error, "strerror", None) or error
        raise TorchcapsError(f"{problem}: {cause!s:.500}. {fix}".rstrip()) from error


def option(name: str, value: object = None) -> str:
    """An option, with a value if given, as the user would type it.

    Call it when the message is made, not on import, when the reader is not yet known.

    Example:
        >>> def examples():
        ...     print(option("batch_size"), option("resume", True), option("set", {"width": 0.5}))
        >>> examples()
        batch_size= resume=True set={'width': 0.5}
        >>> with command_line():
        ...     examples()
        --batch-size --resume --set width=0.5
    """
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    name = name if _command_line else (_RENAMED.get() or {}).get(name, name)
    flag = "--" + name.replace("_", "-") if _command_line else f"{name}="
    if not _command_line:
        return flag if value is None else f"{flag}{value!r}"
    if value is None or value is True:
        return flag
    if isinstance(value, Mapping):
        return " ".join(f"{flag} {key}={_typed(item)}" for key, item in value.items())
    return f"{flag} {_typed(value)}"


def _typed(value: object) -> str:
    return ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)


def offered(name: str) -> bool:
    """Whether the caller has this option at all, so that a message may advise it."""
    return (_RENAMED.get() or {}).get(name) != ""


def on_command_line() -> bool:
    """For advice that differs by more than the spelling of an option."""
    return _command_line


@contextmanager
def command_line() -> Iterator[None]:
    """Within it, options are spelled as flags."""
    global _command_line
    before, _command_line = _command_line, True
    try:
        yield
    finally:
        _command_line = before


@contextmanager
def logging_to(handler: logging.Handler) -> Iterator[None]:
    """Within it, `handler` gets the lines that say what torchcaps chose."""
    level = logger.level
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)


@contextmanager
def renamed_options(**names: str) -> Iterator[None]:
    """For a caller whose keywords have other names, as in `seed="random_state"`. "" is none."""
    token = _RENAMED.set(names)
    try:
        yield
    finally:
        _RENAMED.reset(token)
