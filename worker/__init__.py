"""The Celery worker. It coordinates; model code runs in child processes."""
