"""From a `Reading` to a `Dataset`. Nothing here chooses among files or columns."""
