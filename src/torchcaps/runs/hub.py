"""Runs on the Hugging Face hub, which `huggingface_hub` downloads into its cache."""

from contextlib import suppress
from importlib import import_module
from pathlib import Path

from torchcaps.errors import TorchcapsError, reporting
from torchcaps.runs.folder import CONFIG, FAMILIARITY, HISTORY, MODEL, SPLIT, Run

PREFIX = "hf://"


def download_run(address: str) -> Path:
    """The folder of links for `hf://user/name`, or `hf://user/name@revision`.

    Only the run's own files are fetched, all from one commit.
    """
    fix = 'In your clone of torchcaps, run: pip install ".[hub]"'
    with reporting(f"Loading {address} needs huggingface_hub", fix, of=ImportError):
        hub, errors = import_module("huggingface_hub"), import_module("huggingface_hub.errors")
    repository, _, revision = address.removeprefix(PREFIX).rstrip("/").partition("@")
    try:
        folder = Path(hub.hf_hub_download(repository, CONFIG, revision=revision or None)).parent
        for name in (MODEL, *Run(folder).config.files):
            hub.hf_hub_download(repository, name, revision=folder.name)
        for name in (SPLIT, HISTORY, FAMILIARITY):
            with suppress(errors.EntryNotFoundError):
                hub.hf_hub_download(repository, name, revision=folder.name)
    except TorchcapsError:
        raise
    except Exception as error:  # Its own, and those of its HTTP library.
        reason = " ".join(str(error).split())[:300].rstrip(".")
        raise TorchcapsError(
            f"Cannot download {address}: {reason}.\nCheck the network and the name, which looks "
            f"like {PREFIX}user/name. For a private run, log in with `hf auth login`."
        ) from error
    return folder
