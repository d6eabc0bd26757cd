"""What the docs show stays: each name, parameter, default and flag of public_names.txt."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest

names = SimpleNamespace(
    **runpy.run_path(str(Path(__file__).parents[1] / "scripts" / "list_public_names.py"))
)


def test_the_released_interface_still_holds():
    promised = names.read(names.LIST)
    assert {"torchcaps.nn.DenseCaps(routing)", "command torchcaps train(--resume)"} < set(promised)
    assert names.breaches(promised, names.current()) == []


@pytest.mark.parametrize(
    ("later", "breach"),
    [
        (lambda a, b=1, *, c=2: None, None),
        (lambda a=0, b=1, c=2, d=3, *, e=4: None, None),
        (lambda a, b=1: None, "f(c) is gone"),
        (lambda x, b=1, *, c=2: None, "f(a) is gone"),
        (lambda a, d=0, b=1, *, c=2: None, "f(b) has lost: position 1"),
        (lambda a, /, b=1, *, c=2: None, "f(a) has lost: keyword"),
        (lambda a, b=5, *, c=2: None, "f(b) has lost: default 1"),
        (lambda a, b=1, *, c=2, d: None, "f(d) is newly required"),
    ],
)
def test_only_compatible_changes_pass(tmp_path, later, breach):
    names.write(tmp_path / "names", dict(names.describe("f", lambda a, b=1, *, c=2: None)))
    present = dict([*names.describe("f", later), *names.describe("new", lambda needed: None)])
    assert names.breaches(names.read(tmp_path / "names"), present)[:1] == [breach] * bool(breach)
