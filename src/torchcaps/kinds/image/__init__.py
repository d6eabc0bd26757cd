"""Images of any size, type and colour."""
