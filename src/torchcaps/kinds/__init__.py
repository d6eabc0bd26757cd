"""All that differs by the kind of input. A kind is looked up once, by `kind_named`.

A `Kind` fits a `Preprocessing` to the training split. That turns raw examples into a `Store`, which
hands out batches.
"""

from torchcaps.errors import TorchcapsError
from torchcaps.kinds.base import Fitted, InputOptions, Kind
from torchcaps.kinds.features import FeatureKind
from torchcaps.kinds.image.kind import ImageKind
from torchcaps.kinds.preprocessing import Augmentation, Preprocessing
from torchcaps.kinds.pretrained.kind import PretrainedImageKind, PretrainedTextKind
from torchcaps.kinds.scan.segmented import SegmentedImageKind, SegmentedVolumeKind
from torchcaps.kinds.scan.volume import VolumeKind
from torchcaps.kinds.signal.kind import SignalKind
from torchcaps.kinds.store import ArrayStore, Store
from torchcaps.kinds.text.kind import TextKind

__all__ = [
    "KINDS",
    "ArrayStore",
    "Augmentation",
    "Fitted",
    "InputOptions",
    "Kind",
    "Preprocessing",
    "Store",
    "kind_named",
    "register_kind",
]

KINDS: dict[str, Kind] = {
    "features": FeatureKind(),
    "image": ImageKind(pretrained=PretrainedImageKind(), segmented=SegmentedImageKind()),
    "signal": SignalKind(),
    "text": TextKind(pretrained=PretrainedTextKind()),
    "volume": VolumeKind(segmented=SegmentedVolumeKind()),
}


def register_kind(kind: type[Kind]) -> type[Kind]:
    """A decorator that makes a subclass of `Kind` serve each `Dataset` of its name."""
    known = type(KINDS.get(kind.name, kind()))
    if (known.__module__, known.__name__) != (kind.__module__, kind.__name__):
        raise TorchcapsError(f"The kind {kind.name!r} is taken by {known.__module__}.")
    KINDS[kind.name] = kind()
    return kind


def kind_named(name: str, *, pretrained: bool = False, task: str = "classify") -> Kind:
    """The kind of a `Dataset` or of a run; or its form for masks or a pretrained encoder."""
    if name not in KINDS:
        raise TorchcapsError(
            f"The kind of input {name!r:.100} is not one of {', '.join(KINDS)}. If it is your own, "
            "first import the module that registers it. Otherwise it comes from a later release "
            "of torchcaps."
        )
    kind = KINDS[name]
    if task == "segment" and kind.segmented:
        return kind.segmented
    return (kind.pretrained or kind) if pretrained else kind
