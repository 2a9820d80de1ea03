"""Runs saved stages. This folder is copied into each bundle, so it imports nothing else of ours."""
