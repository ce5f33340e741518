"""Families as users state them, each of which also works alone."""
