"""Rego policies: strict loading, engines, bundles, dry runs and the workbench."""
