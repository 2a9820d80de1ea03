"""Finding the best split by measurement: profiles, auto-split and offload."""
