"""What the archives hold, and life without a writable home. scripts/check_install.sh installs."""

import os
import shutil
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest

from torchcaps.data.named import data_home

ROOT = Path(__file__).parents[1]
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="other systems have other caches")


def test_the_wheel_holds_the_package_and_the_sdist_no_junk(tmp_path, monkeypatch):
    build = pytest.importorskip("hatchling.build")
    clone = tmp_path / "clone"
    shutil.copytree(ROOT / "src", clone / "src", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "CHANGELOG.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, clone)
    package = {p.relative_to(clone / "src").as_posix() for p in clone.glob("src/torchcaps/**/*.*")}
    junk = ["model.onnx", "photos/cat.png", "runs/a/config.json", "src/torchcaps/__pycache__/a.nbi"]
    for name in junk:
        (clone / name).parent.mkdir(parents=True, exist_ok=True)
        (clone / name).touch()

    monkeypatch.chdir(clone)
    with tarfile.open(tmp_path / build.build_sdist(str(tmp_path))) as sdist:
        names = {name.partition("/")[2] for name in sdist.getnames()}
    others = {"pyproject.toml", "README.md", "CHANGELOG.md", "LICENSE", ".gitignore", "PKG-INFO"}
    assert names == {f"src/{name}" for name in package} | others
    with zipfile.ZipFile(tmp_path / build.build_wheel(str(tmp_path))) as wheel:
        assert {name for name in wheel.namelist() if ".dist-info/" not in name} == package
    assert {"torchcaps/py.typed", "torchcaps/report/templates/page.html"} <= package


@pytest.fixture
def homeless(tmp_path, monkeypatch):
    """Nothing can be made in this home, even by root: it is a file."""
    (tmp_path / "home").touch()
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    for name in ("XDG_CACHE_HOME", "XDG_CONFIG_HOME", "MPLCONFIGDIR", "TORCHCAPS_DATA"):
        monkeypatch.delenv(name, raising=False)


@on_linux
@pytest.mark.usefixtures("homeless")
def test_downloads_move_to_a_private_folder(tmp_path):
    spare = data_home()
    assert spare == tmp_path / f"torchcaps-{os.geteuid()}" == data_home()
    spare.chmod(0o777)
    assert data_home().is_relative_to(tmp_path / "home")
    spare.rmdir()
    spare.symlink_to(tmp_path)
    assert data_home().is_relative_to(tmp_path / "home")

    spare.unlink()
    (tmp_path / "home").unlink()
    (tmp_path / "home").mkdir()
    assert data_home() == tmp_path / "home" / ".cache" / "torchcaps"


@on_linux
@pytest.mark.usefixtures("homeless")
def test_matplotlib_moves_quietly():
    script = (
        "from torchcaps.cli import main; main.command('plot')(lambda: __import__('matplotlib')); "
        "main(['plot'])"
    )
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
