import shutil

import pytest

import torchcaps
from torchcaps import TorchcapsError, TorchcapsWarning
from torchcaps.runs import RunWriter

pytestmark = pytest.mark.usefixtures("reference_backend")


def stamps(folder):
    return {path.name: path.stat().st_mtime_ns for path in folder.glob("[a-z]*")}


@pytest.fixture(scope="module")
def options(tiny):
    return {**tiny, "epochs": 3, "augment": "shift=1,rotate", "balance": True, "seed": 3}


@pytest.mark.parametrize("val_fraction", [0, 0.1])
@pytest.mark.parametrize(("step", "saved"), [(0, False), (3, True), (8, True), (17, True)])
def test_resumed_run_ends_on_the_same_bits(
    tmp_path, bars_folder, options, caplog, train_until, step, saved, val_fraction
):
    options = {**options, "val_fraction": val_fraction}
    torchcaps.train(bars_folder, out=tmp_path / "whole", **options)
    train_until(step, saved, bars_folder, out=tmp_path / "broken", **options)
    caplog.set_level("INFO", "torchcaps")
    torchcaps.train(bars_folder, out=tmp_path / "broken", resume=True, device="cpu")
    assert f"resuming {tmp_path / 'broken'} from step {step}\n" in caplog.text
    whole, broken = (tmp_path / name / "model.safetensors" for name in ("whole", "broken"))
    assert whole.read_bytes() == broken.read_bytes()


def test_resuming_a_finished_run_does_nothing(run_copy, bars_folder, tiny):
    before = stamps(run_copy)
    classifier = torchcaps.train(bars_folder, out=run_copy, resume=True, epochs=6, **tiny)
    assert classifier.labels == ["0", "1", "2"]
    assert stamps(run_copy) == before


@pytest.mark.filterwarnings("error::torchcaps.TorchcapsWarning")
def test_a_run_killed_after_its_last_checkpoint_is_completed(tmp_path, bars_folder, options):
    publish = RunWriter.publish

    def mortal(self, config, checkpoint, **rest):
        if checkpoint.state.finished:
            raise SystemExit
        publish(self, config, checkpoint, **rest)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(RunWriter, "publish", mortal)
        torchcaps.train(bars_folder, out=tmp_path, **options)
    torchcaps.train(bars_folder, out=tmp_path, resume=True)
    assert torchcaps.load(tmp_path).evaluate()["examples"] == 101
    assert len((tmp_path / "history.csv").read_text().splitlines()) == 4


def test_a_run_killed_before_it_wrote_anything_starts_anew(tmp_path, bars_folder, options):
    with pytest.warns(TorchcapsWarning, match="held no run"):
        torchcaps.train(bars_folder, out=tmp_path / "run", resume=True, **options)
    assert (tmp_path / "run/model.safetensors").exists()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"epochs": 9}, r"epochs=6 \(now epochs=9\)"),
        ({"minutes": 1}, "no minutes="),
        ({"seed": 1}, "seed=0"),
        ({"balance": True}, "no balance="),
        ({"augment": "flip"}, "augment='none'"),
        ({"image_size": 40}, "image_size='20x20'"),
        ({"val_fraction": 0.3}, "no val_fraction="),
        (
            {"text_column": ["subject", "body"]},
            r"no text_column= .*'subject', 'body'",
        ),
        ({"set": {"conv_channels": 4}}, "set={'conv_channels': 8}"),
    ],
)
def test_changed_options_are_refused(run_copy, bars_folder, change, message):
    with pytest.raises(TorchcapsError, match=message):
        torchcaps.train(bars_folder, out=run_copy, resume=True, **change)


def test_changed_data_is_refused(run_copy, tmp_path, write_bars):
    with pytest.raises(TorchcapsError, match="differs from what the run began with"):
        torchcaps.train(write_bars(tmp_path / "other", seed=1), out=run_copy, resume=True)


def test_weights_without_a_checkpoint_are_not_trained_over(run_copy, bars_folder):
    (run_copy / "checkpoint.safetensors").unlink()
    before = stamps(run_copy)
    with pytest.raises(TorchcapsError, match=r"checkpoint\.safetensors is missing"):
        torchcaps.train(bars_folder, out=run_copy, resume=True)
    assert stamps(run_copy) == before


@pytest.mark.parametrize(
    "change",
    [
        lambda rows: rows[1:],
        lambda rows: rows[::-1],
        lambda rows: [(rows[0][0] + " so", rows[0][1]), *rows[1:]],
        lambda rows: [(text, label.replace("food", "meal")) for text, label in rows],
    ],
    ids=["a row less", "reordered", "a word more", "a label renamed"],
)
def test_a_changed_table_is_refused_and_the_run_stays(
    tmp_path, text_run, reviews, write_csv, change
):
    run = shutil.copytree(text_run, tmp_path / "run")
    before = stamps(run)
    with pytest.raises(TorchcapsError, match="differs from what the run began with"):
        torchcaps.train(write_csv(tmp_path / "a.csv", change(reviews(200))), out=run, resume=True)
    torchcaps.train(write_csv(tmp_path / "moved.csv", reviews(200)), out=run, resume=True)
    assert stamps(run) == before


@pytest.mark.parametrize("name", ["model.safetensors", "history.csv"])
def test_a_finished_run_regains_a_file_that_derives_from_its_checkpoint(
    run_copy, bars_folder, name
):
    before = (run_copy / name).read_bytes()
    (run_copy / name).unlink()
    torchcaps.train(bars_folder, out=run_copy, resume=True)
    assert (run_copy / name).read_bytes() == before
