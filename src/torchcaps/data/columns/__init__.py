"""What the columns of a table are for: by option, as in an earlier table, or by their cells."""
