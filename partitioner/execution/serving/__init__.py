"""Keeps a bundle served: a process for each stage, and a front that requests reach."""
