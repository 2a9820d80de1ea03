"""Nodes, tensors, shapes, FLOPs and parameters, as plain data."""
