"""A folder of texts for each class, with or without train, dev and test above them."""

import re
from collections import Counter
from collections.abc import Callable, Mapping
from itertools import islice
from pathlib import Path
from typing import Any

from torchcaps.data.class_folders import find_classes
from torchcaps.data.dataset import DataOptions, Dataset, members_of_splits
from torchcaps.data.file_names import walk
from torchcaps.data.images.files import is_image
from torchcaps.data.labels import encode_labels
from torchcaps.data.messages import counted, some
from torchcaps.data.tables.decoding import TextFile, report_encoding
from torchcaps.data.tables.folder import holds_tables
from torchcaps.errors import logger, warn

_EXTENSION = re.compile(r"\.(?=\d?[a-z])[a-z0-9]{1,8}$", re.IGNORECASE)
_GLANCE = 200  # Files by which a folder is judged.


def holds_documents(path: Path) -> bool:
    """Whether most files in the folders of classes are texts."""
    if not path.is_dir():
        return False
    folders = [one.path for one in find_classes(path, _has_documents, joins=False).classes]
    files = [list(islice(walk(folder), _GLANCE)) for folder in folders]
    is_document = document_test([file for some_files in files for file in some_files])
    documents = [sum(map(is_document, found)) for found in files]
    # One folder of notes beside a table is no class.
    enough = 2 if holds_tables(path) else 1
    return sum(map(bool, documents)) >= enough and 2 * sum(documents) > sum(map(len, files))


def read_documents(path: Path, options: DataOptions, hint: Mapping[str, Any]) -> Dataset:
    """Each file is one text, and its folder's name the label."""
    layout = find_classes(path, _has_documents, options, hint, joins=False)
    files = {one: sorted(map(Path, walk(one.path))) for one in layout.classes}
    is_document = document_test([str(file) for found in files.values() for file in found])
    documents = {one: [f for f in found if is_document(str(f))] for one, found in files.items()}
    layout.confirm([one for one in documents if documents[one]], "text")
    texts, names, examples, splits = [], [], [], []
    encodings: dict[str, str] = {}
    for folder, found in documents.items():
        if not found:
            warn(f"Ignoring {folder.path}, which is no named folder of .txt files.")
        for document in found:
            file = TextFile(document, options.encoding, hint.get("encodings"))
            if not options.encoding and file.encoding != "utf-8":
                encodings[file.checksum] = file.encoding
            texts.append(file.document())
            names.append(document.relative_to(layout.root).as_posix())
            examples.append([folder.label])
            splits.append(layout.split_for(folder, document))
    for encoding, count in Counter(encodings.values()).items():
        report_encoding(counted(count, "file"), encoding)
    unlabelled = {file for folder in layout.unlabelled for file in walk(folder)}
    others = (Path(file) for file in walk(layout.root) if file not in unlabelled)
    if ignored := sorted({file.relative_to(layout.root).as_posix() for file in others} - {*names}):
        warn(
            f"Ignoring {counted(len(ignored), 'file')} other than texts in a class's folder: "
            f"{some(ignored)}."
        )

    several = bool(hint.get("multi_label"))
    labels, targets = encode_labels(examples, several=several, source=layout.root.name)
    logger.info(
        f"Read {counted(len(texts), 'text')} with {counted(len(labels), 'label')}, the names of "
        "their folders."
    )
    return Dataset(
        kind="text",
        source=str(layout.root),
        inputs=texts,
        targets=targets,
        labels=labels,
        splits=members_of_splits(splits),
        names=names,
        reading={"encodings": encodings, **layout.reading},
    )


def document_test(files: list[str]) -> Callable[[str], bool]:
    """What counts as a text among these files.

    A .txt file does. Others do only where they are the majority, lest a README be an example.
    """
    sample = files[:: len(files) // _GLANCE + 1]
    if sum(map(is_bare_text, sample)) > sum(map(_is_txt, sample)):
        return lambda file: _is_txt(file) or is_bare_text(file)
    return _is_txt


def is_bare_text(file: str) -> bool:
    """Whether it has no extension, as 51060 and 0001.ea7e79d3153e, or is mail or Markdown."""
    extension = _EXTENSION.search(file)
    bare = extension is None or extension[0].lower() in (".text", ".eml", ".md")
    return bare and Path(file).is_file() and not is_image(file)


def _is_txt(file: str) -> bool:
    return file.lower().endswith((".txt", ".txt.gz")) and Path(file).is_file()


def _has_documents(folder: Path) -> bool:
    return any(_is_txt(file) or is_bare_text(file) for file in islice(walk(folder), _GLANCE))
