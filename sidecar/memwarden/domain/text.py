"""See memwarden.text."""

from memwarden.text import decode

__all__ = ["decode"]
