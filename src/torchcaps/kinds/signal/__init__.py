"""Signals, recordings and rows of features."""
