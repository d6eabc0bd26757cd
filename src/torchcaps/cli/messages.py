"""How log lines, warnings and errors reach standard error."""

import errno
import io
import logging
import os
import re
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import click

from torchcaps.errors import TorchcapsError, TorchcapsWarning, command_line, logging_to

MISTAKE = 2
_INTERRUPTED = 130
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_LOST_OUTPUT = (errno.EBADF, errno.EIO, errno.EINVAL)  # The last is a closed pipe on Windows.
# Control codes, line separators, marks that reorder the rest of a line, and undecodable bytes.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


class ReportingGroup(click.Group):
    """Gives every subcommand plain messages, and an exit status in place of a traceback."""

    def main(self, *arguments: Any, **options: Any) -> Any:
        # On Windows, click would take the text "~5 stars" or "*" for a path, and expand it.
        return super().main(*arguments, **options, windows_expand_args=False)

    def invoke(self, ctx: click.Context) -> Any:
        # A label that the output's encoding lacks, as in a pipe on Windows, must not end the work.
        if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors == "strict":
            sys.stdout.reconfigure(errors="backslashreplace")
        try:
            with command_line(), _plain_messages():
                return super().invoke(ctx)
        except TorchcapsError as error:
            say(f"Error: {error}")
            ctx.exit(MISTAKE)
        except OSError as error:
            if error.errno not in _NO_ROOM and (error.filename or error.errno not in _LOST_OUTPUT):
                raise  # Click ends silently on a broken pipe.
            _flush_or_drop(sys.stdout)
            say(f"Error: Cannot write {error.filename or 'the output'}: {error.strerror}.")
            ctx.exit(MISTAKE)
        except RuntimeError as error:  # Naming torch's class would load torch.
            if type(error).__name__ != "OutOfMemoryError":
                raise
            say("Error: The GPU ran out of memory. Close its other programs, or give --device cpu.")
            ctx.exit(MISTAKE)
        except KeyboardInterrupt:
            say("Interrupted.")
            ctx.exit(_INTERRUPTED)


def _flush_or_drop(stream: Any) -> None:
    """Python would try again as it exits, and fail with a message and a status of its own."""
    try:
        stream.flush()
    except OSError:
        with suppress(OSError), open(os.devnull, "wb") as sink:  # noqa: PTH123
            os.dup2(sink.fileno(), stream.fileno())


def printable(text: str) -> str:
    r"""Text from a user's files, on one line and unable to command the terminal.

    Example:
        >>> print(printable("red\x1b[31m\ttext"))
        red\x1b[31m\ttext
    """
    return _UNSAFE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def say(message: str) -> None:
    """Print to standard error, above a progress bar if there is one."""
    from tqdm import tqdm

    with suppress(OSError):  # The work goes on though nobody reads, as after `| head`.
        tqdm.write("\n".join(map(printable, message.split("\n"))), file=sys.stderr)
    _flush_or_drop(sys.stderr)


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if not getattr(record, "minor", False):
            say(record.getMessage())


@contextmanager
def _plain_messages() -> Iterator[None]:
    show_others, said = warnings.showwarning, set()

    def show(message: Warning | str, category: type[Warning], *place: Any, **more: Any) -> None:
        if not issubclass(category, TorchcapsWarning):
            show_others(message, category, *place, **more)
        elif str(message) not in said:
            said.add(str(message))
            say(f"Warning: {message}")

    with logging_to(_Handler()), warnings.catch_warnings():
        warnings.simplefilter("always", TorchcapsWarning)
        warnings.showwarning = show
        yield
