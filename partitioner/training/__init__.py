"""Training across stages, to the same weights as unsplit training."""
