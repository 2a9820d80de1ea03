"""Saved plans, and the targets that their stages run on."""
