"""A package, so that its tests share one browser, which ends when they do."""
