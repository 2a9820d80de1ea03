"""The Django project: pages, API, admin and websockets. It never loads a model framework."""
