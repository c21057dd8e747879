"""Names of people, places and organisations, found by a model."""
