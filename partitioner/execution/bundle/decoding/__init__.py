"""Verifies a language model as it will run: step by step, on the caches that its stages keep."""
