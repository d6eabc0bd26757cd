"""Fetching an encoder from the Hugging Face hub, or from a folder in its layout."""

import json
import os
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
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
_COMMIT = re.compile("[0-9a-f]{40}")
_PROBE = "Don't  split 12.5% of Übungen, or 胶囊!"
_Find = Callable[[str], Path | None]


@dataclass(frozen=True, kw_only=True)
class Backbone:
    """All that is needed of a pretrained encoder, with no tie left to where it came from.

    Attributes:
        description: What `make_encoder` takes, and for a hub ID the commit as `revision`.
        weights: Its state dict, as the content of a safetensors file.
        tokenizer: For text, the tokeniser of `transformers`.
        image_size: For images, the (height, width) that it was trained on.
    """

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
    if not Path(name).is_dir() and _COMMIT.fullmatch(config_file.parent.name):
        description["revision"] = config_file.parent.name
    backbone = Backbone(description=description, weights=_read_weights(name, find, config))
    config.tokenizer_class, config.name_or_path = settings.get("tokenizer_class"), name
    return {"text": _with_tokenizer, "image": _with_processor}[kind](backbone, name, find, config)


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

    revision = None

    def download(file: str) -> Path | None:
        nonlocal revision
        try:
            path = Path(hub.hf_hub_download(name, file, revision=revision))
            revision = revision or path.parent.name  # All files come from the commit of the first.
            return path
        except errors.GatedRepoError as error:
            raise TorchcapsError(
                f"{name} is gated. Accept its terms at https://huggingface.co/{name}, and then "
                "log in with `hf auth login` or set HF_TOKEN."
            ) from error
        except errors.LocalEntryNotFoundError as error:
            status = getattr(getattr(error.__cause__, "response", None), "status_code", 0)
            if status == 429 or status >= 500:
                raise TorchcapsError(
                    f"The Hugging Face hub is busy or down (status {status}), and {name} is not "
                    "in the cache. Try again later."
                ) from error
            if file != "config.json":  # Offline, the cache holds all that there is.
                return None
            if status == 403:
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


def _with_tokenizer(backbone: Backbone, name: str, find: _Find, config: Any) -> Backbone:
    tokenizer = extra("transformers").AutoTokenizer.from_pretrained(
        name, config=config, revision=backbone.description.get("revision"), trust_remote_code=False
    )
    # Without its files, `transformers` makes a tokeniser that knows only the special tokens.
    usable = hasattr(tokenizer, "backend_tokenizer") and tokenizer.pad_token_id is not None
    if not (usable and len(tokenizer.all_special_ids) < len(tokenizer) <= config.vocab_size):
        raise TorchcapsError(
            f"{option('backbone', name)} has no tokeniser that fits it. Save the model's own "
            "tokenizer.json beside it, with a padding token."
        )
    saved = extra("tokenizers").Tokenizer.from_str(tokenizer.backend_tokenizer.to_str())
    saved.no_padding()
    saved.no_truncation()
    if saved.encode(_PROBE).ids != tokenizer(_PROBE)["input_ids"]:
        raise TorchcapsError(
            f"The tokeniser of {option('backbone', name)} gives other tokens once it is saved as "
            "tokenizer.json, as a run must keep it. Choose another."
        )
    description = {**backbone.description, "pad_id": tokenizer.pad_token_id}
    return replace(backbone, description=description, tokenizer=tokenizer)


def _with_processor(backbone: Backbone, name: str, find: _Find, config: Any) -> Backbone:
    file = find("preprocessor_config.json")
    if file is None:
        raise TorchcapsError(
            f"{option('backbone', name)} has no preprocessor_config.json, so its normalisation is "
            "unknown. Add one with image_mean, image_std and size."
        )
    # For a file that names no class. DINOv2 with registers has none of its own.
    family = make_config({"model_type": config.model_type.removesuffix("_with_registers")})
    # By its short name, transformers 5.15 asks for torchvision, which this backend does not use.
    processor = extra(
        "transformers.models.auto.image_processing_auto"
    ).AutoImageProcessor.from_pretrained(
        file.parent, config=family, backend="pil", trust_remote_code=False
    )
    # Our images run from 0 to 1, and the processor's from 0 to 255 before it rescales them.
    scale = 255 * (processor.rescale_factor if processor.do_rescale else 1)
    moments = (processor.image_mean, processor.image_std) if processor.do_normalize else (0, 1)
    mean, std = (np.broadcast_to(one, config.num_channels) / scale for one in moments)
    size = processor.crop_size if processor.do_center_crop else processor.size
    return replace(
        backbone,
        description={**backbone.description, "mean": mean.tolist(), "std": std.tolist()},
        image_size=(size.height or size.shortest_edge, size.width or size.shortest_edge),
    )
