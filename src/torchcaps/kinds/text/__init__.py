"""Texts, as the ids of their words."""
