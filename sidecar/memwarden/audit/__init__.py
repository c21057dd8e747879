"""The audit log: its chains, and how it is kept, read and verified."""
