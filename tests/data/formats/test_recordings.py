"""The channels and the rate that a set of recordings is read with."""

import io
import logging
import struct

import numpy as np
import pytest
import soundfile
from scipy.io import savemat, wavfile

import torchcaps
from torchcaps import TorchcapsError, TorchcapsWarning
from torchcaps.data import DataOptions, read_dataset
from torchcaps.data.formats.cells import as_signal
from torchcaps.data.formats.recordings import read_recording
from torchcaps.data.formats.table import read_table
from torchcaps.data.signals.alignment import RecordingForm, read_aligned

pytestmark = pytest.mark.filterwarnings("error::torchcaps.TorchcapsWarning")
X, Y, Z = np.random.default_rng(0).normal(size=(3, 200)).round(3)
TIME = np.arange(200) / 100
TONE = 0.5 * np.sin(np.arange(8000) / 5)


@pytest.fixture
def save(tmp_path):
    def save(columns, name="a.csv", header=True):
        (path := tmp_path / name).parent.mkdir(exist_ok=True)
        if path.suffix == ".mat":
            savemat(path, columns)
        else:
            rows = [[*columns]] * header + [*zip(*columns.values(), strict=True)]
            path.write_text("\n".join(",".join(map(str, row)) for row in rows))
        return str(path)

    return save


def read(*files, form=None):
    signals, form = read_aligned([*map(str, files)], DataOptions(), form)
    return [one.tolist() for one in signals], form


def rows(*channels):
    return np.array(channels).tolist()


@pytest.mark.parametrize("name", ["a.csv", "a.mat"])
@pytest.mark.parametrize(
    "channels",
    [
        {"x": X, "y": Y, "z": Z},
        {"x": X, "y": 0 * Y, "z": Z},
        {"x": X, "y": (500 * Y).round()},
        {"y": Y},
        {"A": X, "a": Y},
        {"P": X, "T": np.sort(Y)},
        {"reaction_time": X, "speed_ms": Y},
    ],
)
def test_no_channel_is_lost_for_its_name(save, name, channels):
    (values,), form = read(save({"time": TIME, **channels}, name))
    assert (values, form.rate) == (rows(*channels.values()), pytest.approx(100))


@pytest.mark.parametrize("names", [("V+", "V-"), ("x", "x'"), ("+Ua", "-Ua"), ("O2", "O2 %")])
def test_names_that_differ_in_a_sign_are_told_apart(save, names):
    one, other = names
    first = save({one: X, other: Y}, "a.csv")
    turned = save({other.swapcase(): Y, f" {one.swapcase()}": X}, "b.csv")
    assert read(first, turned)[0] == [rows(X, Y)] * 2


@pytest.mark.parametrize("name", ["a.csv", "a.mat"])
@pytest.mark.parametrize("label", ["label", "y"])
def test_a_column_of_labels_is_left_out_and_named(save, name, label):
    with pytest.warns(TorchcapsWarning, match=f"Leaving out {label}.*named like labels"):
        assert read(save({"x": X, label: np.arange(200) // 50}, name))[0] == [rows(X)]


@pytest.mark.parametrize(
    ("columns", "name", "names", "expected"),
    [
        ({"Time": TIME, "X": X, "Y": Y, "Z": Z}, "a.csv", ["x", "z"], [X, Z]),
        ({"x": X, "y": Y, "z": Z}, "a.mat", ["x[0]", "z[0]"], [X, Z]),
        ({"V+": X, "V-": Y}, "a.csv", ["v", "v"], [X, X]),
        ({"timestamp": TIME // 1, "a-b": X}, "a.csv", ["timestamp", "ab"], [TIME // 1, X]),
    ],
)
def test_a_stored_form_gets_the_channels_that_it_learned_on(save, columns, name, names, expected):
    form = RecordingForm(None, names, False)
    assert read(save(columns, name), form=form)[0] == [rows(*expected)]


def test_a_stored_form_keeps_its_rule_for_clocks(save):
    paused = save({"time": TIME + 10 * (TIME > 1), "x": X})
    assert read(paused, form=RecordingForm(199 / 11.99, ["x"], False))[0] == [rows(X)]
    bare = save({"time": TIME // 0.1, "x": X}, header=False)
    assert read(bare, form=RecordingForm(None, [], False))[0] == [rows(TIME // 0.1, X)]


@pytest.mark.parametrize(
    ("name", "clock", "rate"),
    [
        ("timestamp", 1_700_000_000 + np.arange(200) // 50, 50),
        ("timestamp", np.full(200, 1_700_000_000), None),
        ("when", 1_700_000_000 + np.arange(200) // 50, 50),
        (None, 1_700_000_000 + np.arange(200) // 50, 50),
        (None, TIME + 10 * (TIME > 1), 100),
        ("time", TIME + 10 * (TIME // 0.4), 100),
        ("time", TIME % 1, 100),
        ("time", TIME[::-1], 100),
        ("time", (np.arange(200) / 256).round(3), 256),
        ("time", (np.arange(200) / 666).round(3), 666),
        ("millis", np.arange(200) * 4, 250),
        ("sample", np.arange(200), None),
    ],
)
def test_a_clock_is_no_channel_and_its_usual_step_gives_the_rate(save, name, clock, rate):
    values, form = read(save({name: clock, "x": X}, header=bool(name)))
    assert (values, form.rate) == ([rows(X)], rate and pytest.approx(rate, rel=0.005))


def test_one_slow_file_does_not_resample_the_others(save):
    files = [save({"time": TIME * (1 if n else 4), "x": X}, f"{n}.csv") for n in range(4)]
    with pytest.warns(TorchcapsWarning, match=r"0\.csv has 25"):
        (slow, *others), form = read(*files)
    assert (len(slow[0]), others, form.rate) == (800, [rows(X)] * 3, pytest.approx(100))


@pytest.mark.parametrize("odd", [0, 2])
def test_one_renamed_header_removes_no_channel(save, odd):
    headers = [
        {"z": Z, "x": X, "accy": Y} if n == odd else {"x": X, "ay": Y, "z": Z} for n in range(3)
    ]
    with pytest.warns(TorchcapsWarning, match=rf"{odd}\.csv, taking 'accy' for the channel 'ay'"):
        values, _ = read(*(save(one, f"{n}.csv") for n, one in enumerate(headers)))
    assert values == [rows(X, Y, Z)] * 3


def test_a_channel_that_one_file_or_a_whole_folder_lacks(save):
    whole = [save({"p": X, "q": Y}, f"a/{n}.csv") for n in range(11)]
    with pytest.raises(TorchcapsError, match=r"odd\.csv needs the channels p, q, but has p"):
        read(*whole, save({"p": X}, "a/odd.csv"))
    with pytest.warns(TorchcapsWarning, match="some recordings lack: q"):
        assert read(*whole, save({"p": X}, "b/0.csv"))[0] == [rows(X)] * 12


def test_a_channel_that_starts_late_is_kept(save):
    with pytest.warns(TorchcapsWarning, match="interpolated"):
        (values,), _ = read(save({"p": X, "q": [""] * 50 + [*Y[50:]]}))
    assert values[1][50:] == Y[50:].tolist()


@pytest.mark.parametrize("name", ["a.csv", "a.mat"])
def test_the_limit_on_channels(save, name):
    with pytest.raises(TorchcapsError, match="1,100 channels, and the limit is 1,024"):
        read(save({f"c{n}": X[:10] for n in range(1100)}, name))


@pytest.mark.filterwarnings("ignore::torchcaps.TorchcapsWarning")
def test_the_limit_on_channels_holds_for_archives_too(tmp_path):
    lines = [f"{n},1,2:" * 1100 + "ab"[n % 2] for n in range(20)]
    (tmp_path / "a.ts").write_text("\n".join(["@data", *lines]))
    with pytest.raises(TorchcapsError, match="1,100 channels, and the limit"):
        torchcaps.train(tmp_path / "a.ts", out=tmp_path / "run")


def test_variables_go_with_columns_of_their_names(save):
    files = save({"q": X, "p": Y}), save({"p": Y, "q": X}, "b.mat")
    assert read(*files)[0] == [rows(X, Y)] * 2


def test_the_channels_are_reported(save, caplog):
    with caplog.at_level(logging.INFO, "torchcaps"):
        read(save({"time": TIME, "x": X, "y": Y}))
    assert "channels are x, y" in caplog.text
    assert "counts rows: time" in caplog.text


@pytest.mark.parametrize("name", ["a.txt", "a.csv"])
@pytest.mark.parametrize(
    "options",
    [{}, {"fmt": "%9.1f"}, {"fmt": "%d"}, {"header": "p q"}, {"header": "Rig 2, May\np q"}],
)
def test_numbers_parted_by_spaces(tmp_path, name, options):
    values = np.c_[X > 0, 500 + (100 * Y).round()]
    np.savetxt(tmp_path / name, values, **options)
    found, form = read(tmp_path / name)
    assert (found, form.names) == ([values.T.tolist()], ["p", "q"] * ("header" in options))


def test_spaces_that_group_thousands_part_nothing(tmp_path):
    (tmp_path / "a.csv").write_text("".join(f"{n % 3 + 1} 00{n};1 234,5\n" for n in range(9)))
    assert [one[1] for one in read(tmp_path / "a.csv")[0][0]] == [2001, 1234.5]


def test_a_signal_in_a_struct(save):
    bearing = {"gs": X[:, None], "sr": 2000, "load": 270, "note": "new", "more": {"y": Y}}
    values, form = read(save({"bearing": bearing}, "a.mat"))
    assert (values, form.rate) == ([rows(X, Y)], 2000)
    assert form.names == ["bearing.gs[0]", "bearing.more.y[0]"]


@pytest.mark.parametrize(
    ("samples", "expected"),
    [
        (np.array([0, 128, 255], "u1"), [-1, 0, 127 / 128]),
        (np.array([-(2**15), 1], "i2"), [-1, 2**-15]),
        (np.array([-(2**31), 3], "i4"), [-1, 3 * 2**-31]),
        (np.array([[1.5, 2.5], [0.25, -0.25]], "f8"), [2, 0]),
    ],
)
def test_the_scale_of_wav(tmp_path, samples, expected):
    wavfile.write(tmp_path / "a.wav", 8000, samples)
    (values,) = read_recording(tmp_path / "a.wav").columns
    assert (values.tolist(), values.dtype) == (expected, np.float32)


@pytest.mark.parametrize("suffix", ["flac", "ogg", "mp3", "aiff"])
def test_packed_sound(tmp_path, suffix):
    soundfile.write(tmp_path / f"a.{suffix}", TONE, 16000)
    ((values,),), form = read(tmp_path / f"a.{suffix}")
    assert (form.rate, form.audio) == (16000, True)
    assert np.abs(values - TONE).mean() < 0.02


def test_packed_sound_in_folders_tables_and_predict(tmp_path):
    listed = ["file,label"]
    for label in "ab":
        (tmp_path / "data" / label).mkdir(parents=True)
        for suffix in ("wav", "FLAC", "ogg", "mp3"):
            soundfile.write(tmp_path / f"data/{label}/{suffix}.{suffix}", TONE[:2000], 8000)
            listed.append(f"data/{label}/{suffix}.{suffix},{label}")
    (tmp_path / "list.csv").write_text("\n".join(listed))
    for data in ("data", "list.csv"):
        assert read_dataset(tmp_path / data).inputs.shape == (8, 1, 2000)
    with pytest.warns(TorchcapsWarning):  # Of so few examples.
        run = torchcaps.train(tmp_path / "data", out=tmp_path / "run", model="cnn", epochs=1)
    answers = run.predict_files([tmp_path / "data", tmp_path / "data/a/mp3.mp3"])
    assert [one.error for one in answers] == [None] * 9


def test_a_truncated_wav_is_named_but_not_one_of_unknown_size(tmp_path):
    soundfile.write(path := tmp_path / "a.wav", TONE, 8000)
    whole = path.read_bytes()
    path.write_bytes(whole[:5044])
    with pytest.warns(TorchcapsWarning, match=r"a\.wav is truncated.*5,000 of 16,000 bytes"):
        read(path)
    path.write_bytes(whole[:40] + struct.pack("<i", -1) + whole[44:])
    assert len(read(path)[0][0][0]) == 8000
    for size, problem in ((44, "a.wav holds no samples"), (20, "a.wav as sound")):
        path.write_bytes(whole[:40] + bytes(4) if size == 44 else whole[:size])
        with pytest.raises(TorchcapsError, match=problem):
            read(path)


def test_a_sound_beyond_the_limit_is_not_decoded(tmp_path):
    soundfile.write(path := tmp_path / "a.flac", TONE, 8000)
    content = bytearray(path.read_bytes())
    content[22] = 0x7F  # The high byte of the number of samples.
    path.write_bytes(content)
    with pytest.raises(TorchcapsError, match="beyond the limit"):
        read(path)


def parquet(path, **columns):
    pyarrow = pytest.importorskip("pyarrow")
    pytest.importorskip("pyarrow.parquet").write_table(pyarrow.table(columns), path)
    return read_table(path, DataOptions())


@pytest.mark.parametrize("stored", ["WAV", "FLAC", "MP3", "OGG", "array"])
def test_sound_in_parquet(tmp_path, stored):
    audio = {"array": TONE.tolist(), "sampling_rate": 8000, "path": None}
    if stored != "array":
        soundfile.write(content := io.BytesIO(), TONE, 8000, format=stored)
        audio = {"bytes": content.getvalue(), "path": "gone.wav"}
    table = parquet(tmp_path / "a.parquet", audio=[audio] * 2, label=[0, 1])
    files = [cells[0] for _, cells in table.rows]
    signals, form = read_aligned(files, DataOptions(), contents=table.images)
    assert (signals.shape, form.rate, form.audio) == ((2, 1, 8000), 8000, True)
    assert np.abs(signals[1][0] - TONE).mean() < 0.02


def test_lists_of_numbers_in_parquet(tmp_path):
    table = parquet(tmp_path / "a.parquet", one=[X.tolist()], two=[np.c_[X, Y].tolist()])
    assert [as_signal(cell).tolist() for cell in table.rows[0][1]] == [rows(X), rows(X, Y)]
