"""Assembles a sidecar from its configuration, starts it and stops it."""
