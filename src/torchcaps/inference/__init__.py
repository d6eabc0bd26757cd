"""Using a trained run: predictions, and figures on labelled data."""

from torchcaps.inference.classifier import Classifier
from torchcaps.inference.loading import load
from torchcaps.inference.predictions import Prediction
from torchcaps.inference.predictor import Predictor
from torchcaps.inference.wrapping import wrap

__all__ = ["Classifier", "Prediction", "Predictor", "load", "wrap"]
