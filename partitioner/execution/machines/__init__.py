"""Runs stages on the machines that have joined the dashboard."""
