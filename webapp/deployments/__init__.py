"""Partitions that are served: their rows, their API, and the routes that reach them."""
