"""Images and texts as the input of a pretrained encoder."""
