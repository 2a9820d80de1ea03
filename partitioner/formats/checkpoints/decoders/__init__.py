"""Decoder-only language models, which mobius builds with fused attention and caches."""
