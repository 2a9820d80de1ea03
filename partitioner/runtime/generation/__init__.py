"""Generates text with the stages of a language model."""
