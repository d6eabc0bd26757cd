"""The encoders that may be built, and from which settings.

A config is untrusted, whether it comes from a hub or from a run. Left alone, `transformers` lets
one name code, attention kernels and further models to download. So only listed architectures are
built, and only from the settings that their own config classes define.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib import import_module
from typing import Any

from torchcaps.errors import TorchcapsError, reporting

ARCHITECTURES = {
    "text": [
        "albert",
        "bert",
        "camembert",
        "distilbert",
        "electra",
        "modernbert",
        "mpnet",
        "roberta",
        "xlm-roberta",
    ],
    "image": [
        "beit",
        "convnext",
        "convnextv2",
        "deit",
        "dinov2",
        "dinov2_with_registers",
        "regnet",
        "resnet",
        "vit",
    ],
}
# Layers that share weights cost time that no file's size shows. The deepest encoders have 48.
MAX_LAYERS = 128
_LAYER_COUNTS = ("num_hidden_layers", "n_layers", "num_hidden_groups", "inner_group_num", "depths")
SUGGESTED = {"image": "facebook/dinov2-small", "text": "sentence-transformers/all-MiniLM-L6-v2"}
MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
MEGABYTES = {SUGGESTED["image"]: 90, SUGGESTED["text"]: 90, MULTILINGUAL: 480}
AUTO = "auto"  # The backbone that stands for the one that suits the data.


def extra(module: str) -> Any:
    """Import a module that comes with the extra `pretrained`."""
    fix = 'In your clone of torchcaps, run: pip install ".[pretrained]"'
    with reporting(f"Pretrained encoders need {module}, which did not load", fix, of=ImportError):
        return import_module(module)


@contextmanager
def quietly() -> Iterator[None]:
    """Without the notes and bars of `transformers`, which report what we check ourselves."""
    logs = extra("transformers").utils.logging
    level = logs.get_verbosity()
    logs.set_verbosity_error()
    hook = logs.set_tqdm_hook(lambda bar, args, options: bar(*args, **options | {"disable": True}))
    try:
        yield
    finally:
        logs.set_verbosity(level)
        logs.set_tqdm_hook(hook)


def kind_of(settings: Mapping[str, Any]) -> str:
    """The input that the encoder with this config reads."""
    architecture = settings.get("model_type")
    for kind, known in ARCHITECTURES.items():
        if architecture in known:
            return kind
    if "pretrained_cfg" in settings or architecture == "timm_wrapper":
        raise TorchcapsError(
            "This is a model of timm, and a backbone must be a type of transformers' own, such as "
            f"microsoft/resnet-50 or {SUGGESTED['image']}."
        )
    choices = "; ".join(f"{kind}: {', '.join(sorted(ARCHITECTURES[kind]))}" for kind in SUGGESTED)
    raise TorchcapsError(
        f"An encoder of type {architecture!r} cannot be a backbone. These types can, for {choices}."
    )


def own_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """What defines the architecture, without the settings that all configs share."""
    transformers = extra("transformers")
    kind_of(settings)
    own = transformers.CONFIG_MAPPING[settings["model_type"]]().to_dict().keys()
    # Older names of settings, which config classes still translate.
    older = {"global_rope_theta", "local_rope_theta", "global_attn_every_n_layers"}
    shared = transformers.PreTrainedConfig().to_dict().keys() - {"model_type"}
    kept = (own | older) - shared
    return {key: settings[key] for key in settings if key in kept and not key.startswith("_")}


def make_config(settings: Mapping[str, Any]) -> Any:
    """A config object for `transformers`."""
    for key in _LAYER_COUNTS:
        counts = settings[key] if isinstance(settings.get(key), list) else [settings.get(key)]
        if sum(abs(count) for count in counts if isinstance(count, int)) > MAX_LAYERS:
            raise TorchcapsError(f"An encoder may have at most {MAX_LAYERS} layers; see its {key}.")
    return extra("transformers").AutoConfig.for_model(**own_settings(settings))
