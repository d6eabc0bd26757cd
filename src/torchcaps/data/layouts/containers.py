"""Files that hold many examples and their labels: arrays, idx files and archives of series."""

from collections.abc import Iterator

from torchcaps.data.formats.arrays import is_array_file
from torchcaps.data.layouts.proposal import Evidence, Proposal, Scan
from torchcaps.data.load.archives import is_archive_file
from torchcaps.data.load.arrays import are_labelled
from torchcaps.data.load.idx import idx_files
from torchcaps.data.messages import some
from torchcaps.data.reading import Reading

_MOST_STACKS = 8  # More files than this are rather an example each.


def propose(scan: Scan) -> Iterator[Proposal]:
    path, home = scan.path, scan.path if scan.is_folder else scan.path.parent
    beside = scan.own_files()
    found = {
        "idx": idx_files(path, scan.root.ignore),
        "archive": [*filter(is_archive_file, beside)] if scan.kind in (None, "signal") else [],
        "arrays": [*filter(is_array_file, beside)],
    }
    for form, files in found.items():
        if names := [file.relative_to(home).as_posix() for file in files]:
            stated = form != "arrays" or not scan.is_folder
            evidence = Evidence.STATED if stated else Evidence.PLAIN
            if form == "arrays" and scan.is_folder and not are_labelled(scan):
                evidence = Evidence.NONE if names[_MOST_STACKS:] else Evidence.FAINT
            reading = Reading(form=form)  # type: ignore[arg-type]
            yield Proposal(
                reading,
                evidence,
                f"the examples in {some(names, 3)}",
                names,
                answer={},
                segments=None,
            )
