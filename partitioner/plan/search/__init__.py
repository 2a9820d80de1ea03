"""The best pipeline for an abstract placement problem.

A down-set holds all predecessors of its members. A pipeline is a chain of down-sets, and each
stage is the difference of two. A dynamic program finds the best chain within a family of them:
first the prefixes of one order, then all of them if there are few enough, which proves the result
optimal, and otherwise growing samples until time runs out. A second, smaller one then trades a
little speed for better cuts.
"""
