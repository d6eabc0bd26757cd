"""Masks as run lengths or polygons. They are not read, and must not pass for something else."""

import re
from collections.abc import Iterator
from contextlib import suppress

from torchcaps.data.formats.suffixes import has_image_suffix
from torchcaps.data.layouts.proposal import Evidence, Proposal, Scan
from torchcaps.data.questions import unread_masks
from torchcaps.data.reading import Reading

_POLYGON = re.compile(
    rb'"segmentation"\s*:\s*(?:\[\s*\[\s*\d|\{)|"(?:points|polygon|all_points_x)"\s*:\s*\[|<polygon'
    rb"|^\d+(?: [01]?\.\d+| [01]){6,}\s*$",
    re.MULTILINE,
)
_PIECE_BYTES = 2**16
_MOST_FILES = 12


def propose(scan: Scan) -> Iterator[Proposal]:
    if scan.task not in (None, "segment") or not any(map(has_image_suffix, scan.files)):
        return
    notes = [
        name for name in scan.files if name.lower().endswith((".json", ".xml", ".geojson", ".txt"))
    ]
    sample = notes[:: len(notes) // _MOST_FILES + 1]
    if name := next((one for one in sample if _has_polygons(scan.root.absolute(one))), None):
        doubt = unread_masks(f"{scan.path_of(name)} holds masks as polygons or run lengths")
        yield Proposal(
            Reading(),
            Evidence.NAMING,
            "outlines",
            scan.files,
            doubt,
            answer={"task": "segment"},
            segments=True,
        )


def _has_polygons(path: str) -> bool:
    """By a few pieces of the file, since COCO's annotations follow a long list of images."""
    with suppress(OSError), open(path, "rb") as file:  # noqa: PTH123
        size = file.seek(0, 2)
        for start in range(0, size, max(size // 8, _PIECE_BYTES)):
            file.seek(start)
            if _POLYGON.search(file.read(_PIECE_BYTES)):
                return True
    return False
