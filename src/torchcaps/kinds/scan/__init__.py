"""Volumes to classify, and pictures and volumes to segment."""
