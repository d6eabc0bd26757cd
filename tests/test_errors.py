"""Messages spell an option as their reader types it."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import PurePosixPath

import click
import pytest
from click.testing import CliRunner

from torchcaps.cli.messages import ReportingGroup
from torchcaps.errors import TorchcapsError, command_line, option, renamed_options


@pytest.mark.parametrize(
    ("arguments", "in_python", "in_a_shell"),
    [
        (["label_column"], "label_column=", "--label-column"),
        (["overwrite", True], "overwrite=True", "--overwrite"),
        (["device", "cpu"], "device='cpu'", "--device cpu"),
        (["val_fraction", 0], "val_fraction=0", "--val-fraction 0"),
        (["epochs", 1], "epochs=1", "--epochs 1"),
        (["out", PurePosixPath("runs/a")], "out='runs/a'", "--out runs/a"),
        (["set", {"types": [8, 8]}], "set={'types': [8, 8]}", "--set types=8,8"),
    ],
)
def test_spelling(arguments, in_python, in_a_shell):
    with command_line(), ThreadPoolExecutor(1) as pool:
        assert pool.submit(option, *arguments).result() == in_a_shell
    assert option(*arguments) == in_python


def test_a_caller_may_have_other_keywords():
    with renamed_options(seed="random_state"):
        assert (option("seed", 1), option("lr")) == ("random_state=1", "lr=")
    assert option("seed") == "seed="


def test_the_users_own_text_stays_as_it_is():
    def fail():
        raise TorchcapsError(f"No column 'seed= --seed'. Check {option('label_column')}.")

    group = ReportingGroup(commands=[click.command("fail")(fail)])
    said = CliRunner().invoke(group, ["fail"]).stderr
    assert said == "Error: No column 'seed= --seed'. Check --label-column.\n"
    with pytest.raises(TorchcapsError, match=r"^No column 'seed= --seed'\. Check label_column=\.$"):
        fail()
