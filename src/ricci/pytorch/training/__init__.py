"""A whole training step as one plan. See docs/architecture.md for the way through."""
