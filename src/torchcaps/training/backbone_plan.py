"""Fitting the inputs to a pretrained encoder, and computing a frozen one's features."""

import logging
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load

from torchcaps.data import Dataset, ImagePreprocessing, Preprocessing, Store
from torchcaps.errors import TorchcapsError
from torchcaps.inference.device import choose_device
from torchcaps.kinds.features import FeatureStore
from torchcaps.kinds.subwords import SubwordPreprocessing
from torchcaps.models import check_memory
from torchcaps.models.pretrained import (
    ENCODER_FILE,
    Backbone,
    Encoder,
    fetch_backbone,
)
from torchcaps.models.pretrained.architectures import SUGGESTED
from torchcaps.runs import RunConfig
from torchcaps.training.fitted import Fitted
from torchcaps.training.options import TrainOptions, flag

logger = logging.getLogger("torchcaps")

MAX_LENGTH = 512
# Below this many training examples, a pretrained encoder helps more than any choice of model.
FEW_EXAMPLES = 2000
_OPTIONS_BY_KIND = {"image_size": "image", "max_length": "text"}


def check_backbone_options(
    name: str, takes_backbone: bool, dataset: Dataset, options: TrainOptions
) -> None:
    """Refuse options that contradict each other, before anything is downloaded."""
    if dataset.kind not in SUGGESTED and (options.backbone or options.finetune or takes_backbone):
        raise TorchcapsError(
            f"Pretrained encoders read images or texts, but {dataset.source} holds signals. "
            "Leave out --backbone, --finetune and --model."
        )
    if options.backbone is None:
        if options.finetune or takes_backbone:
            asking = "--finetune" if options.finetune else f"--model {name}"
            raise TorchcapsError(
                f"{asking} needs a pretrained encoder. Add --backbone {SUGGESTED[dataset.kind]}."
            )
        return
    if not takes_backbone:
        raise TorchcapsError(f"{name} takes no --backbone. Leave out --model, or --backbone.")
    if options.vectors is not None:
        raise TorchcapsError("A --backbone has word vectors of its own. Leave out --vectors.")
    for option, kind in _OPTIONS_BY_KIND.items():
        if getattr(options, option) is not None and dataset.kind != kind:
            raise TorchcapsError(
                f"{flag(option)} is for {kind} input, but {dataset.source} is {dataset.kind}. "
                "Leave it out."
            )
    if clash := {"backbone", "encoder", "finetune"} & options.set.keys():
        raise TorchcapsError(f"Leave {min(clash)} out of --set: give --backbone and --finetune.")


def fit_backbone(
    dataset: Dataset, train: np.ndarray, name: str, arguments: dict[str, Any], options: TrainOptions
) -> Fitted:
    """Fetch the encoder, and encode all examples as its input."""
    assert options.backbone is not None
    logger.info("Loading the backbone %s.", options.backbone)
    backbone = fetch_backbone(options.backbone, dataset.kind)
    with torch.device("meta"):
        outline = Encoder(backbone.description)
    preprocessing: Preprocessing
    if dataset.kind == "text":
        preprocessing = _fit_texts(backbone, outline, options)
    else:
        preprocessing = _fit_images(backbone, outline, dataset, train, options)
    preprocessing = preprocessing.with_files({ENCODER_FILE: backbone.weights})
    arguments = {**arguments, "encoder": backbone.description, "finetune": bool(options.finetune)}
    if dataset.kind == "image":  # Before any image is made at that size.
        check_memory(name, {**arguments, **preprocessing.model_arguments()}, batch_size=1)
    return Fitted(preprocessing, preprocessing.encode_dataset(dataset), arguments)


def check_augmentation(preprocessing: Preprocessing, augment: str, options: TrainOptions) -> None:
    """Refuse an `--augment` that is not valid, or that could have no effect."""
    if preprocessing.augmentation(augment) and options.backbone and not options.finetune:
        raise TorchcapsError(
            "A frozen backbone's features are computed once, so --augment cannot vary them. "
            "Leave it out, or add --finetune."
        )


def training_store(
    config: RunConfig, preprocessing: Preprocessing, inputs: Store, options: TrainOptions
) -> Store:
    """What the model trains on: `inputs`, or their features if its encoder is frozen."""
    if ENCODER_FILE not in config.files or config.arguments["finetune"]:
        return inputs
    encoder = Encoder(config.arguments["encoder"], config.arguments["grid"])
    encoder.load_state_dict(load(preprocessing.files()[ENCODER_FILE]))
    logger.info(f"Computing the frozen encoder's features of {len(inputs):,} examples, once.")
    return FeatureStore(encoder.to(choose_device(options.device)).eval(), inputs)


def mention_backbone(dataset: Dataset, examples: int, options: TrainOptions) -> None:
    """Point out `--backbone` where a user's own data is scarce."""
    from_files = Path(dataset.source).is_absolute()  # A named set has only its name.
    readable = dataset.kind != "image" or dataset.inputs.shape[1] in (1, 3)
    if options.backbone is None and from_files and readable and examples < FEW_EXAMPLES:
        logger.info(
            f"With only {examples:,} training examples, a pretrained encoder usually does much "
            f"better: add --backbone {SUGGESTED[dataset.kind]} (a download of about 90 MB)."
        )


def _fit_texts(backbone: Backbone, encoder: Encoder, options: TrainOptions) -> SubwordPreprocessing:
    tokenizer = backbone.tokenizer
    if (options.max_length or 0) > encoder.max_tokens:
        raise TorchcapsError(
            f"--backbone {options.backbone} reads at most {encoder.max_tokens:,} tokens. "
            "Lower --max-length."
        )
    return SubwordPreprocessing(
        tokenizer.backend_tokenizer.to_str(),
        options.max_length or min(MAX_LENGTH, encoder.max_tokens),
        tokenizer.pad_token_id,
        tokenizer.unk_token_id,
    )


def _fit_images(
    backbone: Backbone, encoder: Encoder, dataset: Dataset, train: np.ndarray, options: TrainOptions
) -> ImagePreprocessing:
    size = options.image_size or backbone.image_size
    if min(size) < encoder.smallest_side:
        raise TorchcapsError(
            f"--backbone {options.backbone} needs images of at least {encoder.smallest_side} "
            "pixels a side. Raise --image-size."
        )
    preprocessing = ImagePreprocessing.fit(dataset, train, size)
    if preprocessing.channels not in (1, len(encoder.mean)):
        raise TorchcapsError(
            f"--backbone {options.backbone} reads images of {len(encoder.mean)} channels, or grey "
            f"ones, but those in {dataset.source} have {preprocessing.channels}. Leave it out."
        )
    if options.image_size is None:
        logger.info("Resizing images to the backbone's %dx%d; --image-size overrides.", *size)
    return preprocessing
