"""Speed and memory goals, as ratios to a baseline in the same run."""
