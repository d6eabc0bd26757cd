"""Volumes to classify, and pictures and volumes to segment. Each is scaled by its own values."""
