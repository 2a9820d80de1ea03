"""Stages, their validation, wiring and cost, as plain data."""
