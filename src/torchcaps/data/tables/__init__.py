"""Tables as people save them.

`table.read_table` gives a file of any format as a `Table`, with the help of `decoding`,
`delimited`, `records`, `workbook`, `header` and `widths`. None of these knows of labels.

What the columns mean is decided after that, by `columns`, `image_paths` and `label_cells`.
`examples` makes a `Dataset` of them, and `inputs` streams the rows that `predict` is given.
"""
