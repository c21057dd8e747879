"""Finds personal data and secrets in text, on Presidio's engine."""
