"""Training data: read into arrays on disk, checked against a model, and served in batches."""
