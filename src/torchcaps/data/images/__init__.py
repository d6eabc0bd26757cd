"""Images as people keep them.

`files` finds image files and `decoding` turns one into pixels. `folders`, `arrays` and `cifar`
read the layouts of labelled images, most of them into `stored`, which spills to disk.
`inputs` finds the images that `predict` is given.
"""
