"""Recordings, series and volumes in the forms in which people keep them."""

import logging

import numpy as np
import pytest
from PIL import Image
from scipy.io import savemat, wavfile

import torchcaps
from torchcaps import TorchcapsError, TorchcapsWarning, explain
from torchcaps.data import DataOptions, read_dataset
from torchcaps.data.reading import Reading
from torchcaps.data.signals.alignment import read_aligned
from torchcaps.tasks.splits import draw_split

RNG = np.random.default_rng(0)
SMALL = {"width": 0.125, "blocks": [1, 1, 1], "primary_types": 2}


def tone(pitch, length=400, rate=1000):
    return 0.5 * np.sin(2 * np.pi * pitch * np.arange(length) / rate + RNG.random())


def folders(root, save, suffix, count=3, **shape):
    kept = []
    for label, pitch in (("high", 110), ("low", 30)):
        (root / label).mkdir(parents=True)
        for number in range(count):
            kept.append(tone(pitch, **shape))
            save(root / label / f"{number}{suffix}", kept[-1])
    return kept


def timed(path, values):
    rows = [f"{n / 1000:.3f};{value:.6f}".replace(".", ",") for n, value in enumerate(values)]
    path.write_text("\n".join(["Sensor 7", "Time (s);Acc", *rows]))


@pytest.mark.parametrize(
    ("suffix", "save"),
    [
        (".wav", lambda path, x: wavfile.write(path, 1000, (x * 2**15).astype(np.int16))),
        (".WAV", lambda path, x: wavfile.write(path, 1000, np.stack([x, x], 1))),
        (".npy", np.save),
        (".npy", lambda path, x: np.save(path, x[:, None])),
        (".mat", lambda path, x: savemat(path, {f"X{path.stem}_DE_time": x[:, None], "RPM": 7})),
        (".csv", np.savetxt),
        (".csv", lambda path, x: np.savetxt(path, x[None], delimiter=",")),
        (".csv", timed),
    ],
)
def test_every_format_gives_the_same_values(tmp_path, suffix, save):
    kept = folders(tmp_path, save, suffix)
    data = read_dataset(tmp_path)
    assert (data.kind, data.labels) == ("signal", ("high", "low"))
    assert np.stack(list(data.inputs))[:, 0] == pytest.approx(np.stack(kept), abs=1e-4)


def test_windows_of_one_recording_share_a_split(tmp_path):
    folders(tmp_path, np.save, ".npy", count=4)
    data = read_dataset(tmp_path, DataOptions(window=30))
    assert data.inputs.shape == (8 * 13, 1, 30)
    names = [
        {data.names[row] for row in rows} for rows in draw_split(data, DataOptions(), 0).values()
    ]
    assert all(names)
    assert sum(map(len, names)) == 8


def test_sound_of_any_length_and_rate(tmp_path):
    folders(tmp_path / "data", lambda path, x: wavfile.write(path, 1000, x), ".wav", count=10)
    wavfile.write(tmp_path / "data/low/fast.wav", 4000, tone(30, 1000, 4000))
    classifier = torchcaps.train(tmp_path / "data", out=tmp_path / "run", epochs=25, set=SMALL)
    assert classifier.preprocessing.audio
    for name, pitch, length in (("high", 110, 9000), ("low", 30, 1100)):
        wavfile.write(tmp_path / f"{name}.wav", 3000, tone(pitch, length, 3000))
    answers = classifier.predict_files([tmp_path / "high.wav", tmp_path / "low.wav"])
    assert [one.label for one in answers] == ["high", "low"]
    assert classifier.predict([tone(110, 500), tone(30, 450)]) == ["high", "low"]
    assert explain.write_page(classifier, importance_seconds=0.01).path.exists()


def test_the_archives_formats(tmp_path):
    head = "# A note\n@ProblemName a\n@classLabel true x y\n@DATA\n"
    (tmp_path / "A_TRAIN.ts").write_text(head + "1,2,3:4,5,6:x\n\n1,?,3,4:0,0,0,0:y\n")
    (tmp_path / "A_TEST.ts").write_text(head + "7,8:9,9:y\n")
    with pytest.warns(TorchcapsWarning, match="interpolated"):
        data = read_dataset(tmp_path)
    assert (data.targets.tolist(), data.splits["test"].tolist()) == ([0, 1, 1], [2])
    assert data.inputs[1].tolist() == [[1, 2, 3, 4], [0, 0, 0, 0]]
    (tmp_path / "b.ts").write_text("@targetlabel true\n@data\n1,2:3\n3,4:5\n")
    assert read_dataset(tmp_path / "b.ts").targets.tolist() == [3.0, 5.0]
    rows = np.c_[[1, 2, 1], RNG.random((3, 64))]  # A square number, and yet no picture.
    np.savetxt(tmp_path / "C_TRAIN.tsv", rows, delimiter="\t")
    data = read_dataset(tmp_path / "C_TRAIN.tsv")
    assert (data.labels, data.inputs[:, 0].tolist()) == (("1", "2"), rows[:, 1:].tolist())


@pytest.mark.parametrize("form", ["named", "first", "last"])
def test_a_series_in_each_row(tmp_path, form):
    values, labels = RNG.normal(size=(30, 20)).cumsum(1).round(3), np.arange(30) % 2
    lines = {
        "named": [["id", *(f"t{n}" for n in range(20)), "state"]]
        + [[n, *values[n], ("ok", "worn")[labels[n]]] for n in range(30)],
        "first": [[labels[n], *values[n]] for n in range(30)],
        "last": [[*values[n], labels[n]] for n in range(30)],
    }[form]
    (tmp_path / "a.csv").write_text("\n".join(",".join(map(str, line)) for line in lines))
    data = read_dataset(tmp_path / "a.csv")
    assert (data.inputs[:, 0].tolist(), data.targets.tolist()) == (values.tolist(), [*labels])
    classifier = torchcaps.train(tmp_path / "a.csv", out=tmp_path / "run", epochs=1, set=SMALL)
    scores = [[*one.scores.values()] for one in classifier.predict_files(tmp_path / "a.csv")]
    assert np.array(scores) == pytest.approx(classifier.scores(values).numpy(), abs=1e-5)


@pytest.mark.parametrize(
    ("shape", "wanted", "kind", "read", "mentioned"),
    [
        ((50,), None, "signal", (1, 50), False),
        ((3, 90), None, "signal", (3, 90), True),
        ((90, 3), None, "signal", (3, 90), True),
        ((3, 90), "image", "image", (1, 3, 90), False),
        ((20, 20), None, "image", (1, 20, 20), False),
        ((12, 29), None, "image", (1, 12, 29), True),
        ((12, 29), "signal", "signal", (12, 29), False),
        ((3, 20, 90), None, "image", (3, 20, 90), False),
        ((20, 20, 20), None, "volume", (1, 20, 20, 20), True),
        ((20, 20, 20), "image", "image", (20, 20, 20), False),
        ((9, 8, 7, 2), None, "volume", (2, 9, 8, 7), False),
    ],
)
def test_shapes_choose_the_kind(tmp_path, caplog, shape, wanted, kind, read, mentioned):
    X, y = RNG.random((4, *shape)), np.arange(4) % 2
    np.savez(tmp_path / "a.npz", X=X, y=y)
    for data in (tmp_path / "a.npz", (X, y)):
        caplog.clear()
        with caplog.at_level(logging.INFO, "torchcaps"):
            found = read_dataset(data, DataOptions(kind=wanted))
        assert (found.kind, found.inputs.shape[1:]) == (kind, read)
        assert ("kind=" in caplog.text) == mentioned
    if len(shape) in (2, 3):  # A released run took all of these for images.
        assert read_dataset(tmp_path / "a.npz", like=Reading(kind="image")).kind == "image"


def as_pages(path, volume):
    first, *others = map(Image.fromarray, volume)
    first.save(path, save_all=True, append_images=others)


def as_nifti(path, volume):
    nibabel = pytest.importorskip("nibabel")
    nibabel.save(nibabel.Nifti1Image(volume, np.eye(4)), path)


@pytest.mark.filterwarnings("ignore::torchcaps.TorchcapsWarning")
@pytest.mark.parametrize(
    ("suffix", "save", "model"),
    [
        (".nii.gz", as_nifti, "mff-capsnet"),
        (".tif", as_pages, "cnn"),
        (".npy", np.save, "deepcaps"),
    ],
)
def test_volumes_are_scaled_by_their_own_values(tmp_path, suffix, save, model):
    volume = RNG.integers(0, 200, (16, 18, 20)).astype(np.uint16)
    for number in range(8):
        (folder := tmp_path / "data" / "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
        save(folder / f"{number}{suffix}", np.roll(volume, number) * (1 + 30 * number))
    assert (read_dataset(tmp_path / "data").inputs[0][0] == volume).all()
    classifier = torchcaps.train(tmp_path / "data", model=model, out=tmp_path / "run", epochs=1)
    scores = classifier.scores([tmp_path / f"data/a/0{suffix}", volume * 7.5 - 300])
    assert scores[0] == pytest.approx(scores[1], abs=1e-3)
    assert len(list(classifier.predict_files(tmp_path / "data"))) == 8
    assert explain.importance(explain.examples(classifier, volume))[0].values.shape == volume.shape
    assert explain.write_page(classifier, importance_seconds=0.01).path.exists()


def test_damaged_recordings_are_named(tmp_path):
    folders(tmp_path, np.savetxt, ".csv")
    (tmp_path / "low/1.csv").write_text("1.5\n" * 30 + "oops\n2.5\n")
    with pytest.raises(TorchcapsError, match=r"1\.csv row 31 has 'oops'"):
        read_dataset(tmp_path)
    np.savetxt(tmp_path / "low/1.csv", RNG.random((50, 2)), delimiter=",")
    with pytest.raises(TorchcapsError, match=r"1\.csv has 2 channels"):
        read_dataset(tmp_path)


@pytest.mark.parametrize("units", ["", "s,g\n", "-,-\n"])
@pytest.mark.parametrize("first_time", ["0.00", "n/a"])
def test_a_recording_with_units_gaps_in_time_or_a_trailing_minus(tmp_path, units, first_time):
    rows = [f"{n / 100:.2f},{n}.5-" for n in range(1, 30)]
    (tmp_path / "a.csv").write_text(f"time,x\n{units}{first_time},0.5-\n" + "\n".join(rows))
    signals, form = read_aligned([str(tmp_path / "a.csv")], DataOptions())
    assert (signals[0].tolist(), form.names) == ([[-n - 0.5 for n in range(30)]], ["x"])
    assert form.rate == pytest.approx(100)


def test_a_series_may_have_a_label_of_several_words(tmp_path):
    labels = ["fault in the ball", "fault in the outer race"]
    rows = [f"{n}.5,{n % 5}.25,{n % 7}.75,{labels[n % 2]}" for n in range(20)]
    (tmp_path / "a.csv").write_text("\n".join(["a,b,c,label", *rows]))
    data = read_dataset(tmp_path / "a.csv")
    assert (data.kind, list(data.labels), data.inputs.shape) == ("features", labels, (20,))


@pytest.mark.parametrize("unit", [1, 1e-6])
def test_long_windows_become_spectrograms_in_any_unit(tmp_path, unit):
    def recording(pitch, length):
        return unit * np.stack([tone(pitch, length), np.full(length, -3)])

    for label, pitch in (("high", 110), ("low", 30)):
        (tmp_path / "data" / label).mkdir(parents=True)
        for number in range(4):
            np.save(tmp_path / f"data/{label}/{number}.npy", recording(pitch, 6200))
    torchcaps.train(tmp_path / "data", out=tmp_path / "run", window=1024, epochs=30, set=SMALL)
    classifier = torchcaps.load(tmp_path / "run")
    assert classifier.preprocessing.encode(recording(30, 1024)).shape == (2 * 128, 13)
    assert classifier.predict([recording(110, 5000), recording(30, 1100)]) == ["high", "low"]
    assert explain.write_page(classifier, importance_seconds=0.01).path.exists()


def test_a_lone_recording_is_split_in_time_with_a_gap(tmp_path):
    for number, label in enumerate("ab"):
        (tmp_path / label).mkdir()
        np.save(tmp_path / label / "0.npy", np.random.default_rng(number).normal(size=(1, 4000)))
    dataset = read_dataset(tmp_path, DataOptions(window=100))
    for seed in range(3):
        split = draw_split(dataset, DataOptions(), seed)
        for label in range(2):
            own = [rows[dataset.targets[rows] == label] for rows in split.values()]
            assert all(len(rows) == np.ptp(rows) + 1 > 3 for rows in own)
            train, *later = sorted(own, key=min)
            assert len(train) > 25
            assert [later[0][0] - train[-1], later[1][0] - later[0][-1]] == [2, 2]
