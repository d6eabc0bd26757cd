"""How a data set is read: chosen once, stored in the run, and replayed by later commands."""

from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from msgspec import Meta

from torchcaps.data.formats.table import KnownTable
from torchcaps.data.scans.mask_coding import MaskCoding
from torchcaps.data.signals.alignment import RecordingForm

_Text = Annotated[str, Meta(min_length=1)]
_Positive = Annotated[int, Meta(ge=1, le=10**12)]
_MOST_FLAGS = 8  # More columns than this share one flag.


@dataclass(frozen=True)
class TableFile:
    """A table of a split. Paths start at DATA's folder, and "" is DATA itself.

    Attributes:
        labels: The file that holds the labels of its rows, if it has none of its own.
    """

    split: Literal["train", "validation", "test"]
    path: str
    labels: str | None = None


@dataclass(frozen=True, kw_only=True)
class Roles:
    """What each column of a table is for, by name. The others are unused.

    Attributes:
        names: Of all columns. Those of a table without a `header` are their numbers.
        holds: What the cells of `inputs` are. `numbers` are those of signals.
        labels: One column of labels, numbers or masks' paths; or a column for each label.
        series: If a row is one moment, the columns whose values say which series it is of.
        order: The column that orders those moments.
        channels_last: How pixels are arranged.
        manifest: Whether `inspect` wrote the table, whose cells then need no guessing.
    """

    names: tuple[str, ...]
    header: bool
    holds: Literal["text", "paths", "pixels", "numbers", "features"]
    inputs: tuple[str, ...]
    labels: tuple[str, ...]
    split: str | None = None
    group: str | None = None
    series: tuple[str, ...] = ()
    order: str | None = None
    channels_last: bool | None = None
    manifest: bool = False

    def are_columns(self) -> bool:
        """Whether there are inputs and labels, and every role is that of a column."""
        used = {*self.inputs, *self.labels, *self.series, self.split, self.group, self.order}
        return bool(self.inputs and self.labels) and used <= {*self.names, None}


@dataclass(frozen=True, kw_only=True)
class LabelCoding:
    """How the cells of a table spell labels.

    Attributes:
        several: Whether an example may have any number of labels.
        per_column: Whether each label has a column of yes and no.
        indicators: Whether each cell is a 0 or 1 for every class.
        separators: At which cells are split.
        whole: The labels that hold a separator themselves.
        cased: The letters whose upper and lower case are different labels.
        missing: The label that stands for none.
        stops: Whether `good.` beside `good` is one label.
    """

    several: bool = False
    per_column: bool = False
    indicators: bool = False
    separators: tuple[_Text, ...] = ()
    whole: tuple[str, ...] = ()
    cased: tuple[str, ...] = ()
    missing: str | None = None
    stops: bool = False


@dataclass(frozen=True, kw_only=True)
class Reading:
    """Where the examples are, and what their files, columns and values mean.

    Attributes:
        form: Which loader reads it. None for data in memory, and where that is not recorded.
        inputs, masks, ignore, split_lists: Path patterns, as the options of those names take them.
        typed: Whether the user gave those patterns, which then hold for other data too.
        channels: The values of `{channel}`, in the order of the model's channels.
        folders: `DataOptions.folders`.
        wrapped: Whether a lone folder above the classes is passed through.
        encodings, dialects: Of the text files, by checksum. None where they are not recorded.
        group: The column of `Dataset.columns` whose values share a split by default.
        fixed_range: Whether images were arrays, whose values all have one scale.
        given_shape, input_shape: Of an example in memory, and what it is reshaped to.
    """

    kind: str | None = None
    task: str | None = None
    form: Literal["files", "tables", "arrays", "idx", "archive"] | None = None

    inputs: tuple[str, ...] = ()
    masks: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    split_lists: tuple[str, ...] = ()
    typed: bool = False
    channels: tuple[str, ...] = ()
    folders: str | None = None
    wrapped: bool = False

    tables: tuple[TableFile, ...] = ()
    roles: Roles | None = None
    label_coding: LabelCoding | None = None
    sheet: str | None = None
    encodings: dict[str, str] | None = field(default_factory=dict)
    dialects: dict[str, Any] = field(default_factory=dict)

    group: str | None = None
    window: _Positive | None = None
    recordings: RecordingForm | None = None
    mask_coding: MaskCoding | None = None
    fixed_range: bool = False
    given_shape: tuple[_Positive, ...] | None = None
    input_shape: tuple[_Positive, ...] | None = None

    def known_table(self) -> KnownTable:
        columns = self.roles.names if self.roles and self.roles.header else ()
        return KnownTable(columns, self.sheet, self.encodings or {}, self.dialects)

    def options(self) -> dict[str, Any]:
        """The values of `DataOptions` that give this reading without a guess."""
        found: dict[str, Any] = {
            "data_table": [table.path for table in self.tables if table.path],
            "inputs": self.inputs,
            "masks": self.masks,
            "ignore": self.ignore,
            "split_list": self.split_lists,
            "folders": self.folders if self.masks else None,
            "sheet": self.sheet,
        }
        if (roles := self.roles) and not roles.manifest:
            found["text_column" if roles.holds == "text" else "input_column"] = _few(roles.inputs)
            found |= {"label_column": _few(roles.labels), "id_column": roles.series}
            found |= {"split_column": roles.split, "group_column": roles.group and self.group}
        if coding := self.label_coding:
            separator, *others = coding.separators or [None]
            found["label_separator"] = None if others else (separator and separator.strip()) or None
            found["missing_label"] = coding.missing if self.task == "classify" else None
        found |= {"window": self.window, "kind": self.kind, "task": self.task}
        return {name: value for name, value in found.items() if value}


def _few(names: tuple[str, ...]) -> tuple[str, ...]:
    joined = len(names) > _MOST_FLAGS and not any("," in name for name in names)
    return (",".join(names),) if joined else names
