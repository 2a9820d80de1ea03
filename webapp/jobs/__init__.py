"""Jobs and their events. The database is the truth; the broker only wakes a worker."""
