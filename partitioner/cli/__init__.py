"""The commands that work without a server."""
