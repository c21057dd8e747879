"""Memory resources, from files and from Kubernetes."""
