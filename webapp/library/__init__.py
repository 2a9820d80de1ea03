"""The models and data sets that users have brought."""
