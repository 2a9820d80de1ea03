"""The steps that find a graph's outline."""
