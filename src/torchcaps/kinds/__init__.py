"""All that differs by the kind of input."""
