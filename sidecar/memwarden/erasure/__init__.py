"""Erasing a user, client, instance or run from every store."""
