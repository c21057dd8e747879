"""Storing, searching, reading and watching items."""
