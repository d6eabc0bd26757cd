import numpy as np
import pytest
import torch

from torchcaps import TorchcapsError
from torchcaps.data import Dataset
from torchcaps.kinds.signal.preprocessing import SignalPreprocessing
from torchcaps.kinds.signal.store import RecordingStore


def fit(signals, side=None):
    everything = np.arange(len(signals))
    dataset = Dataset(
        kind="signal", source="s", inputs=signals, targets=everything, labels=(), splits={}
    )
    fitted = SignalPreprocessing.fit(dataset, everything, side)
    fitted = SignalPreprocessing.restore(fitted.settings(), {})
    return fitted, fitted.encode_dataset(dataset).batch(everything)


def noise(*shape):
    return np.random.default_rng(0).normal(size=shape)


@pytest.mark.parametrize("side", [None, 5])
@pytest.mark.parametrize("shape", [(1, 1), (1, 4), (3, 25), (2, 26), (1, 301)])
def test_nothing_is_lost(shape, side):
    signals = 1e9 + noise(6, *shape)
    fitted, images = fit(signals, side)
    assert images.shape[1:] == fitted.model_arguments()["input_shape"]
    restored = fitted.unfold(images).double().numpy() * fitted.scale + fitted.mean
    np.testing.assert_allclose(restored, signals, rtol=0, atol=1e-5)
    assert (fitted.encode(signals[2]) == images[2].numpy()).all()
    assert fitted.unfold(torch.from_numpy(fitted.encode(signals[2] - 1e3))[None]).max() < -100


def test_columns_are_scaled_apart_and_samples_together():
    assert np.shape(fit(noise(50, 1, 30))[0].scale) == (1, 30)
    assert np.shape(fit(noise(50, 1, 300))[0].scale) == (1, 1)
    assert np.shape(fit(noise(50, 3, 30))[0].scale) == (3, 1)
    wide = noise(50, 1, 300)
    wide[..., 0] *= 1e4
    wide[..., 1:3] = 0.1
    wide[0, 0, 2] = 7
    images = fit(wide)[1]
    assert images[..., 3:].std() == pytest.approx(1, abs=0.05)
    assert images[..., 1].abs().max() < 1e-6 and images.max() == 4


def test_one_signal_or_several():
    fitted, images = fit(noise(4, 2, 6))
    for given, count in [((2, 6), 1), ((12,), 1), ((6, 2), 1), ((2, 12), 2), ((5, 6, 2), 5)]:
        assert len([fitted.encode(one) for one in fitted.separate(noise(*given))]) == count
    assert (fitted.encode(noise(4, 2, 6)[1].T) == images[1].numpy()).all()
    for raw, message in [(noise(7), "shape"), (np.full(12, np.nan), "NaN"), (["a"], "numbers")]:
        with pytest.raises(TorchcapsError, match=message):
            fitted.encode(raw)


@pytest.mark.parametrize("side", [None, 4])
def test_augmentation(side):
    spikes = np.zeros((200, 2, 41))
    spikes[:, :, 20] = 1
    fitted, images = fit(spikes, side)

    def varied(description):
        generator = torch.Generator().manual_seed(0)
        return fitted.unfold(fitted.augmentation(description)(images, generator))

    plain, places = fitted.unfold(images), varied("shift=3").argmax(2)
    assert places.unique().tolist() == [*range(17, 24)] and places[:, 0].equal(places[:, 1])
    gains = varied("scale=0.5") / plain
    assert 0.5 <= gains.min() < 0.6 and 1.4 < gains.max() <= 1.5
    assert (varied("noise=0.2") - plain).std() == pytest.approx(0.2, rel=0.05)
    stretched = varied("stretch=0.1").argmax(2)
    assert (stretched.min(), stretched.max()) == (18, 22)
    assert fitted.augmentation("none") is None
    for description in ("flip", "shift=1.5", "shift=41", "scale=1", "noise=nan"):
        with pytest.raises(TorchcapsError, match="augment="):
            fitted.augmentation(description)


@pytest.mark.parametrize("scale", [[[0.0], [1.0]], [[1.0]], [[float("nan")], [1.0]]])
def test_edited_settings(scale):
    with pytest.raises(ValueError):
        SignalPreprocessing.restore({**fit(noise(4, 2, 6))[0].settings(), "scale": scale}, {})


def test_a_long_recording_is_trained_on_over_its_whole_length():
    store = RecordingStore([np.arange(100.0)[None], np.ones((1, 5))], 10, lambda batch: batch)
    rng = np.random.default_rng(0)
    batches = torch.stack([store.training_batch(np.arange(2), rng) for _ in range(500)])
    assert batches[:, 0].unique().tolist() == list(range(100))
    assert (batches[:, 1] == torch.tensor([1.0] * 5 + [0] * 5)).all()
