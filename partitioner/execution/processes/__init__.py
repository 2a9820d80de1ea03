"""Child processes for model code, forked from a server that has imported what they need."""
