"""Repositories on the Hugging Face Hub: which of their files make a model, and fetching those."""
