"""OPA bundles: reading, verifying, fetching and building them."""
