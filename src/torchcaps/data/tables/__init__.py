"""Tables as people save them.

`decoding` turns bytes into lines; `delimited`, `records` and `workbook` turn a format into rows;
`table` finds the header and, with `widths`, gives every format one shape. Above that, `columns`
finds text and labels, `parts` reads each split by them, `label_cells` and `labels` make targets,
and `texts` puts a `Dataset` together.
"""

from torchcaps.data.tables.cells import label_key
from torchcaps.data.tables.decoding import read_text_file
from torchcaps.data.tables.table import Table, is_table, open_table
from torchcaps.data.tables.texts import read_texts

__all__ = [
    "Table",
    "is_table",
    "label_key",
    "open_table",
    "read_text_file",
    "read_texts",
]
