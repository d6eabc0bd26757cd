"""The experiments on images, one file each, and what they share."""
