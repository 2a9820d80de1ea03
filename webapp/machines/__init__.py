"""The machines that have joined, and the address on which the dashboard listens for them."""
