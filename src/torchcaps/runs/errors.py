"""What is said of a run's file that cannot be used."""

from pathlib import Path

from torchcaps.errors import TorchcapsError, option

_LONGEST_REASON = 300


def damaged(path: Path, reason: object) -> TorchcapsError:
    """The error for a file of a run that cannot be trusted."""
    fix = f"train again with {option('overwrite', True)}"
    if path.name == "model.safetensors" and path.with_name("checkpoint.safetensors").exists():
        fix = f"from the run's checkpoint by training again with {option('resume', True)}"
    return TorchcapsError(
        f"{path} is damaged ({_brief(reason)}). Restore it from a copy, or {fix}."
    )


def too_new(path: Path, what: str) -> TorchcapsError:
    """The error for a file that is whole, but holds something that only a later release knows."""
    return TorchcapsError(
        f"{path} has {_brief(what)}, which this torchcaps does not know. Upgrade torchcaps."
    )


def _brief(reason: object) -> str:
    """A reason may quote the file, which may hold anything."""
    text = " ".join(str(reason)[: _LONGEST_REASON + 1].split())
    return text.rstrip(".") + ("..." if len(str(reason)) > _LONGEST_REASON else "")
