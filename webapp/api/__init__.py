"""What the API endpoints share."""
