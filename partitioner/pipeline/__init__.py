"""Stages as processes that pass tensors to each other, and their measurement."""
