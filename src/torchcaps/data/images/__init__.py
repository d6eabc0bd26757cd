"""The layouts of labelled images, and the images that `predict` is given."""
