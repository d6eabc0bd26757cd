"""Recordings and series: WAV, CSV, .mat and .npy files, the archives' formats, and rows of tables."""
