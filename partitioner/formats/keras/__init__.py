"""Keras 2 and 3 files, read from their configuration up into Keras 3 layers."""
