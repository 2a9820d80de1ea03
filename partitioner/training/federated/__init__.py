"""Federated averaging and split learning over simulated clients."""
