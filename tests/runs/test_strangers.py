"""A run folder from anyone: `load` runs nothing and stays inside it, and so does all writing."""

import os
import shutil
import socket
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

import torchcaps
from torchcaps import TorchcapsError, explain
from torchcaps.cli import main
from torchcaps.runs import tensors
from torchcaps.runs.folder import FAMILIARITY

pytestmark = [
    pytest.mark.filterwarnings("ignore::torchcaps.TorchcapsWarning"),
    pytest.mark.skipif(sys.platform == "win32", reason="needs links and pipes"),
]
READ_BY_LOAD = ("config.json", "model.safetensors", "tokenizer.json", "encoder.safetensors")
FORBIDDEN = ("socket.", "subprocess.", "os.system", "os.exec", "os.posix_spawn", "os.fork")
FORBIDDEN += ("pickle.", "marshal.", "ctypes.dlopen", "urllib.", "http.", "exec", "import")
# About the machine, and not a run's to choose.
MEMORY_FILES = ("/proc/meminfo", "/sys/fs/cgroup/")


def audited_load(folder):
    """Load and predict, in a child: the hook stays for good. Gives the files and the error."""
    opened, forbidden, safe_open = set(), [], tensors.safe_open
    watching = True

    def hook(event, arguments):
        if watching and event in ("open", "os.listdir", "os.scandir"):
            opened.add(os.path.realpath(arguments[0]))
        elif watching and event.startswith(FORBIDDEN):
            forbidden.append(event)
            raise PermissionError(event)

    # Rust's own reading raises no event.
    tensors.safe_open = lambda path, **more: hook("open", [path]) or safe_open(path, **more)
    sys.addaudithook(hook)
    try:
        torchcaps.load(folder).predict("so salty")
        refusal = ""
    except TorchcapsError as error:
        refusal = str(error)
    watching = False
    # Some releases of transformers read their own source to learn what a model supports.
    library = os.path.realpath(pytest.importorskip("transformers").__path__[0]) + os.sep
    files = {Path(one) for one in opened if not one.startswith((*MEMORY_FILES, library))}
    assert forbidden == []
    assert {file.parent for file in files} <= {folder.resolve()}
    return {file.name for file in files}, refusal


@pytest.fixture
def stranger(backbone_run, tmp_path):
    torchcaps.load(backbone_run).predict("so")  # Whatever is imported lazily, is now.
    return shutil.copytree(backbone_run, tmp_path / "run")


def test_load_reads_its_own_files_whatever_the_config_names(stranger, forge, in_child, tmp_path):
    (stranger / "modeling.py").write_text("raise SystemExit('executed')")
    (secret := tmp_path / "secret").write_text("{}")
    run = forge(stranger)
    run.config["source"] = str(secret)
    run.config["training"] |= {"backbone": str(tmp_path), "vectors": str(secret)}
    run.config["arguments"]["encoder"]["config"] |= {
        "auto_map": {"AutoConfig": "modeling.Config", "AutoModel": "modeling.Model"},
        "trust_remote_code": True,
        **dict.fromkeys(("attn_implementation", "_attn_implementation"), "someone/kernel"),
        **dict.fromkeys(("experts_implementation", "backbone", "kernel_config"), "someone/model"),
        **dict.fromkeys(("_name_or_path", "name_or_path", "transformers_weights"), str(secret)),
        "quantization_config": {"quant_method": "gptq"},
        "use_kernels": True,
    }
    run.save()

    def check():
        assert audited_load(stranger) == ({*READ_BY_LOAD, "ngrams.txt", FAMILIARITY}, "")

    in_child(check)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda c, path: c["files"].update({path: ""}), "outside the run"),
        (lambda c, path: c["files"].update({"..": ""}), "outside the run"),
        (lambda c, path: c["arguments"].update(backbone=path), "the argument 'backbone'"),
        (lambda c, path: c["arguments"].update(encoder=path), "must be a dict"),
        (lambda c, path: c["arguments"]["encoder"].update(config=path), "settings are not valid"),
        (
            lambda c, _: c["arguments"]["encoder"]["config"].update(model_type="timm_wrapper"),
            "type",
        ),
        (lambda c, _: c.update(model="os.system"), "the model 'os.system'"),
    ],
)
def test_names_in_the_config_lead_nowhere(stranger, forge, in_child, bert, change, message):
    run = forge(stranger)
    change(run.config, str(bert))
    run.save()

    def check():
        assert message in audited_load(stranger)[1]

    in_child(check)


@pytest.mark.parametrize("name", READ_BY_LOAD)
def test_load_does_not_follow_a_link(stranger, in_child, tmp_path, name):
    (stranger / name).symlink_to((stranger / name).rename(tmp_path / "blob"))

    def check():
        assert f"{name} is a link" in audited_load(stranger)[1]

    in_child(check)


def test_a_folder_of_links_loads_once_copied_as_the_message_says(text_run, tmp_path):
    (cache := tmp_path / "snapshot").mkdir()
    for file in text_run.iterdir():
        (cache / file.name).symlink_to(file)
    with pytest.raises(TorchcapsError, match="cp -RL"):
        torchcaps.load(cache)
    (tmp_path / "link").symlink_to(shutil.copytree(cache, tmp_path / "copy", symlinks=False))
    assert torchcaps.load(tmp_path / "link").predict("so very salty") == ["food"]


def make_socket(path):
    os.chdir(path.parent)  # The whole path may be too long for a socket.
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(path.name)


def make_huge(path):
    with path.open("wb") as file:
        file.truncate(2**40)


def test_no_file_may_be_a_pipe_a_device_or_huge(unfinished_run, few_tags, in_child, tmp_path):
    makers = {
        os.mkfifo: "a pipe",
        make_socket: "a pipe or a device",
        os.mkdir: "a folder",
        make_huge: "limit of 64 MiB|GB of memory",
        (lambda path: path.symlink_to("/dev/zero")): "is a link",
    }

    def check():
        for name in (
            "config.json",
            "vocabulary.txt",
            "split.safetensors",
            "checkpoint.safetensors",
        ):
            for number, (make, message) in enumerate(makers.items()):
                run = shutil.copytree(unfinished_run, tmp_path / f"{name}{number}")
                (run / name).unlink()
                make(run / name)
                with pytest.raises(TorchcapsError, match=f"{name}.*({message})"):
                    torchcaps.train(few_tags, out=run, resume=True)
                shutil.rmtree(run)

    in_child(check)


@pytest.mark.parametrize("wish", ["resume", "overwrite"])
@pytest.mark.parametrize(
    "name",
    [
        *(".torchcaps-lock", ".torchcaps-scratch", ".torchcaps-incoming"),
        *(".torchcaps-scratch/checkpoint.safetensors", ".torchcaps-incoming/config.json"),
        *("history.csv", "model.safetensors", "explain.html", "findings.json"),
        "familiarity.safetensors",
    ],
)
def test_training_writes_through_no_link(
    unfinished_run, few_tags, brief, finished_run, contents, tmp_path, name, wish
):
    run = shutil.copytree(unfinished_run, tmp_path / "run")
    outside = shutil.copytree(finished_run, tmp_path / "outside")
    (link := run / name).parent.mkdir(exist_ok=True)
    link.unlink(missing_ok=True)
    link.symlink_to(outside if name.endswith(("scratch", "incoming")) else outside / "config.json")
    try:
        torchcaps.train(few_tags, out=run, **brief, **{wish: True})
    except TorchcapsError as error:
        assert f"{name} is a link" in str(error)
    assert contents(outside) == contents(finished_run)


def test_explain_follows_no_link(run_copy, tmp_path):
    (run_copy / "explain.html").symlink_to(tmp_path / ".profile")
    (run_copy / "history.csv").symlink_to((run_copy / "history.csv").rename(tmp_path / "other.csv"))
    classifier = torchcaps.load(run_copy)
    for out in (None, run_copy / "explain.html"):
        with pytest.raises(TorchcapsError, match=r"explain\.html is a link"):
            explain.write_page(classifier, out=out)
    assert not (tmp_path / ".profile").exists()
    with pytest.raises(TorchcapsError, match="no training curves"):
        explain.history(classifier)


def test_a_run_cannot_command_the_terminal(text_run, reviews, write_csv, forge, tmp_path):
    run = forge(shutil.copytree(text_run, tmp_path / "run"))
    labels = ["a\x1b]0;title\x07", "b\x9b2J\u202e", "c\rError: forged"]
    run.config |= {"labels": labels, "source": "\x1b[2Jdata"}
    folder = str(run.save())
    names = dict(zip(("food", "price", "staff"), labels, strict=True))
    table = write_csv(tmp_path / "t.csv", [(t, names[n]) for t, n in reviews(30) if n != "staff"])
    unknown = write_csv(tmp_path / "unknown.csv", reviews(30))
    texts = ["--text", "salty", "--text", "costly", "--text", "rude"]
    for status, arguments in [
        (0, ["predict", folder, *texts]),
        (0, ["predict", folder, *texts, "--json"]),
        (0, ["evaluate", folder, str(table)]),
        (0, ["evaluate", folder, str(table), "--json"]),
        (2, ["evaluate", folder, str(unknown)]),
        (2, ["evaluate", folder]),
    ]:
        result = CliRunner().invoke(main, arguments, color=True)
        assert result.exit_code == status, result.output
        assert "\\x1b" in result.output or "\\u001b" in result.output
        assert not set("\x1b\x07\x9b\u202e\r") & set(result.output_bytes.decode())
