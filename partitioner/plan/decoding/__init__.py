"""What a language model's stages cost while it generates, and the search for the best ones.

The model's nodes are divided into parts, which follow each other. A table has a figure for each run
of them: [first, last]. A plan's parts are its stages, and a search's lie between the cuts it tries.
"""
