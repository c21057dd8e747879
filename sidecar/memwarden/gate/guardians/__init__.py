"""Guardians that the configuration adds to the chain."""
