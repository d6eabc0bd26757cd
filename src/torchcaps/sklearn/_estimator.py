"""The estimator."""

import logging
import os
import threading
import warnings
from collections.abc import Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import KW_ONLY, asdict, dataclass, replace
from numbers import Integral
from tempfile import TemporaryDirectory
from typing import Any, Self

import numpy as np
import torch
from sklearn.base import BaseEstimator, ClassifierMixin, TransformerMixin
from sklearn.preprocessing import MultiLabelBinarizer
from sklearn.utils import Tags, check_consistent_length
from sklearn.utils.validation import check_is_fitted, validate_data

from torchcaps.data.example_shape import ExampleShape
from torchcaps.data.load.memory import read_pair
from torchcaps.data.reading import Reading
from torchcaps.errors import TorchcapsError, TorchcapsWarning, logging_to, renamed_options
from torchcaps.inference import Predictor
from torchcaps.models import Model
from torchcaps.sklearn._inputs import checked_examples, checked_labels, group_cells
from torchcaps.sklearn._migrate import PICKLE_VERSION, lift
from torchcaps.sklearn._run import KeptRun
from torchcaps.training.api import train

# Training borrows torch's global generator, so fits on joblib's threads must take turns.
_TRAINING = threading.Lock()
_OWN_PARAMETERS = ("input_shape", "model_args", "random_state", "verbose")
# What the estimator calls the options of `train`, where that differs.
_RENAMED = {"seed": "random_state", "set": "model_args", "out": "path", "resume": ""}
# These concern figures on the validation split, which the estimator does not report.
_OF_FIGURES = ("The validation split has", "There is only one image of")


@dataclass(eq=False, repr=False)
class CapsuleClassifier(ClassifierMixin, TransformerMixin, BaseEstimator):
    """A capsule network for arrays of images, signals or features, and for texts.

    Except for the following, the parameters are the options of `torchcaps.train`, and None leaves
    the choice to the model's recipe. docs/guides/sklearn.md describes them all.

    Args:
        input_shape: The shape of one example, if the rows of `X` are flattened. (height, width)
            and (channels, height, width) are images; (channels, length) is a signal.
        model_args: Arguments of the model, as `set` of `torchcaps.train`.
        random_state: A seed or a `numpy.random.RandomState`. None draws a new seed for each fit.
        verbose: Show the progress, and what training chose.

    Attributes:
        classes_: The labels, sorted. For an indicator matrix, the numbers of its columns.
        history_: The figures of each epoch.
        n_features_in_: `X.shape[1]`, if `X` has one.
        feature_names_in_: The columns of `X`, if it is a data frame.
    """

    model: str | None = None
    _: KW_ONLY
    input_shape: Sequence[int] | None = None
    epochs: int | None = None
    minutes: float | None = None
    recipe: str | None = None
    batch_size: int | None = None
    lr: float | None = None
    routing: str | None = None
    augment: str | None = None
    balance: bool = False
    val_fraction: float | None = None
    image_size: int | tuple[int, int] | None = None
    max_length: int | None = None
    vectors: str | os.PathLike[str] | None = None
    backbone: str | os.PathLike[str] | None = None
    finetune: bool = False
    model_args: Mapping[str, Any] | None = None
    device: str | torch.device | None = None
    precision: str | None = None
    random_state: int | np.random.RandomState | None = 0
    verbose: bool | int = False

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Train a new model. A part of the examples chooses the epoch and the calibration.

        Args:
            X: An array or data frame of numbers, or texts.
            y: A label per example, or a column of 0 and 1 per label.
            groups: A value per example. No group is both trained and validated on.
        """
        for name in ("_run", "classes_", "history_", "n_features_in_", "feature_names_in_"):
            self.__dict__.pop(name, None)
        examples = checked_examples(X, None if self.input_shape is None else "signal")
        labels, classes = checked_labels(y)
        # The columns of a data frame name the labels.
        named = labels.ndim == 2 and hasattr(y, "columns")
        dataset = read_pair(
            examples,
            y if named else labels,
            input_shape=self.input_shape,
            like=Reading(kind="text") if isinstance(examples, list) else None,
        )
        if groups is not None:
            check_consistent_length(labels, groups)
            dataset = replace(dataset, columns={"groups": group_cells(groups)})
        self._check_columns(X, examples, reset=True)
        logged = logging.getLogger("torchcaps").hasHandlers()
        handler = logging.NullHandler() if logged else logging.StreamHandler()
        with (
            _TRAINING,
            warnings.catch_warnings(),
            renamed_options(**_RENAMED),
            logging_to(handler) if self.verbose else nullcontext(),
            TemporaryDirectory(prefix="torchcaps-") as folder,
        ):
            for start in () if self.verbose else _OF_FIGURES:
                warnings.filterwarnings("ignore", start, TorchcapsWarning)
            grouping = None if groups is None else "groups"
            classifier = train(dataset, out=folder, group_column=grouping, **self._options())
            checkpoint = classifier.run.checkpoint()
            assert checkpoint is not None
            run = KeptRun.of(classifier, self.device)
        self._layout = ExampleShape.of(examples, self.input_shape)
        self._capsule_dim = 0
        with suppress(TorchcapsError), warnings.catch_warnings(action="ignore"):
            # A baseline has no capsules.
            self._capsule_dim = classifier.capsules(self._as_inputs(examples[:1])).shape[-1]
        self._label_type, self._run = labels.dtype, run
        self.classes_, self.history_ = classes, checkpoint.state.history
        return self

    def predict(self, X: Any) -> np.ndarray:
        """One of `classes_` per example, or an indicator matrix if `y` was one."""
        classifier, inputs = self._prepare(X)
        answers = classifier.predict(inputs)
        if classifier.thresholds is None:
            places = {name: place for place, name in enumerate(classifier.labels)}
            return self.classes_[[places[name] for name in answers]]
        matrix = MultiLabelBinarizer(classes=classifier.labels).fit_transform(answers)
        return matrix.astype(self._label_type)

    def predict_proba(self, X: Any) -> np.ndarray:
        """Calibrated probabilities, (examples, classes). Several labels' need not sum to 1."""
        classifier, inputs = self._prepare(X)
        return classifier.probabilities(inputs).numpy()

    def decision_function(self, X: Any) -> np.ndarray:
        """The capsule lengths, (examples, classes).

        With two classes it is the log-odds of `classes_[1]`, of shape (examples,). With several
        labels per example it is each length's lead over that label's threshold.
        """
        classifier, inputs = self._prepare(X)
        if classifier.thresholds is not None:
            return classifier.scores(inputs).numpy() - list(classifier.thresholds.values())
        if len(self.classes_) > 2:
            return classifier.scores(inputs).numpy()
        probabilities = classifier.probabilities(inputs)
        logs = probabilities.clamp_min(torch.finfo(probabilities.dtype).tiny).log().numpy()
        return logs[:, 1] - logs[:, 0]

    def transform(self, X: Any) -> np.ndarray:
        """The class capsules side by side, float32 (examples, classes * dim)."""
        classifier, inputs = self._prepare(X)
        return classifier.capsules(inputs).flatten(1).numpy()

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """The columns of `transform`: capsule_cat_0, capsule_cat_1 and so on."""
        check_is_fitted(self)
        if input_features is not None:
            names = vars(self).get("feature_names_in_", input_features)
            if not np.array_equal(input_features, names):
                raise TorchcapsError("input_features is not equal to feature_names_in_.")
            if len(input_features) != vars(self).get("n_features_in_", len(input_features)):
                raise TorchcapsError(
                    "input_features should have length equal to the number of features "
                    f"({self.n_features_in_}); got {len(input_features)}."
                )
        labels, axes = self._classifier().labels, range(self._capsule_dim)
        return np.array([f"capsule_{one}_{axis}" for one in labels for axis in axes], dtype=object)

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write a run folder, for `torchcaps.load` and the `torchcaps` command."""
        check_is_fitted(self)
        with renamed_options(**_RENAMED):
            self._run.save(path, overwrite=overwrite)

    @property
    def classifier_(self) -> Predictor:
        """The trained `torchcaps.Classifier`."""
        check_is_fitted(self)
        return self._run.with_folder(self.device)

    @property
    def model_(self) -> Model:
        """The trained PyTorch model."""
        return self._classifier().model

    def __getstate__(self) -> dict[str, Any]:
        """Plain values and the run's files, so that a pickle needs no folder and no GPU."""
        state = {**super().__getstate__(), "_version": PICKLE_VERSION}
        if "_run" in state:
            state |= {"_run": self._run.files, "_layout": asdict(self._layout)}
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = lift(state)
        if "_run" in state:
            state |= {"_run": KeptRun(state["_run"]), "_layout": ExampleShape(**state["_layout"])}
        super().__setstate__(state)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_run")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        # `string` and `one_d_array` stay off: to scikit-learn they mean that X is never checked
        # for numbers, and that it is never a matrix.
        tags.input_tags.three_d_array = True
        tags.input_tags.allow_nan = self.input_shape is None  # Among features.
        tags.classifier_tags.multi_label = True
        tags.transformer_tags.preserves_dtype = ["float32"]
        tags.non_deterministic = self.minutes is not None
        return tags

    def _options(self) -> dict[str, Any]:
        """The keywords of `train`."""
        keywords = {
            name: value.item() if isinstance(value, np.generic) else value  # As grids give them.
            for name, value in self.get_params(deep=False).items()
            if name not in _OWN_PARAMETERS
        }
        if not isinstance(self.model_args, Mapping | None):
            raise TorchcapsError(f"model_args must be a dict; got {self.model_args!r}.")
        return keywords | {
            "set": self.model_args,
            "seed": _seed(self.random_state),
            "progress": bool(self.verbose),
            "test_fraction": 0,
        }

    def _classifier(self) -> Predictor:
        check_is_fitted(self)
        return self._run.classifier(self.device)

    def _prepare(self, X: Any) -> tuple[Predictor, Any]:
        """The classifier, and `X` as its input."""
        classifier, examples = self._classifier(), checked_examples(X, self._layout.kind)
        self._check_columns(X, examples, reset=False)
        return classifier, self._as_inputs(examples)

    def _as_inputs(self, examples: np.ndarray | list[str]) -> Any:
        inputs = self._layout.arrange(examples)
        if self._layout.kind == "image":  # A tensor's channels are first, where shapes leave doubt.
            return (torch.from_numpy(image.copy()) for image in inputs)
        return inputs

    def _check_columns(self, X: Any, examples: np.ndarray | list[str], *, reset: bool) -> None:
        """Note, or compare, their number and names. A list of texts has neither."""
        if hasattr(X, "columns"):
            validate_data(self, X, reset=reset, skip_check_array=True)
        elif isinstance(examples, np.ndarray):
            validate_data(self, examples, reset=reset, skip_check_array=True)


def _seed(random_state: Any) -> int:
    if random_state is None:  # Not from NumPy's global generator, which that would advance.
        return int(np.random.default_rng().integers(2**31))
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(2**31 - 1))
    if not isinstance(random_state, Integral):
        raise TorchcapsError(
            f"random_state must be a whole number, a RandomState or None; got {random_state!r}."
        )
    return int(random_state)
