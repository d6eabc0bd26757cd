"""findings.json: what `train` found of the data, for those who see the run and not the terminal."""

import json
import os
import re
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Self

from torchcaps.data import Dataset
from torchcaps.errors import TorchcapsWarning
from torchcaps.runs.errors import damaged
from torchcaps.runs.files import check_plain, read_file
from torchcaps.runs.folder import FINDINGS, Run
from torchcaps.runs.schema import check_fields, parse

_QUOTED = re.compile(r"""(?<!\w)(['"])((?:\\.|(?!\1)[^\\])*)\1""")
_LONGEST_NAME = 24


@dataclass(frozen=True, kw_only=True)
class Findings:
    """They name files, rows, columns and labels, and hold no example's content.

    Attributes:
        warnings: Those given while the data was read and split, as of copies and rows left out.
        unused: As `Dataset.unused`.
        baseline: The name of the quick model that the run was held against, if it was.
        baseline_figures, figures: Its figures on the test split, and the run's own.
    """

    warnings: list[str] = field(default_factory=list)
    unused: dict[str, str] = field(default_factory=dict)
    baseline: str | None = None
    baseline_figures: dict[str, float] = field(default_factory=dict)
    figures: dict[str, float] = field(default_factory=dict)

    @classmethod
    def of_data(cls, dataset: Dataset, warned: Iterable[str]) -> Self:
        """Without the folder that the data lies in, and without quotations of its texts."""
        folder, names = Path(dataset.source).parent, {*dataset.labels, *dataset.unused}

        def name_only(quoted: re.Match[str]) -> str:
            brief = len(quoted[2]) <= _LONGEST_NAME and len(quoted[2].split()) < 3
            return quoted[0] if brief or quoted[2] in names else "'…'"

        if folder != folder.parent:
            warned = (message.replace(f"{folder}{os.sep}", "") for message in warned)
        kept = dict.fromkeys(_QUOTED.sub(name_only, message) for message in warned)
        return cls(warnings=list(kept), unused=dict(dataset.unused))

    @classmethod
    def of_run(cls, run: Run) -> Self | None:
        """None if the run holds none."""
        if check_plain(path := run.path / FINDINGS) is None:
            return None
        try:
            content = parse(read_file(path))
        except ValueError as error:
            raise damaged(path, f"it is not JSON: {error}") from error
        if not isinstance(content, dict) or content.pop("run", None) != run.config.checksum:
            raise damaged(path, "it belongs to another run")
        check_fields(content, cls, path)
        return cls(**content)

    def to_json(self, checksum: str) -> bytes:
        """For the run whose config has this checksum."""
        text = json.dumps({"run": checksum, **asdict(self)}, indent=2, ensure_ascii=False)
        return f"{text}\n".encode(errors="backslashreplace")


@contextmanager
def noting_warnings(noted: list[str]) -> Iterator[None]:
    """Add our warnings to `noted`, even those that the user hides. They are given at the end."""
    try:
        with warnings.catch_warnings(
            record=True, action="always", category=TorchcapsWarning
        ) as caught:
            yield
    finally:
        noted += [str(one.message) for one in caught if one.category is TorchcapsWarning]
        given: dict = {}
        for one in caught:
            warnings.warn_explicit(
                str(one.message), one.category, one.filename, one.lineno, registry=given
            )
