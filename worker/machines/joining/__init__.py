"""What a join line fetches and runs on a machine.

It uses only the standard library and relative imports. Two scripts run in the Python that has Ray
instead: `probe` and `ray_start`.
"""
