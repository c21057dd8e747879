"""The sidecar's configuration, and the files and secrets that it names."""
