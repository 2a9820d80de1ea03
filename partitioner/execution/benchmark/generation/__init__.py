"""Benchmarks a language model as it generates, with the runtime's own scheduler and stages."""
