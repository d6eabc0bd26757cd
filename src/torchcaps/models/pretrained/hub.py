"""Fetching an encoder from the Hugging Face hub, or from a folder in its layout."""

import json
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save

from torchcaps.errors import TorchcapsError, option
from torchcaps.models.pretrained.architectures import (
    SUGGESTED,
    extra,
    kind_of,
    make_config,
    own_settings,
    quietly,
)
from torchcaps.models.pretrained.encoder import UNUSED

_WEIGHTS, _SHARDS = "model.safetensors", "model.safetensors.index.json"
_Find = Callable[[str], Path | None]


@dataclass(frozen=True, kw_only=True)
class Backbone:
    """All that is needed of a pretrained encoder, with no tie left to where it came from.

    Attributes:
        description: What `Encoder` is built from.
        weights: Its state dict, as the content of a safetensors file.
        tokenizer: For text, the tokeniser of `transformers`.
        image_size: For images, the (height, width) that it was trained on.
    """

    kind: str
    description: dict[str, Any]
    weights: bytes
    tokenizer: Any = None
    image_size: tuple[int, int] = (224, 224)


def fetch_backbone(name: str | os.PathLike[str], kind: str | None = None) -> Backbone:
    """Read a folder, or download a hub ID. Reads safetensors only, and runs none of its code.

    Args:
        kind: Refuse an encoder of another kind of input, before its weights are downloaded.
    """
    name = os.fspath(name)
    try:
        with quietly():
            return _fetch(name, kind, _finder(name))
    except TorchcapsError:
        raise
    except Exception as error:  # The loaders of three libraries each raise types of their own.
        reason = str(error).strip().partition("\n")[0] or type(error).__name__
        raise TorchcapsError(
            f"Cannot load {option('backbone', name)}: {reason}\nCheck its files, or choose another."
        ) from error


def _fetch(name: str, wanted: str | None, find: _Find) -> Backbone:
    config_file = find("config.json")
    if config_file is None:
        raise TorchcapsError(
            f"{option('backbone', name)} has no config.json. Give a model that `save_pretrained` "
            "wrote."
        )
    settings = json.loads(config_file.read_bytes())
    kind = kind_of(settings)
    if wanted not in (None, kind):
        raise TorchcapsError(
            f"{option('backbone', name)} encodes {kind} input, but the data is {wanted}. Try "
            f"{option('backbone', SUGGESTED[wanted])}."
        )
    config = make_config(settings)
    description: dict[str, Any] = {"config": own_settings(config.to_dict())}
    details = (
        _text_details(name, config, description)
        if kind == "text"
        else _image_details(name, find, config, description)
    )
    weights = _read_weights(name, find, config)
    return Backbone(kind=kind, description=description, weights=weights, **details)


def _finder(name: str) -> _Find:
    """A function that gives the path of one of the backbone's files, or None if it has none."""
    folder = Path(name)
    if folder.is_dir():
        return lambda file: folder / file if (folder / file).is_file() else None
    hub, errors = extra("huggingface_hub"), extra("huggingface_hub.errors")
    unknown = (
        f"{option('backbone', name)} is neither a folder nor a model that the Hugging Face hub "
        f"gives you. Check the spelling: an ID looks like {SUGGESTED['image']}."
    )

    def download(file: str) -> Path | None:
        try:
            return Path(hub.hf_hub_download(name, file))
        except errors.LocalEntryNotFoundError as error:
            if file != "config.json":  # Offline, the cache holds all that there is.
                return None
            if getattr(getattr(error.__cause__, "response", None), "status_code", 0) == 403:
                raise TorchcapsError(unknown) from error
            raise TorchcapsError(
                f"Cannot reach the Hugging Face hub, and {name} is neither a folder nor in the "
                f"cache. Connect to the network, or give {option('backbone')} a folder with the "
                "model."
            ) from error
        except errors.EntryNotFoundError as error:
            if file == "config.json":
                raise TorchcapsError(unknown) from error
            return None
        except (errors.HFValidationError, errors.RepositoryNotFoundError) as error:
            raise TorchcapsError(unknown) from error

    return download


def _read_weights(name: str, find: _Find, config: Any) -> bytes:
    # Given the ID of a model without safetensors, `transformers` would ask a service to convert it.
    found = find(_WEIGHTS)
    if found is None and (found := find(_SHARDS)):
        for shard in set(json.loads(found.read_bytes())["weight_map"].values()):
            if not (shard.endswith(".safetensors") and Path(shard).name == shard and find(shard)):
                raise TorchcapsError(
                    f"{option('backbone', name)} lacks a usable {shard}. Fetch it again."
                )
    if found is None:
        raise TorchcapsError(
            f"Found no {_WEIGHTS} for {option('backbone', name)}, and other formats are not read, "
            "as they can run code. Choose another, or convert a model that you trust with "
            "save_pretrained."
        )
    with torch.random.fork_rng(devices=[]):
        network, report = extra("transformers").AutoModel.from_pretrained(
            found.parent,
            config=config,
            dtype=torch.float32,
            use_safetensors=True,
            trust_remote_code=False,
            local_files_only=True,
            output_loading_info=True,
        )
    state = network.state_dict()
    for key in sorted(report["missing_keys"]):
        if not key.endswith("num_batches_tracked") and not any(part in key for part in UNUSED):
            raise TorchcapsError(
                f"The weights of {option('backbone', name)} do not fit its config.json: {key} is "
                "missing."
            )
        state[key].zero_()  # Random values would make equal runs differ.
    return save({f"network.{key}": tensor.contiguous() for key, tensor in state.items()})


def _text_details(name: str, config: Any, description: dict[str, Any]) -> dict[str, Any]:
    tokenizer = extra("transformers").AutoTokenizer.from_pretrained(
        name, config=config, trust_remote_code=False
    )
    # Without its files, `transformers` makes a tokeniser that knows only the special tokens.
    usable = hasattr(tokenizer, "backend_tokenizer") and tokenizer.pad_token_id is not None
    if not (usable and len(tokenizer.all_special_ids) < len(tokenizer) <= config.vocab_size):
        raise TorchcapsError(
            f"{option('backbone', name)} has no tokeniser that fits it. Save the model's own "
            "tokenizer.json beside it, with a padding token."
        )
    description["pad_id"] = tokenizer.pad_token_id
    return {"tokenizer": tokenizer}


def _image_details(
    name: str, find: _Find, config: Any, description: dict[str, Any]
) -> dict[str, Any]:
    # Read by hand, since the image processors of `transformers` want torchvision.
    file = find("preprocessor_config.json")
    if file is None:
        raise TorchcapsError(
            f"{option('backbone', name)} has no preprocessor_config.json, so its normalisation is "
            "unknown. Add one with image_mean, image_std and size."
        )
    settings = json.loads(file.read_bytes())
    for key, neutral in (("mean", 0.0), ("std", 1.0)):
        value = settings[f"image_{key}"] if settings.get("do_normalize", True) else neutral
        description[key] = value if isinstance(value, list) else [value] * config.num_channels
    size = settings.get("crop_size") if settings.get("do_center_crop") else None
    size = size or settings.get("size") or 224
    if isinstance(size, Mapping) and "height" in size:
        return {"image_size": (int(size["height"]), int(size["width"]))}
    side = int(size["shortest_edge"] if isinstance(size, Mapping) else size)
    return {"image_size": (side, side)}
