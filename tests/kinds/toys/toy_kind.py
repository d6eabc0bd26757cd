"""A kind of input that torchcaps does not have: strands of DNA, as counts of their bases."""

from dataclasses import dataclass

import numpy as np

from torchcaps import TorchcapsError
from torchcaps.kinds import Fitted, Kind, Preprocessing, register_kind


@dataclass(frozen=True)
class BaseShares(Preprocessing):
    bases: str

    def model_arguments(self):
        return {"features": len(self.bases)}

    def encode(self, raw):
        if not raw or set(raw) - set(self.bases):
            raise TorchcapsError(f"A strand must consist of {self.bases}; got {raw!r}.")
        return np.array([raw.count(base) / len(raw) for base in self.bases], dtype=np.float32)


@register_kind
class Strands(Kind):
    name = "strand"
    preprocessing = BaseShares
    default_model = "strand-capsules"

    def fit(self, dataset, train, model, options):
        bases = "".join(sorted({base for row in train for base in dataset.inputs[row]}))
        return Fitted.encode(BaseShares(bases), dataset, train, model)
