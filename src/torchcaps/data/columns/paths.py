"""Which columns of a table name files, and in which folders those are."""

import unicodedata
from collections.abc import Iterator, Sequence
from itertools import islice
from os.path import isfile  # Unlike Path.is_file, it never raises for too long a name.

from torchcaps.data.columns.marks import names_subjects
from torchcaps.data.columns.table import Columns
from torchcaps.data.file_kinds import looks_like_mask
from torchcaps.data.file_names import LIST_FOLDERS, split_in_path
from torchcaps.data.formats import words
from torchcaps.data.formats.suffixes import has_input_suffix, stem_of
from torchcaps.data.load.locate import OMITTED_SUFFIXES, Locator, cell_key
from torchcaps.data.messages import quoted, some
from torchcaps.data.options import DataOptions
from torchcaps.data.patterns import Folder, literal
from torchcaps.data.questions import Question
from torchcaps.errors import logger, option

_NAMING = words.FILE | {"id", "input", "fname"}
_MOST_FOLDERS, _DEEPEST, _MOST_PATTERNS = 5000, 4, 3


class PathColumns:
    """Looks for the files of a table's columns in and below `root`."""

    def __init__(self, columns: Columns, root: Folder, options: DataOptions) -> None:
        self.columns, self.root, self.options = columns, root, options
        self._found: dict[int, list[list[str]]] = {}

    def inputs(self, *, expected: bool = False) -> list[int]:
        """Empty if the table is rather one of texts or numbers."""
        columns, options, earlier = self.columns, self.options, self.columns.earlier
        expected = expected or bool(earlier and earlier.holds == "paths")
        profiles = {column: columns.profile(column) for column in columns.worded}
        files = [column for column, one in profiles.items() if one.kind == "file"]
        prose = [c for c, one in profiles.items() if one.kind == "words" and one.words >= 3]
        if given := options.text_column or options.input_column:
            found = columns.find(given, "text_column" if options.text_column else "input_column")
            listing = (
                c in files or ((c not in prose or options.input_column) and self.exist(c))
                for c in found
            )
            return found if (expected and len(found) == 1) or all(listing) else []
        if earlier and earlier.holds != "paths":
            return []
        recalled = columns.recalled("inputs")
        if recalled and (columns.table.header or recalled[0] in files):
            return recalled
        if not expected and any(columns.key(column) == "text" for column in profiles):
            return []
        if not files:
            # Names without their extension, or too few files to give the column its kind.
            every = [c for c in range(len(columns.names)) if c not in columns.unjudged]
            named = [c for c in every if columns.says(c, _NAMING) or columns.key(c).endswith("id")]
            named += [c for c in every if names_subjects(columns.names[c])]
            named += [] if columns.table.header else every[:1]
            named += [c for c in profiles if any(map(has_input_suffix, columns.sample(c)))]
            named = [c for c in named if expected or not prose or columns.key(c) == "input"]
            return list(islice(filter(self.exist, named), 1))
        if (prose and not expected) or len(files) > 1:  # Reviews may name photos that are not here.
            files = list(filter(self.exist, files)) or ([] if prose and not expected else files)
        if len(files) > 1:
            labels = columns.present(options.label_column or ())
            files = [c for c in files if c not in labels and not self.holds_masks(c)] or files
            files = [c for c in files if not columns.says(c, words.DERIVED_IMAGE)] or files
        if len(files) > 1:
            names = [columns.names[column] for column in files]
            raise columns.ask(
                f"has several columns that could be the images, {columns.describe(files)}",
                "input_column",
                ", or several for channels",
                [{"input_column": one} for one in (*names, names)],
            )
        return files

    def exist(self, column: int) -> bool:
        embedded = self.columns.cells(column)[0] in self.columns.table.images
        return embedded or bool(self.homes(column))

    def holds_masks(self, column: int) -> bool:
        """By its name, or else by its files."""
        columns = self.columns
        if columns.profile(column).kind != "file" or not self.homes(column):
            return False
        if columns.says(
            column, words.DERIVED_IMAGE - {"thumbnail", "thumb", "preview"} | words.LABEL
        ):
            return True
        locate = Locator(self.root, columns.table.path, self.homes(column)[0])
        return bool(looks_like_mask([locate(cell)[0] for cell in columns.sample(column) if cell]))

    def patterns(self, column: int, flag: str = "inputs") -> list[str]:
        """Where its files are. Empty if the paths start at the table's folder."""
        if typed := getattr(self.options, flag):
            return list(typed)
        first, *rivals = found = self.homes(column) or [[]]
        table = self.columns.table.path
        shown = [one[0].removesuffix("{id}").rstrip("/") for one in found if one]
        if rivals:
            raise Question(
                f"The files of {table} could be those in {some([*map(quoted, shown)])}. Name the "
                f"folder with {option(flag)}, or write it into the table's paths.",
                [{flag: one} for one in found],
            )
        if first:
            logger.info("The files of %s are in %s.", table.name, shown[0] or self.root.path)
        return first

    def homes(self, column: int) -> list[list[str]]:
        """The sets of patterns that find most of its files. None, if these are nowhere."""
        if column not in self._found:
            table, sample = self.columns.table.path, [*filter(None, self.columns.sample(column))]
            sure = any(map(has_input_suffix, sample))
            for patterns in ((), self.options.inputs or (), self.options.masks or ()):
                locate = Locator(self.root, table, patterns)
                count = sum(isfile(locate(cell)[0]) for cell in sample)  # noqa: PTH113
                if count > (0 if sure else len(sample) / 2):
                    return self._found.setdefault(column, [list(patterns)])
            self._found[column] = self._search(column, sure=sure) or self._case_folders(column)
        return self._found[column]

    def _search(self, column: int, *, sure: bool) -> list[list[str]]:
        """Folders that have no file in common go together, lest a namesake stand in for one."""
        cells = {_plain(cell) for cell in self.columns.cells(column)} - {""}
        paths = [cell for cell in cells if "/" in cell]
        paths, starts = sorted(paths)[:: len(paths) // 20 + 1], {one.split("/")[0] for one in paths}
        table, hits = self.columns.table.path, {}
        for folder in islice(self._folders(_DEEPEST if sure else 2), _MOST_FOLDERS):
            names = [*map(_plain, folder.files)]
            names += [
                stem_of(name) for name in names if not sure and name.endswith(OMITTED_SUFFIXES)
            ]
            found = cells.intersection(names)
            if not starts.isdisjoint(_plain(one.name) for one in folder.folders):
                locate = Locator(self.root, table, [literal(folder.place) + "{id}"])
                found |= {cell for cell in paths if isfile(locate(cell)[0])}  # noqa: PTH113
            if found:
                hits[folder.place] = found
        covers = {}
        while hits:
            places, seen = [], set[str]()
            first = max(hits, key=lambda place: len(hits[place]))
            for place in sorted(
                hits, key=lambda one: (-len(hits[one]), one.split("/")[0] != first.split("/")[0])
            ):
                if seen.isdisjoint(hits[place]):
                    places.append(place)
                    seen |= hits.pop(place)
            covers[*places] = len(seen)
            if len(covers) > 8:
                break
        most = max(covers.values(), default=0)
        best = [
            one
            for one in covers
            if covers[one] == most and (sure or paths or 2 * most > len(cells))
        ]
        split = split_in_path(f"{table.name}/{table.parent.name}")
        best = [one for one in best if split_in_path(one[0]) == split] or best
        return [_patterns(one) for one in best]

    def _case_folders(self, column: int) -> list[list[str]]:
        """If each row names a folder of its own, as that of a patient."""
        cells = self.columns.cells(column)
        keys = {cell_key(cell.strip()) for cell in cells}
        places, found = [], set[str]()
        for folder in islice(self._folders(2), _MOST_FOLDERS) if len(keys) == len(cells) else ():
            own = [one for one in folder.folders if cell_key(one.name) in keys]
            if own and any(map(has_input_suffix, own[0].walk())):
                places.append(folder.place)
                found |= {cell_key(one.name) for one in own}
        return [[f"{one}/**" for one in _patterns(places)]] if 2 * len(found) > len(keys) else []

    def lie_in_splits(self, column: int) -> bool:
        """Whether its files are in folders of several splits, and the table is not of one."""
        table = self.columns.table.path
        if split_in_path(f"{table.name}/{table.parent.name}") or not self.homes(column):
            return False
        places = [*self.homes(column)[0], *map(_plain, self.columns.cells(column))]
        splits = {*map(split_in_path, {place.rpartition("/")[0] for place in places})} - {None}
        return "train" in splits and len(splits) > 1

    def _folders(self, depth: int) -> Iterator[Folder]:
        """The nearer first. A table in a folder of lists may name files beside that."""
        beside = self.root.name.lower() in LIST_FOLDERS
        level = [self.root, *[self.root.above] * beside]
        for _ in range(depth + 1):
            yield from level
            level = [
                below
                for folder in level
                for below in folder.folders
                if below.path != self.root.path
            ]


def _plain(cell: str) -> str:
    cell = cell.strip().replace("\\", "/").removeprefix("./")
    return cell if cell.isascii() else unicodedata.normalize("NFC", cell)


def _patterns(places: Sequence[str]) -> list[str]:
    """Many folders side by side get a wildcard."""
    patterns = []
    for depth in sorted({place.count("/") for place in places}):
        own = sorted(literal(place) for place in places if place.count("/") == depth)
        parts = zip(*(place.split("/") for place in own), strict=True)
        general = "/".join(names[0] if len({*names}) == 1 else "*" for names in parts)
        patterns += [general] if len(own) > _MOST_PATTERNS else own
    return [one + "{id}" for one in patterns]
