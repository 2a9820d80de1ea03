"""Signing in, the first account, and API tokens."""
