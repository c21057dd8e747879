"""Writing and testing policies without a sidecar."""
