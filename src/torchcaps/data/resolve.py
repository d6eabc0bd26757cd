"""Takes the one Reading that explains the data, or stops and offers the candidates."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import cache
from importlib import import_module
from pkgutil import iter_modules

from torchcaps.data import layouts
from torchcaps.data.file_kinds import example_test, kind_of_example, usual_kind
from torchcaps.data.formats.suffixes import has_input_suffix
from torchcaps.data.layouts.lists import split_lists
from torchcaps.data.layouts.proposal import Evidence, Proposal, Scan
from torchcaps.data.load.files import matching
from torchcaps.data.messages import held_back
from torchcaps.data.patterns import Case, as_cases, has_field, literal, pair_up
from torchcaps.data.questions import Question
from torchcaps.data.reading import Reading

_OF_TABLES = ("text_column", "input_column", "label_column", "id_column", "split_column")


@cache
def _recognisers() -> list[Callable[[Scan], Iterable[Proposal]]]:
    names = (f"{layouts.__name__}.{one.name}" for one in iter_modules(layouts.__path__))
    return [module.propose for module in map(import_module, names) if hasattr(module, "propose")]


def proposals(scan: Scan) -> Iterator[tuple[Proposal, Callable[[], None]]]:
    """Each with a function that says what its recogniser had to say."""
    for propose in _recognisers():
        with held_back() as say:
            found = list(propose(scan))
        yield from ((one, say) for one in found)


def resolve(scan: Scan) -> Proposal | None:
    """With a complete reading. None if nothing is recognised."""
    found = dict(proposals(scan))
    standing = _standing(scan, list(found))
    if len(standing) > 1:
        ways = "; or as ".join(one.meaning for one in standing[:4])
        choices = [_answer(one, standing) for one in standing]
        raise Question(f"{scan.path} can be read as {ways}. Choose one:", choices)
    if not standing:
        return None
    (chosen,) = standing
    if chosen.doubt:
        raise chosen.doubt
    found[chosen]()
    rivals = (one for one in found if one is not chosen and one.reading.form == "tables")
    reasons = {name: "a table that was outranked" for one in rivals for name in list(one.files)[:1]}
    reading = completed(scan, chosen.reading)
    return replace(chosen, reading=reading, reasons={**reasons, **chosen.reasons})


def _standing(scan: Scan, found: list[Proposal]) -> list[Proposal]:
    """Those that fit the options and the run, and that no other outranks."""

    def prefer(fits: Callable[[Proposal], object]) -> None:
        found[:] = [one for one in found if fits(one)] or found

    def outranks(one: Proposal, other: Proposal) -> bool:
        weak = other.evidence < Evidence.PLAIN or not scan.is_folder
        return one.evidence > other.evidence and (weak or not {*one.files}.isdisjoint(other.files))

    options, like = scan.options, scan.like or Reading()
    labelled = options.masks or has_field(options.inputs or (), "label")
    if (
        options.data_table
        or any(getattr(options, name) for name in _OF_TABLES)
        or (options.inputs and not labelled)
    ):
        prefer(lambda one: one.reading.form == "tables")
    prefer(lambda one: one.reading.typed and not one.doubt)
    if scan.task:
        prefer(lambda one: one.segments in (None, scan.task == "segment"))
    if options.group_column not in (None, "none", "group"):
        prefer(lambda one: one.reading.form != "files" or one.segments)
    found[:] = [one for one in found if not any(outranks(other, one) for other in found)]
    prefer(lambda one: one.reading.form == like.form is not None)
    prefer(lambda one: one.reading.masks == like.masks != ())
    # Among explanations of why the data cannot be read, any will do.
    return found if all(one.evidence > Evidence.NONE for one in found) else found[:1]


def _answer(proposal: Proposal, standing: list[Proposal]) -> dict[str, object]:
    """What has no options of its own is chosen by leaving out the rest."""
    if proposal.answer is None:
        return proposal.reading.options()
    others = (name for one in standing for name in one.files if name not in proposal.files)
    rest = dict.fromkeys(literal("".join(name.partition("/")[:2])) for name in others)
    return dict(proposal.answer) or {"ignore": list(rest)}


def completed(scan: Scan, reading: Reading) -> Reading:
    """With what all readings share: the kind, the task, lists of splits, and the run's codings."""
    like, options = scan.like or Reading(), scan.options
    reading = replace(
        reading,
        kind=scan.kind,
        task=reading.task or scan.task,
        ignore=tuple(dict.fromkeys((*(options.ignore or ()), *reading.ignore))),
        encodings=like.encodings or {},
        recordings=like.recordings,
        mask_coding=like.mask_coding,
    )
    examples = []
    if reading.form == "files":
        inputs, masks = matching(scan, replace(reading, kind=None))
        reading = replace(reading, kind=_kind(scan, list(inputs), next(iter(masks), None)))
        cases = [] if has_field(reading.inputs, "split") else as_cases(inputs)
        paired = pair_up(cases, masks) if masks else cases
        examples = [case for case, own in zip(cases, paired, strict=True) if own]
    elif (
        (roles := reading.roles) and roles.holds == "paths" and roles.split in (None, *roles.inputs)
    ):
        unsplit = all(table.split == "train" for table in reading.tables)
        examples = [Case(name, {}, {}) for name in scan.files if unsplit and has_input_suffix(name)]
    if options.split_list:
        none = options.split_list == ("none",)
        return replace(reading, split_lists=() if none else options.split_list)
    if examples and not reading.split_lists:
        return replace(
            reading, split_lists=split_lists(scan, examples, [one.path for one in reading.tables])
        )
    return reading


def _kind(scan: Scan, inputs: list[str], mask: str | None) -> str:
    """That of most files. Numbers in a text file may be either a text or a recording."""
    paths = [scan.root.absolute(name) for name in inputs]
    kind = usual_kind(paths)
    wanted = scan.kind if kind == "image" or {kind, scan.kind} == {"text", "signal"} else kind
    first = next(filter(example_test(paths, kind), paths), paths[0])
    return kind_of_example(first, mask and scan.root.absolute(mask), wanted)
