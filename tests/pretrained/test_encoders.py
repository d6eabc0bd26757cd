import json
import pickle
import shutil
import sys
from unittest.mock import Mock

import numpy as np
import pytest
import torch

from torchcaps import TorchcapsError, create_model, load, train
from torchcaps.kinds.pretrained.features import FeatureStore
from torchcaps.kinds.pretrained.subwords import SubwordPreprocessing
from torchcaps.models.pretrained import (
    fetch_backbone,
    make_encoder,
)
from torchcaps.models.pretrained.architectures import ARCHITECTURES


def head_on(folder, **arguments):
    return create_model("capsule-head", num_classes=3, backbone=folder, **arguments).eval()


def subwords(folder, max_length=8):
    tokenizer = fetch_backbone(folder).tokenizer
    return SubwordPreprocessing(tokenizer.backend_tokenizer.to_str(), max_length, 1, 3)


def edit_config(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize("architecture", ARCHITECTURES["text"])
def test_text_features_are_the_networks_own(architecture, save_encoder, tmp_path):
    network = save_encoder(tmp_path, architecture)
    model = head_on(tmp_path)
    expected = network(input_ids=torch.tensor([[0, 7, 9, 2]])).last_hidden_state
    tokens = torch.tensor([[1, 7, 9, 2, 0, 0]])
    values = model.encoder(tokens).values
    torch.testing.assert_close(values[:, 1:5], expected)
    assert values[0, 0].equal(values[0, 1])
    assert not values[:, 5:].any()
    torch.testing.assert_close(model(tokens).scores, model(tokens[:, :4]).scores)
    assert model(torch.full((1, model.encoder.max_tokens), 7)).scores.isfinite().all()
    assert model(torch.zeros(1, 0, dtype=torch.int64)).scores.isfinite().all()


@pytest.mark.parametrize("architecture", ARCHITECTURES["image"])
def test_image_features_are_the_networks_own(architecture, save_encoder, tmp_path):
    network = save_encoder(tmp_path, architecture)
    model, images = head_on(tmp_path), torch.rand(2, 3, 32, 32)
    mean, std = torch.tensor([[0.1, 0.2, 0.3], [0.5, 0.4, 0.3]])[..., None, None]
    hidden = network((images - mean) / std).last_hidden_state
    expected = hidden[:, -16:] if hidden.ndim == 3 else hidden.flatten(2).mT
    torch.testing.assert_close(model.encoder(images).values[:, 1:], expected)
    trace = model.trace(torch.rand(2, 1, 64, 96))
    rows, columns, types = trace.grids["head"]
    assert (rows, columns) == ((4, 6) if hidden.ndim == 3 else (2, 3))
    assert trace.couplings["head"][-1].shape == (2, rows * columns * types, 3)


def test_spans_match_tokens(bert):
    preprocessing = pickle.loads(pickle.dumps(subwords(bert, 12)))
    text = "Very \ud800 bits [PAD]"
    ids, truncated = preprocessing.encode(text)
    pieces = [text[start:end] for start, end in preprocessing.spans(text)]
    assert pieces == ["", "Very", "bit", "s", "[", "PAD", "]", ""]
    assert (len(ids), ids[0], truncated) == (8, 1, False)
    assert 0 not in ids
    assert preprocessing.encode("so " * 11).truncated
    assert not preprocessing.encode("so " * 10).truncated
    assert len(preprocessing.spans("so " * 10**6)) == 12


def test_word_dropout_spares_special_tokens(bert):
    dropout = subwords(bert).augmentation("dropout=0.999")
    dropped = dropout(torch.tensor([[1, 7, 9, 2, 0]]), torch.Generator().manual_seed(0))
    assert dropped.tolist() == [[1, 3, 3, 2, 0]]


@pytest.mark.parametrize("memory", [2**20, 300])
def test_stored_features(memory, bert, monkeypatch):
    monkeypatch.setattr("torchcaps.data.stored.IN_MEMORY_BYTES", memory)
    encoder, preprocessing = head_on(bert).encoder, subwords(bert)
    inputs = preprocessing.collect([preprocessing.encode("so " * n) for n in (2, 0, 5, 1)])
    store, indices = FeatureStore(encoder, inputs), np.array([3, 0, 2, 3])
    expected = encoder(inputs.batch(indices)).values
    stored = encoder.unpack(store.batch(indices))
    torch.testing.assert_close(stored.values, expected, atol=1e-3, rtol=1e-3)
    inner = encoder(inputs.batch(indices)).inner
    torch.testing.assert_close(stored.inner, inner, atol=1e-3, rtol=1e-3)
    pooled = {name: rows[indices] for name, rows in FeatureStore(encoder, inputs).pooled().items()}
    np.testing.assert_allclose(pooled["mean"][1], expected[1, 1:5].mean(0), atol=2e-3)
    np.testing.assert_allclose(pooled["summary"], expected[:, 1], atol=2e-3)


def test_ngrams_pass_the_encoder_by_and_survive_packing(bert):
    encoder, inputs = head_on(bert).encoder, torch.tensor([[1, 7, 2, -1, *[-(10**9)] * 30]])
    features = encoder(inputs)
    assert features.values.equal(encoder(inputs[:, :3]).values)
    entries = encoder.unpack(features.packed()).entries
    assert entries[entries >= 0].tolist() == [0, *[10**9 - 1] * 30]


def test_a_config_cannot_name_code(bert, tmp_path):
    folder = shutil.copytree(bert, tmp_path / "bert")
    (folder / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    foreign = {"auto_map": {"AutoModel": "own.Model"}, "attn_implementation": "unknown"}
    edit_config(folder, **foreign)
    description = fetch_backbone(folder).description
    assert not foreign.keys() & description["config"].keys()
    description["config"] |= foreign
    assert make_encoder(description).network.config._attn_implementation == "sdpa"
    assert not (tmp_path / "ran").exists()
    with pytest.raises(TorchcapsError, match="no weights"):
        make_encoder(description)(torch.ones(1, 2, dtype=torch.int64))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda f: (f / "model.safetensors").rename(f / "pytorch_model.bin"), "other formats"),
        (lambda f: (f / "model.safetensors").write_bytes(b"cut"), "Cannot load backbone="),
        (lambda f: (f / "config.json").unlink(), "no config.json"),
        (lambda f: (f / "tokenizer.json").unlink(), "no tokeniser"),
        (lambda f: edit_config(f, model_type="gpt2"), "'gpt2' cannot be a backbone"),
        (lambda f: edit_config(f, num_hidden_layers=2), "do not fit"),
    ],
)
def test_bad_folders(spoil, message, bert, tmp_path):
    spoil(folder := shutil.copytree(bert, tmp_path / "bert"))
    with pytest.raises(TorchcapsError, match=message):
        fetch_backbone(folder)


def test_wrong_ids_and_no_network(monkeypatch, tmp_path):
    hub = pytest.importorskip("huggingface_hub")
    monkeypatch.setattr(hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(hub.constants, "HF_HUB_CACHE", str(tmp_path))
    with pytest.raises(TorchcapsError, match="Cannot reach"):
        fetch_backbone("someone/something")
    with pytest.raises(TorchcapsError, match="neither a folder nor a model"):
        fetch_backbone(tmp_path / "absent")


def test_the_extra_is_named_when_it_is_missing(bert, monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(TorchcapsError, match=r'pip install "\.\[pretrained\]"'):
        fetch_backbone(bert)


def test_the_tokeniser_is_of_the_class_that_the_config_names(bert, tmp_path):
    """As in the multilingual MiniLMs: a BERT with XLM-RoBERTa's tokeniser."""
    transformers = pytest.importorskip("transformers")
    folder = shutil.copytree(bert, tmp_path / "bert")
    pieces = ["<s>", "<pad>", "</s>", "<unk>", "▁very", "▁salty", "<mask>"]
    own = transformers.XLMRobertaTokenizer(vocab=[(piece, 0.0) for piece in pieces])
    own.save_pretrained(folder)
    (folder / "tokenizer_config.json").unlink()
    edit_config(folder, tokenizer_class="XLMRobertaTokenizer")
    data = (["very salty", "salty", "very", "very very"] * 5, [0, 0, 1, 1] * 5)
    train(data, out=tmp_path / "run", backbone=folder, epochs=1, val_fraction=0, test_fraction=0)
    ids, _ = load(tmp_path / "run").preprocessing.encode("very salty")
    assert ids[:4] == [1, 4, 5, 2]  # The padding id and 0 have changed places.


def test_a_tokeniser_that_saving_would_change_is_refused(bert, monkeypatch):
    tokenizer = type(fetch_backbone(bert).tokenizer)
    call = tokenizer.__call__
    monkeypatch.setattr(tokenizer, "__call__", lambda self, text: call(self, f"so {text}"))
    with pytest.raises(TorchcapsError, match="other tokens once it is saved"):
        fetch_backbone(bert)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"do_rescale": False, "image_mean": [120, 110, 100], "image_std": [60, 50, 40]},
        {"do_rescale": False, "do_normalize": False},
        {"rescale_factor": 1 / 127.5, "image_mean": 1, "image_std": 1},
    ],
)
def test_pixels_are_those_of_the_encoders_own_processor(settings, vit, tmp_path):
    folder = shutil.copytree(vit, tmp_path / "vit")
    (folder / "preprocessor_config.json").write_text(json.dumps({"size": 32, **settings}))
    image = np.random.default_rng(0).integers(0, 256, (3, 32, 32), dtype=np.uint8)
    auto = pytest.importorskip("transformers.models.auto.image_processing_auto").AutoImageProcessor
    expected = auto.from_pretrained(folder, backend="pil")(image).pixel_values[0]
    encoder = head_on(folder).encoder
    found = (torch.from_numpy(image) / 255 - encoder.mean) / encoder.std
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize(("pad_id", "longest"), [(0, 23), (1, 22), (3, 20)])
def test_robertas_positions_start_after_its_padding_id(pad_id, longest, save_encoder, tmp_path):
    save_encoder(tmp_path, "roberta")
    edit_config(tmp_path, pad_token_id=pad_id)
    model = head_on(tmp_path)
    assert model.encoder.max_tokens == longest
    assert model(torch.full((1, longest), 7)).scores.isfinite().all()


def test_a_timm_model_is_named_as_such(tmp_path):
    pytest.importorskip("transformers")
    (tmp_path / "config.json").write_text('{"architecture": "resnet18", "pretrained_cfg": {}}')
    with pytest.raises(TorchcapsError, match=r"of timm.*microsoft/resnet-50"):
        fetch_backbone(tmp_path)


@pytest.mark.parametrize(
    ("status", "failing", "advice"),
    [
        (503, "config.json", r"503.*Try again later"),
        (429, "model.safetensors", r"429.*Try again later"),
        (403, "config.json", r"is gated.*hf auth login"),
    ],
)
def test_the_hubs_errors_get_their_own_advice(status, failing, advice, bert, monkeypatch, tmp_path):
    hub = pytest.importorskip("huggingface_hub")
    snapshot = shutil.copytree(bert, tmp_path / ("a" * 40))

    def download(name, file, **_):
        if file != failing:
            return snapshot / file
        response = Mock(status_code=status, headers={})
        if status == 403:
            raise hub.errors.GatedRepoError("gated", response=response)
        cause = hub.errors.HfHubHTTPError("busy", response=response)
        raise hub.errors.LocalEntryNotFoundError("not in the cache") from cause

    monkeypatch.setattr(hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(hub, "hf_hub_download", download)
    with pytest.raises(TorchcapsError, match=advice):
        fetch_backbone("someone/something")


def test_a_run_records_the_encoders_revision(bert, reviews_csv, monkeypatch, tmp_path):
    hub, commit = pytest.importorskip("huggingface_hub"), "0123456789" * 4
    cached = tmp_path / "models--someone--something"
    shutil.copytree(bert, cached / "snapshots" / commit)
    (cached / "refs").mkdir()
    (cached / "refs" / "main").write_text(commit)
    monkeypatch.setattr(hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(hub.constants, "HF_HUB_CACHE", str(tmp_path))
    run = train(reviews_csv, out=tmp_path / "run", backbone="someone/something", epochs=1).run
    assert load(run.path).run.config.arguments["encoder"]["revision"] == commit
