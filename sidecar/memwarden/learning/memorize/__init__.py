"""Saves what is worth keeping of a transcript."""
