"""Messages spell an option as their reader types it."""

import ast
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path, PurePosixPath

import click
import pytest
from click.testing import CliRunner

import torchcaps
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


def misspelled(source):
    """Strings that spell a flag by hand, and calls of `option` that run on import.

    A flag in backticks quotes a command, as an experiment's write-up does.
    """
    tree = ast.parse(source)
    nodes = list(ast.walk(tree))
    docstrings = [node.value for node in nodes if isinstance(node, ast.Expr)]
    for node in nodes:
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            text = "" if node in docstrings else re.sub(r"`.*?`", "", node.value)
            yield from re.findall(r"(?:^|[ ('\"])(--[a-z][a-z-]*)", text)
    functions = [node for node in nodes if isinstance(node, ast.FunctionDef | ast.Lambda)]
    later = {node for function in functions for node in ast.walk(function)}
    for node in nodes:
        if isinstance(node, ast.Call) and ast.unparse(node.func) == "option" and node not in later:
            yield ast.unparse(node)


@pytest.mark.parametrize(
    ("source", "found"),
    [
        ("raise Error(f'No {name}. Check --label-column.')", ["--label-column"]),
        ("logger.info('%s overrides.', '--model')", ["--model"]),
        ("class Net: hint = option('lr')", ["option('lr')"]),
        ("def f():\n 'Gives --lr.'\n return option('lr') + 'With `--recipe paper`.'", []),
    ],
)
def test_a_misspelling_is_seen(source, found):
    assert list(misspelled(source)) == found


def test_no_message_below_the_command_spells_a_flag_by_hand():
    package = Path(torchcaps.__file__).parent
    found = {
        (path.name, flag)
        for path in package.rglob("*.py")
        if path.parent.name != "cli"
        for flag in misspelled(path.read_text("utf-8"))
    }
    assert found == {
        ("startup.py", "--help"),  # The benchmark runs the command.
        ("startup.py", "--text"),
        ("launch.py", "--nproc-per-node"),  # torchrun's own
        ("recommendation.py", "--import"),  # It writes a shell command for any reader.
        ("card.py", "--import"),  # Likewise.
        ("registry.py", "--import"),  # Python has no keyword for it.
    }
