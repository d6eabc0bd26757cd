"""The patterns that the user gave, now or for the run that the data is for."""

from collections.abc import Iterator
from dataclasses import replace

from torchcaps.data.layouts.proposal import Evidence, Proposal, Scan
from torchcaps.data.patterns import has_field
from torchcaps.data.reading import Reading
from torchcaps.errors import TorchcapsError, option


def propose(scan: Scan) -> Iterator[Proposal]:
    """Patterns without labels or masks only say where the files of a table are."""
    options, like = scan.options, scan.like
    inputs, masks = options.inputs or (), options.masks or ()
    reading = Reading(form="files", inputs=inputs, masks=masks, typed=True, folders=options.folders)
    if options.data_table or options.label_column:
        return
    if masks and not inputs:
        raise TorchcapsError(f"{option('masks')} needs {option('inputs')}, a pattern like it.")
    if inputs and scan.is_folder:
        labelled = masks or has_field(inputs, "label")
        problem = TorchcapsError(
            f"{option('inputs')} gives no labels, and no table of {scan.path} does. Write "
            f"{{label}} into the pattern, or give {option('masks')} or {option('data_table')}."
        )
        evidence, doubt = (Evidence.STATED, None) if labelled else (Evidence.FAINT, problem)
        yield Proposal(
            reading, evidence, "the patterns given", scan.files, doubt, segments=bool(masks)
        )
    elif masks:
        raise TorchcapsError(f"{option('masks')} takes paths below a folder. Give that as DATA.")
    elif like and like.typed and like.form == "files" and scan.is_folder and not options.folders:
        # DATA may be one split of a set that is laid out as the run's.
        for start in ("", "{split}/"):
            inputs, masks = (
                tuple(p.removeprefix(start) for p in one) for one in (like.inputs, like.masks)
            )
            if scan.root.find(inputs) and (not masks or scan.root.find(masks)):
                reading = replace(
                    reading, inputs=inputs, masks=masks, ignore=like.ignore, folders=like.folders
                )
                yield Proposal(
                    reading, Evidence.STATED, "the run's patterns", scan.files, segments=bool(masks)
                )
                return
