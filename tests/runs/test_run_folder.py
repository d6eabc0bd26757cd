import json
import shutil
from dataclasses import replace
from hashlib import sha256
from itertools import count
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import torchcaps
from torchcaps import TorchcapsError
from torchcaps.runs import Run, RunConfig, RunWriter
from torchcaps.staging import replacing


def test_files_of_a_finished_run(finished_run, contents):
    assert set(contents(finished_run)) == {
        *("config.json", "history.csv", "findings.json", "familiarity.safetensors"),
        *("model.safetensors", "checkpoint.safetensors", "split.safetensors"),
    }
    assert len({(finished_run / name).stat().st_mode for name in contents(finished_run)}) == 1
    config = json.loads((finished_run / "config.json").read_text())
    assert (config["format_version"], config["labels"]) == (3, ["0", "1", "2"])
    assert config["arguments"]["input_shape"][0] == 1


@pytest.mark.parametrize(
    ("name", "spoil", "message"),
    [
        ("config.json", None, "has no config.json"),
        ("config.json", lambda old: old[:200], "not JSON"),
        ("config.json", lambda old: b"[]", "not the config"),
        ("config.json", lambda old: old.replace(b'version": 3', b'version": 4'), "Upgrade"),
        ("config.json", lambda old: old.replace(b'"seed": 0', b'"seed": 1'), "was edited"),
        ("config.json", lambda old: old.replace(b'"labels"', b'"x"'), "it was edited"),
        ("model.safetensors", None, "has no model.safetensors"),
        ("model.safetensors", lambda old: old[:-9], "model.safetensors is damaged"),
        ("model.safetensors", lambda old: old[:-9] + bytes(9), "checksum"),
        ("split.safetensors", None, "split.safetensors is missing"),
        ("split.safetensors", lambda old: b"", "split.safetensors is damaged"),
    ],
)
def test_damage_is_named(run_copy, name, spoil, message):
    if spoil:
        (run_copy / name).write_bytes(spoil((run_copy / name).read_bytes()))
    else:
        (run_copy / name).unlink()
    with pytest.raises(TorchcapsError, match=message):
        torchcaps.load(run_copy).evaluate()


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.integers(0, 9999), st.binary(max_size=3))
def test_a_changed_config_is_refused_or_means_the_same(finished_run, place, noise):
    text = (finished_run / "config.json").read_bytes()
    place %= len(text)
    try:
        config = RunConfig.from_json(text[:place] + noise + text[place + 1 :], Path("c.json"))
    except TorchcapsError as error:
        assert "c.json" in str(error)
    else:
        assert config == replace(Run(finished_run).config, source=config.source)


def test_weights_of_another_run_are_refused(run_copy):
    (run_copy / "config.json").write_bytes(replace(Run(run_copy).config, seed=7).to_json())
    with pytest.raises(TorchcapsError, match="another run"):
        torchcaps.load(run_copy)


def test_a_config_cannot_name_files_outside_its_run(run_copy):
    config = replace(Run(run_copy).config, files={"../vocabulary.txt": ""})
    (run_copy / "config.json").write_bytes(config.to_json())
    with pytest.raises(TorchcapsError, match="outside the run"):
        torchcaps.load(run_copy)


def test_two_runs_cannot_share_a_folder(run_copy, bars_folder):
    with RunWriter(run_copy), pytest.raises(TorchcapsError, match="Another process"):
        torchcaps.train(bars_folder, out=run_copy, overwrite=True)


def test_a_run_is_not_overwritten_unasked_or_for_a_mistake(run_copy, bars_folder, contents):
    before = contents(run_copy)
    for data, options, message in [
        (bars_folder, {}, "resume=.*overwrite="),
        (bars_folder / "absent", {"overwrite": True}, "does not exist"),
        (bars_folder, {"overwrite": True, "augment": "blur"}, "blur"),
        (bars_folder, {"overwrite": True, "set": {"colour": 1}}, "colour"),
    ]:
        with pytest.raises(TorchcapsError, match=message):
            torchcaps.train(data, out=run_copy, **options)
    assert contents(run_copy) == before


def test_overwrite_replaces_even_a_damaged_run_and_spares_other_files(run_copy, bars_folder, tiny):
    (run_copy / "notes.txt").write_text("mine")
    (run_copy / "config.json").write_text("")
    torchcaps.train(bars_folder, out=run_copy, overwrite=True, epochs=3, seed=5, **tiny)
    assert Run(run_copy).config.seed == 5
    assert (run_copy / "notes.txt").read_text() == "mine"


def test_someone_elses_model_is_never_overwritten(tmp_path, bars_folder, contents):
    (tmp_path / "config.json").write_text('{"model_type": "bert"}')
    with pytest.raises(TorchcapsError, match="no torchcaps run wrote"):
        torchcaps.train(bars_folder, out=tmp_path, overwrite=True)
    assert contents(tmp_path) == {"config.json": b'{"model_type": "bert"}'}


def test_overwrite_that_dies_at_any_point_leaves_the_old_run_or_the_new(
    finished_run, tmp_path, contents
):
    old, files = Run(finished_run), {"words.txt": b"a"}
    new = replace(old.config, files={"words.txt": sha256(b"a").hexdigest()})
    survivors = []
    for fatal in count():
        folder = shutil.copytree(finished_run, tmp_path / str(fatal))
        calls = count()

        def dying(real, calls=calls, fatal=fatal):
            def operation(*args, **kwargs):
                if next(calls) == fatal:
                    raise SystemExit
                return real(*args, **kwargs)

            return operation

        try:
            with RunWriter(folder) as writer, pytest.MonkeyPatch.context() as patch:
                for name in ("rename", "replace", "unlink", "rmdir"):
                    patch.setattr(Path, name, dying(getattr(Path, name)))
                writer.start(new, old.split(), files, overwrite=True)
            break
        except SystemExit:
            pass
        with RunWriter(folder):
            run = Run(folder)
        survivors.append("new" if run.config == new else "old")
        if run.config == new:
            assert set(contents(folder)) == {"config.json", "split.safetensors", "words.txt"}
            assert len(run.split()["test"]) == 101
        else:
            assert contents(folder) == contents(finished_run)
    assert set(survivors) == {"old", "new"}


@pytest.mark.parametrize("ours", [True, False])
def test_overwriting_a_run_removes_its_page_but_no_other(run_copy, bars_folder, tiny, ours):
    page = run_copy / "explain.html"
    with replacing(page, "explain") as file:
        file.write_text("a page")
    page.write_text("a page" if ours else "a page, with my notes")
    torchcaps.train(bars_folder, out=run_copy, overwrite=True, epochs=1, **tiny)
    assert page.exists() != ours


@pytest.mark.filterwarnings("ignore::torchcaps.TorchcapsWarning")
@pytest.mark.parametrize(
    "options", [{"seed": 2**127}, {"group_column": 3}, {"val_fraction": False}], ids=str
)
def test_what_train_accepts_can_be_read_back(tmp_path, tiny_text, options):
    table, out = tmp_path / "shops.csv", tmp_path / "run"
    rows = (f"it was {('salty', 'rude')[n % 2]} on day {n},{n % 2},s{n // 4}\n" for n in range(40))
    table.write_text("text,label,shop\n" + "".join(rows))
    torchcaps.train(table, out=out, **{**tiny_text, "epochs": 1, **options})
    assert torchcaps.train(table, out=out, resume=True, **options).evaluate()["examples"]
    with pytest.raises(TorchcapsError, match="batch_size= must be at most"):
        torchcaps.train(table, out=out, overwrite=True, batch_size=2**64)
