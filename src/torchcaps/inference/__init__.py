"""Using a trained run: predictions, and figures on labelled data."""

from torchcaps.inference.classifier import Classifier
from torchcaps.inference.loading import load
from torchcaps.inference.predictions import Prediction

__all__ = ["Classifier", "Prediction", "load"]
