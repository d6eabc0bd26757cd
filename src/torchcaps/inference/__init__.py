"""Using a trained run: predictions, and figures on labelled data."""

from torchcaps.inference.classifier import Classifier, Prediction, load

__all__ = ["Classifier", "Prediction", "load"]
