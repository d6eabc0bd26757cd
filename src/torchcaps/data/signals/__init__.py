"""Recordings and series: WAV, CSV, .mat and .npy files, and the archives' formats."""
