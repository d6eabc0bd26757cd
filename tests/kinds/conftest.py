collect_ignore = ["toys"]  # Importing them registers them.
