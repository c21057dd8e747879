"""Scenario cards: how they are formed, compared and merged. Nothing here does I/O."""
