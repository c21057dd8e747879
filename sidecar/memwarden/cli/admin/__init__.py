"""What the operator's commands do, given a configuration."""
