"""Keeps Ray's head, and the gate through which machines join it."""
