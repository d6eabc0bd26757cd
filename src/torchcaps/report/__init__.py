"""From figures to tables and pictures. Nothing here knows of models."""
