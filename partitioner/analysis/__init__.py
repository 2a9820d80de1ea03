"""What can be learnt from a graph, and rewritten in it."""
