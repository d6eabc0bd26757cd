"""Using a trained run: predictions, and figures on labelled data."""

from torchcaps.inference.classifier import Classifier, load
from torchcaps.inference.predictions import Prediction

__all__ = ["Classifier", "Prediction", "load"]
