"""Errors, flags, the table of structures and file utilities."""
