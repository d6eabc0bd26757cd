"""Tiny encoders with random weights, saved as the hub would hold them."""

import json

import pytest
import torch

WORDS = "the was very we it there and so today a bit quite salty costly rude ##s !"
SIZES = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
STAGES = {"hidden_sizes": [8, 8, 8, 32], "depths": [1, 1, 1, 1]}


def _save_encoder(folder, architecture):
    transformers = pytest.importorskip("transformers")
    from torchcaps.data.pretrained.architectures import kind_of

    folder.mkdir(parents=True, exist_ok=True)
    if kind_of({"model_type": architecture}) == "text":
        # As in RoBERTa, id 0 is a real token.
        tokens = ["[CLS]", "[PAD]", "[SEP]", "[UNK]", "[MASK]", *WORDS.split()]
        ids = {token: number for number, token in enumerate(tokens)}
        transformers.BertTokenizer(vocab=ids).save_pretrained(folder)
        settings = {"vocab_size": len(ids), "max_position_embeddings": 24, "pad_token_id": 1}
        settings |= SIZES | {
            "hidden_dim" if architecture == "distilbert" else "intermediate_size": 8
        }
    else:
        processor = {"image_mean": [0.1, 0.2, 0.3], "image_std": [0.5, 0.4, 0.3], "size": 32}
        (folder / "preprocessor_config.json").write_text(json.dumps(processor))
        staged = architecture.startswith(("conv", "re"))
        settings = STAGES if staged else {**SIZES, "image_size": 32, "patch_size": 8}
        if architecture == "vit":  # Large enough for its features to tell positions apart.
            settings["initializer_range"] = 0.5
    config = transformers.AutoConfig.for_model(architecture, **settings)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        network = transformers.AutoModel.from_config(config).eval()
    network.save_pretrained(folder)
    return network


@pytest.fixture(scope="session")
def save_encoder():
    return _save_encoder


@pytest.fixture(scope="session")
def bert(tmp_path_factory):
    """Not to be changed."""
    folder = tmp_path_factory.mktemp("bert")
    _save_encoder(folder, "bert")
    return folder


@pytest.fixture(scope="session")
def vit(tmp_path_factory):
    """Not to be changed."""
    folder = tmp_path_factory.mktemp("vit")
    _save_encoder(folder, "vit")
    return folder


@pytest.fixture(autouse=True)
def _without_kernels(reference_backend):
    pass
