"""Options that several subcommands share."""

import json
import os
from collections.abc import Callable
from contextlib import suppress
from glob import glob
from typing import Any

import click

_PYTHON_WORDS = {"True": True, "False": False, "None": None}


def parse_value(text: str) -> Any:
    """A value of `--set`: JSON, a Python constant, a list with commas, or else text.

    Example:
        >>> [parse_value(text) for text in ("3", "1e-3", "False", "512,1024", "(9,)", "dense")]
        [3, 0.001, False, [512, 1024], [9], 'dense']
    """
    text = text.strip()
    if text in _PYTHON_WORDS:
        return _PYTHON_WORDS[text]
    listed = text.removeprefix("(").removesuffix(")").rstrip(",")
    for candidate in (text, f"[{listed}]") if text else ():
        with suppress(ValueError):
            return json.loads(candidate)
    return text


def _parse_settings(ctx: click.Context, param: click.Parameter, pairs: tuple[str, ...]) -> Any:
    settings = {}
    for pair in pairs:
        key, equals, value = pair.partition("=")
        if not equals or not key.strip():
            raise click.BadParameter(f"expected KEY=VALUE, such as iterations=2; got {pair!r}.")
        settings[key.strip().replace("-", "_")] = parse_value(value)
    return settings


def _expand(ctx: click.Context, param: click.Parameter, inputs: tuple[str, ...]) -> Any:
    """The shells of Windows leave wildcards to the program."""
    if os.name != "nt":
        return inputs
    patterns = (os.path.expanduser(one).replace("[", "[[]") for one in inputs)  # noqa: PTH111
    matches = (sorted(glob(pattern, recursive=True)) for pattern in patterns)  # noqa: PTH207
    return tuple(
        path for one, found in zip(inputs, matches, strict=True) for path in found or [one]
    )


def _together(*options: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def decorate(command: Any) -> Any:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


inputs_argument = click.argument("inputs", metavar="[INPUT...]", nargs=-1, callback=_expand)

device_option = click.option(
    "--device", metavar="NAME", help="cpu, cuda, cuda:1 or mps. Default: the best there is."
)

training_options = _together(
    click.option("--split-seed", type=int, metavar="N", help="Draws the split. Default: --seed."),
    click.option(
        "--recipe",
        metavar="NAME",
        help="How to train: default and best suit themselves to the data, and paper follows the "
        "publication. A wrong name lists the model's others, such as small or paper-cifar10.",
    ),
    click.option("--batch-size", type=int, metavar="N", help="Default: the recipe's."),
    click.option(
        "--lr", type=float, metavar="X", help="Peak learning rate. Default: the recipe's."
    ),
    click.option("--image-size", metavar="N|HxW", help="Resize images to this many pixels."),
    click.option(
        "--spacing",
        metavar="MM[,MM,MM]",
        help="Resample scans to voxels of this size. Default: the training scans' median.",
    ),
    click.option(
        "--intensity",
        type=click.Choice(["scan", "dataset"]),
        help="Scale each scan by its own values, or all alike, which keeps Hounsfield units. "
        "Default: scan only where the scans' scales differ.",
    ),
    click.option(
        "--vectors", metavar="FILE", help="Pretrained word vectors: GloVe, word2vec or fastText."
    ),
    click.option(
        "--backbone",
        metavar="ID",
        help="Train a capsule head on this pretrained encoder: a Hugging Face ID, a folder, or "
        "auto for one that suits the data.",
    ),
    click.option(
        "--finetune", is_flag=True, default=None, help="Train the backbone too, at a lower rate."
    ),
    click.option(
        "--max-length",
        type=int,
        metavar="N",
        help="Cut texts to this many tokens. Default: 1000, or up to 512 with a backbone.",
    ),
    click.option(
        "--augment",
        metavar="LIST",
        help="none; for images any of shift=2, rotate=10, scale=0.1, elastic=1, brightness=0.2, "
        "contrast=0.2 and flip, joined by commas; for text dropout=0.1; for signals shift=2, "
        "scale=0.1, stretch=0.05, noise=0.1 and roll.",
    ),
    click.option(
        "--balance",
        is_flag=True,
        default=None,
        help="Draw all classes equally often, and choose the epoch by macro-F1.",
    ),
    click.option(
        "--routing",
        metavar="NAME",
        help="dynamic, self-attention, inverted-dot-product, or the controls uniform and random. "
        "matrix-capsnet has em and the controls. Default: the model's own.",
    ),
    device_option,
    click.option(
        "--precision",
        type=click.Choice(["auto", "float32", "bfloat16"]),
        help="Of training's matrix products. Default: bfloat16 on GPUs built for it.",
    ),
    click.option(
        "--devices",
        type=int,
        metavar="N",
        help="Train in N processes on this machine, one per GPU if there are GPUs.",
    ),
    click.option(
        "--set",
        multiple=True,
        metavar="KEY=VALUE",
        callback=_parse_settings,
        help="Any argument of the model, or a setting of the recipe, such as "
        "recipe.weight_decay=0.1. May be repeated.",
    ),
)

threshold_option = click.option(
    "--threshold",
    type=float,
    metavar="X",
    help="Give every label whose score reaches this. That is a capsule's length, and not a "
    "probability. Default: the run's rule.",
)

reading_options = _together(
    click.option(
        "--text-column",
        multiple=True,
        metavar="NAME",
        help="A table's column of texts or image paths, by name or number. Repeat it to join.",
    ),
    click.option(
        "--input-column",
        multiple=True,
        metavar="NAME",
        help="Its column of paths or numbers. Repeat it for channels or features.",
    ),
    click.option(
        "--label-column",
        multiple=True,
        metavar="NAME",
        help="Its column of labels or masks' paths. Repeat it where each label has a column.",
    ),
    click.option(
        "--label-separator",
        metavar="TEXT",
        help="What stands between labels in a cell; or space, or none.",
    ),
    click.option("--sheet", metavar="NAME", help="A workbook's sheet, by name or number."),
    click.option("--encoding", metavar="NAME", help="Of text files. Default: detected."),
)

layout_options = _together(
    click.option(
        "--inputs",
        multiple=True,
        metavar="PATTERN",
        help="The examples' paths below DATA, with * and the fields {label}, {split}, {group}, "
        "{id} and {channel}, such as '{split}/{label}_*.wav'.",
    ),
    click.option(
        "--masks", multiple=True, metavar="PATTERN", help="Their masks' paths, paired by {id}."
    ),
    click.option(
        "--ignore", multiple=True, metavar="PATTERN", help="Files or folders that are no data."
    ),
    click.option("--data-table", multiple=True, metavar="FILE", help="A table below DATA to read."),
    click.option(
        "--split-list",
        multiple=True,
        metavar="FILE",
        help="A file below DATA that lists the examples of a split; or none.",
    ),
    click.option("--split-column", metavar="NAME", help="The column of each row's split; or none."),
    click.option(
        "--id-column",
        multiple=True,
        metavar="NAME",
        help="Rows that share this value are the moments of one series; or none.",
    ),
    click.option(
        "--missing-label",
        metavar="LABEL",
        help="The label that stands for none, such as -1; or none.",
    ),
    click.option(
        "--mask-values",
        type=click.Choice(["classes", "objects"]),
        help="Whether each value in the masks is a class, or an object of one class.",
    ),
    click.option(
        "--folders",
        type=click.Choice(["classes", "parts", "skip"]),
        help="Take each folder as a class; join those whose names differ by a number; or skip one "
        "such as test/ beside the classes, or inputs without a mask.",
    ),
    click.option(
        "--kind",
        type=click.Choice(["image", "text", "signal", "volume", "features"]),
        help="What the examples are, where their shape could mean two things.",
    ),
    click.option(
        "--task",
        type=click.Choice(["classify", "regress", "segment"]),
        help="Predict classes, a number or masks. Default: as the labels suggest.",
    ),
    click.option(
        "--window",
        type=int,
        metavar="N",
        help="Cut recordings into windows of N samples. To segment, the side of a patch.",
    ),
)

group_options = _together(
    click.option(
        "--group-column",
        metavar="NAME",
        help="Keep examples that share this value in one split; or none. Default: a column of "
        "patients, subjects or folds.",
    ),
    click.option(
        "--group-pattern",
        metavar="REGEX",
        help="The same, by the part of each example's name (or group column) that this matches.",
    ),
)

data_options = _together(
    reading_options,
    layout_options,
    click.option(
        "--val-fraction",
        type=float,
        metavar="X",
        help="Share for validation. Default: 0.1, up to 5,000 examples. 0 keeps the last epoch.",
    ),
    click.option(
        "--test-fraction",
        type=float,
        metavar="X",
        help="Share for testing, if the data has no test split. Default: 0.15.",
    ),
    group_options,
)
