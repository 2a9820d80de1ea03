"""Bundles as pipelines of pinned processes, measured side by side."""
