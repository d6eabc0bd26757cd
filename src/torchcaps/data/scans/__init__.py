"""Volumes, and the masks of pictures and volumes."""
