"""What auto-split weighs beyond its search: rival plans, sets of machines, and codings."""
