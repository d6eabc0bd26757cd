"""A page draws the user's own values, at their true times."""

import base64
import copy
import io
import re

import numpy as np
import pytest
import soundfile
import torch

from torchcaps import Model, Output, explain
from torchcaps.explain import cards

RATE = 8000


class Loudness(Model):
    """Gives the second label to a window with a loud frame."""

    def __init__(self):
        super().__init__()
        self.unused = torch.nn.Parameter(torch.zeros(1))

    def forward(self, spectra):
        loud = (spectra.flatten(1).amax(1) - 2).sigmoid()
        return Output(torch.stack([1 - loud, loud], 1))


def drawn(card):
    """What a reader takes from the axes: for each lane, the times and values of its line."""
    path = re.search(r' d="M([^"]*)', base64.b64decode(card["image"].partition(",")[2]).decode())
    places, ticks = np.array([(float(at[:-1]), float(text)) for at, text in card["ticks"]]).T
    for line, (_, low, high) in zip(path[1].split("M"), card["lanes"], strict=True):
        x, y = np.array(line.split(), float).reshape(-1, 2).T
        values = np.interp(y % 200, (16, 184), (float(high), float(low)))
        yield np.polyval(np.polyfit(places, ticks, 1), x / 10), values


def card_of(example):
    return cards.galleries(cards.SIGNAL, example, None, 0)["cards"][0]


@pytest.mark.parametrize("channels", [1, 3])
def test_a_drawn_series_equals_its_source_row(fit, small_cnn, channels):
    rng = np.random.default_rng(0)
    rows = 1e6 + np.arange(30) ** 2 + 40 * rng.normal(size=(40, channels, 30))
    classifier = fit((rows, np.arange(40) % 2), **small_cnn)
    example = explain.examples(classifier, rows[7:8])
    for (times, values), row in zip(drawn(card_of(example)), rows[7], strict=True):
        np.testing.assert_allclose(times, np.arange(30), atol=0.05)
        np.testing.assert_allclose(values, row, rtol=0, atol=np.ptp(row) / 100)
    lines = explain.importance(example)[0].plot().axes[0].lines
    np.testing.assert_array_equal([line.get_ydata() for line in lines], rows[7])


def test_a_late_event_is_drawn_found_and_heard_at_its_true_time(sounds, tmp_path):
    classifier = copy.copy(sounds)
    classifier.model = Loudness()
    samples = np.random.default_rng(0).normal(0, 0.01, 20 * RATE)
    samples[int(17.5 * RATE) :][:1600] += 0.8 * np.sin(np.arange(1600))
    soundfile.write(file := tmp_path / "long.wav", samples, RATE)
    example = explain.examples(classifier, file)
    card = card_of(example)
    ((times, values),) = drawn(card)
    assert card["unit"] == "seconds" and times[[0, -1]] == pytest.approx([0, 20], abs=0.1)
    assert times[values > 0.5] == pytest.approx(17.6, abs=0.16)
    (found,) = explain.importance(example, classifier.labels[1])
    assert found.values.shape == samples.shape
    assert found.values.argmax() / RATE == pytest.approx(17.6, abs=0.2)
    assert found.probability == pytest.approx(example.probabilities[0, 1], abs=1e-5)
    heard, rate = soundfile.read(io.BytesIO(base64.b64decode(card["sound"].partition(",")[2])))
    assert np.abs(heard).argmax() / rate == pytest.approx(17.6, abs=0.2)


def test_padding_is_blank(sounds):
    card = card_of(explain.examples(sounds, np.sin(np.arange(RATE // 5))))
    ((times, _),) = drawn(card)
    assert times[-1] == pytest.approx(0.2, abs=0.005)
    assert card["filled"] == pytest.approx(0.4, abs=0.01)


def test_a_window_lies_at_its_time_in_the_recording(fit, small_cnn, tmp_path):
    for number in range(12):
        (folder := tmp_path / "ab"[number % 2]).mkdir(exist_ok=True)
        np.savetxt(
            folder / f"{number}.csv",
            np.sin(np.arange(200) / (number + 2)),
            header="volts",
            comments="",
        )
    test = explain.held_out(fit(tmp_path, window=50, **small_cnn))
    assert test.starts[:4] == [0, 50, 100, 150]
    ((times, values),) = drawn(card_of(test[3]))
    source = np.loadtxt(tmp_path / test.names[3], skiprows=1)
    np.testing.assert_allclose(values, source[times.round().astype(int)], atol=0.02)
