"""Stages and whole bundles behind HTTP. Only the servers need Starlette and uvicorn."""
