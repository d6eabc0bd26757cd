"""How familiar an input is: the share of the validation examples that were stranger."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from torchcaps.data import Split
from torchcaps.inference import strangeness
from torchcaps.inference.scoring import apply_model
from torchcaps.kinds import Store
from torchcaps.models import Model
from torchcaps.runs import Run
from torchcaps.runs.errors import damaged
from torchcaps.runs.files import check_plain
from torchcaps.runs.folder import FAMILIARITY
from torchcaps.runs.tensors import read_tensors

_MOST_TEXTS, _MOST_CHARACTERS = 20_000, 2_000_000
_MOST_EXAMPLES, _ENOUGH_EXAMPLES = 2000, 250
_TRAINING_SHARE = 0.05  # Between those two, it scores this share of the examples of all steps.


@dataclass(frozen=True)
class Familiarity:
    """A summary of the training examples, and how strange held-out ones were by it.

    Attributes:
        tensors: `ngrams`, or those of `fit_gaussian`; and `held`, the signals of the held-out
            examples, of shape (examples, signals).
    """

    tensors: dict[str, Tensor]

    @classmethod
    def fit(
        cls, run: Run, model: Model, store: Store, raws: Sequence[Any], split: Split, steps: int
    ) -> Self | None:
        """None where the run can have none. `store` is what it trained on, for so many `steps`."""
        if not len(split["validation"]) or model.segments:
            return None
        rng = np.random.default_rng(0)
        train, held = (rng.permutation(split[name]) for name in ("train", "validation"))
        if run.preprocessing().has_tokens and not model.takes_backbone:
            texts = [raws[row] for row in train[:_MOST_TEXTS]]
            count = (np.cumsum([*map(len, texts)]) <= _MOST_CHARACTERS).sum() + 1
            known = strangeness.known_ngrams(texts[:count])
            shares = strangeness.unknown_shares(known, [raws[row] for row in held[:_MOST_EXAMPLES]])
            return cls({"ngrams": known, "held": shares})
        if not (store.has_one_shape() or model.takes_backbone):
            return None
        trained = steps * run.config.training["recipe"]["batch_size"]
        count = int(np.clip(_TRAINING_SHARE * trained, _ENOUGH_EXAMPLES, _MOST_EXAMPLES))
        train, rows = train[:count], np.concatenate([train[:count], held[:count]])
        found = apply_model(model, store, rows, strangeness.scores_and_features)
        features = found[:, len(run.task.outputs) :]
        if not features.isfinite().all():
            return None
        gaussian = strangeness.fit_gaussian(features[: len(train)])
        return cls({**gaussian, "held": strangeness.distances(gaussian, features[len(train) :])})

    @classmethod
    def of_run(cls, run: Run) -> Self | None:
        """None if the run holds none."""
        if check_plain(path := run.path / FAMILIARITY) is None:
            return None
        tensors, _ = read_tensors(path, run.config)
        sizes = {name: tuple(values.shape) for name, values in tensors.items()}
        width, count, *_ = (*sizes.get("directions", ()), 0, 0)
        examples, known = ((*sizes.get(name, ()), 0)[0] for name in ("held", "ngrams"))
        of_texts = {"ngrams": (max(known, 1),), "held": (max(examples, 1), 2)}
        gaussian = {"mean": (width,), "directions": (width, count), "variances": (count,)}
        others = {**gaussian, "rest": (), "held": (max(examples, 1), 1)}
        fitting = sizes == others or (sizes == of_texts and run.preprocessing().has_tokens)
        types = {name: torch.int32 if name == "ngrams" else torch.float32 for name in tensors}
        if not fitting or any(values.dtype != types[name] for name, values in tensors.items()):
            raise damaged(path, "its tensors do not fit together")
        return cls(tensors)

    def judge(
        self, run: Run, model: Model, store: Store, raws: Sequence[Any], often: bool
    ) -> Tensor:
        """The scores of all of `store`, and then their familiarity: (examples, outputs + 1)."""
        rows, outputs = np.arange(len(store)), len(run.task.outputs)
        if "ngrams" in self.tensors:
            scores = apply_model(model, store, rows)
            signals = strangeness.unknown_shares(self.tensors["ngrams"], raws)
        else:
            found = apply_model(model, store, rows, strangeness.scores_and_features, often=often)
            scores, features = found[:, :outputs], found[:, outputs:]
            if features.shape[1:] != self.tensors["mean"].shape:
                raise damaged(run.path / FAMILIARITY, "it does not fit the model")
            signals = strangeness.distances(self.tensors, features)
        held = self.tensors["held"]
        spread = held.std(0, correction=0).clamp(min=1e-3)
        known, asked = ((one / spread).sum(1) for one in (held, signals))
        # A NaN compares as false, and so is not familiar at all.
        return torch.cat([scores, (known >= asked[:, None]).float().mean(1, keepdim=True)], 1)
