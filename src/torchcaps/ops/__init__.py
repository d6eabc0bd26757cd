"""Operations, one folder each: a plain reference, fast kernels, and a function that chooses."""
