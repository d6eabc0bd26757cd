import pytest
from jinja2 import DictLoader

from torchcaps import TorchcapsError
from torchcaps.report import page


@pytest.fixture(autouse=True)
def _two_pages(monkeypatch):
    own = page.PackageLoader("torchcaps.report")
    names = ("page.html", "page.css", "page.js")
    templates = {name: own.get_source(None, name)[0] for name in names}
    body = '{% extends "page.html" %}{% block main %}{{ text }}{% endblock %}'
    loader = DictLoader(templates | {"one.html": body, "other.html": body})
    monkeypatch.setattr(page, "PackageLoader", lambda package: loader)


def test_values_are_escaped_and_any_file_name_can_be_shown(tmp_path):
    page.save(tmp_path / "a.html", "one", text="<b>{{x}}\udcff")
    assert "&lt;b&gt;{{x}}\\udcff" in (tmp_path / "a.html").read_text("utf-8")


def test_only_a_page_of_the_same_kind_is_replaced(tmp_path):
    path = tmp_path / "a.html"
    path.touch()
    page.save(path, "one", text="first")
    page.save(path, "one", text="second")
    with pytest.raises(TorchcapsError, match="`torchcaps other` did not write it"):
        page.save(path, "other", text="third")
    assert "second" in path.read_text("utf-8") and list(tmp_path.iterdir()) == [path]


def test_a_private_page_stays_private(tmp_path):
    path = tmp_path / "a.html"
    path.touch(0o600)
    before = path.stat().st_mode
    page.save(path, "one", text="patients")
    assert path.stat().st_mode == before


def test_a_failed_write_leaves_the_old_page(tmp_path, monkeypatch):
    path = tmp_path / "a.html"
    page.save(path, "one", text="old words")

    def fill_the_disk(self, content):
        self.touch()
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(page.Path, "write_bytes", fill_the_disk)
    with pytest.raises(TorchcapsError, match="No space left"):
        page.save(path, "one", text="new words")
    assert "old words" in path.read_text("utf-8") and list(tmp_path.iterdir()) == [path]
