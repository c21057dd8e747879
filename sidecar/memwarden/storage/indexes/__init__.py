"""Vector indexes, and what keeps them in step with the home database."""
