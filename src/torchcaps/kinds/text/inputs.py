"""The texts that a path given to `predict` stands for."""

from collections.abc import Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import Any

from torchcaps.data import Item
from torchcaps.data.dataset import DataOptions
from torchcaps.data.documents import document_test, is_bare_text
from torchcaps.data.file_names import walk
from torchcaps.data.paths import as_path
from torchcaps.data.tables.decoding import read_text_file
from torchcaps.data.tables.inputs import read_texts
from torchcaps.data.tables.table import is_table
from torchcaps.errors import TorchcapsError, logger, on_command_line, option


def gather_texts(argument: str, options: DataOptions, reading: Mapping[str, Any]) -> Iterator[Item]:
    """A .txt file is one text, a folder its .txt files, and a table one text per row."""
    path = as_path(argument, "INPUT")
    if not path.exists():
        fix = f'give {option("text")} "..."' if on_command_line() else "give it to predict"
        raise TorchcapsError(f"{argument} does not exist. To classify a text, {fix}.")
    if path.is_dir():
        yield from (_read(str(file), file, options) for file in _text_files(path))
    elif _is_text_file(path) and not (options.text_column or is_table(path)):
        yield _read(argument, path, options)
    elif _is_text_file(path) or is_table(path):
        rows = read_texts(path, options, reading)
        yield from (Item(argument, text, row.problem, row) for row, text in rows)
    else:
        raise TorchcapsError(f"{path} is neither a table nor a .txt file, and this run reads text.")


def _is_text_file(path: Path) -> bool:
    return path.suffix.lower() == ".txt" or is_bare_text(str(path))


def _read(name: str, path: Path, options: DataOptions) -> Item:
    try:
        return Item(name, read_text_file(path, options.encoding))
    except TorchcapsError as error:
        return Item(name, error=str(error))


def _text_files(folder: Path) -> Iterator[Path]:
    is_document = document_test(list(islice(walk(folder), 200)))
    texts, others, first = 0, 0, None
    for path in walk(folder):
        if is_document(path):
            texts += 1
            yield Path(path)
        else:
            others, first = others + 1, first or path
    if not texts:
        raise TorchcapsError(f"{folder} holds no .txt files. Give tables one by one.")
    if others:
        logger.info("Leaving out %d files that are not .txt, such as %s.", others, first)
