"""ttweave."""
