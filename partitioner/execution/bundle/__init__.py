"""Bundles: a file for each stage, a manifest of the wiring, and a script that runs them."""
