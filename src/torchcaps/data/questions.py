"""Where data can mean several things: the error that offers each, as a command to copy."""

import os
import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import click

from torchcaps.data.options import DataOptions
from torchcaps.errors import TorchcapsError, on_command_line, option

_MOST_CHOICES = 8


class Question(TorchcapsError):
    """A doubt that only the user can settle.

    Attributes:
        choices: For each answer, the values of `DataOptions` that give it. Under the key `data`
            there may be another DATA.
    """

    def __init__(self, problem: str, choices: Sequence[Mapping[str, Any]] = ()) -> None:
        super().__init__(problem)
        self.choices = list(choices)


@contextmanager
def offering_commands(data: object, options: DataOptions) -> Iterator[None]:
    """A question within it gains a line for each choice, in which the options given stay."""
    try:
        yield
    except Question as question:
        if not isinstance(data, str | os.PathLike):
            raise
        choices = [{"data": data, **options.given(), **one} for one in question.choices]
        lines = [str(question), *map(_command, choices[:_MOST_CHOICES])]
        raise Question("\n  ".join(lines), question.choices) from None


def unread_masks(found: str) -> Question:
    return Question(
        f"{found}, which torchcaps does not read. To segment, draw each mask as a PNG file, and "
        f"give {option('inputs')} and {option('masks')}. To leave the masks out, give "
        f"{option('task', 'classify')}.",
        [{"task": "classify"}],
    )


def as_flags(options: Mapping[str, Any]) -> list[str]:
    """As the words of a command line."""
    return [
        word
        for name, value in options.items()
        for one in (value if isinstance(value, list | tuple) else [value])
        for word in ("--" + name.replace("_", "-"), str(one))
    ]


def _command(choice: dict[str, Any]) -> str:
    data = str(choice.pop("data"))
    if not on_command_line():
        values = {
            k: v[0] if isinstance(v, list | tuple) and len(v) == 1 else v for k, v in choice.items()
        }
        return ", ".join([repr(data), *(option(name, value) for name, value in values.items())])
    context = click.get_current_context(silent=True)
    name, run = (context.info_name, context.params.get("run")) if context else (None, None)
    start = (
        [name, run] if name == "evaluate" else [name if name in ("inspect", "compare") else "train"]
    )
    return shlex.join(["torchcaps", *map(str, start), data, *as_flags(choice)])
