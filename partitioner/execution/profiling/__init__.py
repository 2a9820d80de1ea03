"""What a runtime can do with each node, and how fast, found by trying."""
