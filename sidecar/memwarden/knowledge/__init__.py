"""Knowledge files: their use cases, and the git repositories that hold them."""
