"""The path from one person's fix to the org's knowledge."""
