"""Fitting the inputs to a pretrained encoder, and computing a frozen one's features."""

from abc import abstractmethod
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
import torch
from safetensors.torch import load

from torchcaps.data import Dataset
from torchcaps.errors import TorchcapsError, logger, option
from torchcaps.kinds.base import Fitted, InputOptions, Kind
from torchcaps.kinds.image.kind import ImageKind
from torchcaps.kinds.image.preprocessing import ImagePreprocessing
from torchcaps.kinds.preprocessing import Preprocessing
from torchcaps.kinds.pretrained.features import FeatureStore
from torchcaps.kinds.pretrained.subwords import SubwordPreprocessing
from torchcaps.kinds.store import Store
from torchcaps.kinds.text.kind import TextKind
from torchcaps.models import Model, ModelSpec
from torchcaps.models.pretrained import ENCODER_FILE, Backbone, fetch_backbone, make_encoder

MAX_LENGTH = 512
# A text encoder up to this width is fine-tuned at this share of the rate. Others need a lower one.
_NARROW, _NARROW_LR_FACTOR = 384, 0.04


class PretrainedKind(Kind):
    """The run keeps the encoder's weights, so it never needs the hub again."""

    default_model = "capsule-head"
    baseline_model: ClassVar[str | None] = None
    rival = "linear-probe"

    @abstractmethod
    def _fit_to(
        self, backbone: Backbone, encoder: Any, dataset: Dataset, train: np.ndarray, options: Any
    ) -> Preprocessing:
        """`encoder` has its sizes, but no weights."""

    def _for_probe(self, fitted: Any, dataset: Dataset, train: np.ndarray) -> Preprocessing:
        """The preprocessing, with what a probe reads beside the encoder's features."""
        return fitted

    def fit(
        self, dataset: Dataset, train: np.ndarray, model: ModelSpec, options: InputOptions
    ) -> Fitted:
        assert options.backbone is not None
        logger.info("Loading the backbone %s.", options.backbone)
        backbone = fetch_backbone(options.backbone, self.name)
        with torch.device("meta"):
            encoder = make_encoder(backbone.description)
        preprocessing = self._fit_to(backbone, encoder, dataset, train, options)
        if model.arguments.get("probe"):
            preprocessing = self._for_probe(preprocessing, dataset, train)
        model = model.with_arguments(
            encoder=backbone.description,
            finetune=bool(options.finetune),
            **preprocessing.model_arguments(),
        )
        rate_is_open = options.finetune and "lr_factor" not in model.chosen
        if rate_is_open and self.name == "text" and encoder.width <= _NARROW:
            model = model.with_arguments(lr_factor=_NARROW_LR_FACTOR)
        model.check_memory(batch_size=1)  # Before any image is made at that size.
        fitted = Fitted.encode(preprocessing, dataset, train, model)
        return replace(fitted, files={ENCODER_FILE: backbone.weights})

    def training_store(self, fitted: Fitted, device: torch.device) -> Store:
        return fitted.store if fitted.model.arguments["finetune"] else self._frozen(fitted, device)

    def baseline_store(self, fitted: Fitted, trained_on: Store, device: torch.device) -> Store:
        return trained_on if isinstance(trained_on, FeatureStore) else self._frozen(fitted, device)

    def _frozen(self, fitted: Fitted, device: torch.device) -> Store:
        arguments, inputs = fitted.model.arguments, fitted.store
        encoder = make_encoder(arguments["encoder"], arguments["grid"])
        encoder.load_state_dict(load(fitted.files[ENCODER_FILE]))
        logger.info(f"Computing the frozen encoder's features of {len(inputs):,} examples, once.")
        return FeatureStore(encoder.to(device).eval(), inputs)

    def _check_backbone(
        self, dataset: Dataset, name: str, model: type[Model], options: InputOptions
    ) -> None:
        backbone = option("backbone")
        if not model.takes_backbone:
            raise TorchcapsError(
                f"{name} takes no {backbone}. Leave out {option('model')}, or {backbone}."
            )
        if options.vectors is not None:
            raise TorchcapsError(
                f"A backbone has word vectors of its own. Leave out {option('vectors')}."
            )
        if "backbone" in options.set:
            raise TorchcapsError(f"Leave backbone out of {option('set')}, and give {backbone}.")


class PretrainedTextKind(PretrainedKind, TextKind):
    """Texts are cut by the encoder's own tokeniser."""

    preprocessing = SubwordPreprocessing

    def _for_probe(self, fitted: Any, dataset: Dataset, train: np.ndarray) -> Preprocessing:
        return fitted.with_ngrams(dataset, train)

    def _fit_to(
        self, backbone: Backbone, encoder: Any, dataset: Dataset, train: np.ndarray, options: Any
    ) -> Preprocessing:
        tokenizer = backbone.tokenizer
        if (options.max_length or 0) > encoder.max_tokens:
            raise TorchcapsError(
                f"{option('backbone', options.backbone)} reads at most {encoder.max_tokens:,} "
                f"tokens. Lower {option('max_length')}."
            )
        return SubwordPreprocessing(
            tokenizer.backend_tokenizer.to_str(),
            options.max_length or min(MAX_LENGTH, encoder.max_tokens),
            tokenizer.pad_token_id,
            tokenizer.unk_token_id,
        )


class PretrainedImageKind(PretrainedKind, ImageKind):
    """Images take the size that the encoder was trained on."""

    def _fit_to(
        self, backbone: Backbone, encoder: Any, dataset: Dataset, train: np.ndarray, options: Any
    ) -> Preprocessing:
        size = options.image_size or backbone.image_size
        named = option("backbone", options.backbone)
        if min(size) < encoder.smallest_side:
            raise TorchcapsError(
                f"{named} needs images of at least {encoder.smallest_side} pixels a side. "
                f"Raise {option('image_size')}."
            )
        preprocessing = ImagePreprocessing.fit(dataset, train, size)
        if preprocessing.channels not in (1, len(encoder.mean)):
            raise TorchcapsError(
                f"{named} reads images of {len(encoder.mean)} channels, or grey ones, but those in "
                f"{dataset.source} have {preprocessing.channels}. Leave it out."
            )
        if options.image_size is None:
            logger.info(
                f"Resizing images to the backbone's {size[0]}x{size[1]}; "
                f"{option('image_size')} overrides."
            )
        return preprocessing
