"""Child processes, and the work that is done in them: reading, cutting, verifying and timing."""
