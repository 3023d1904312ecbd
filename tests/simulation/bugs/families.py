"""Bugs in forks and in deletes."""
