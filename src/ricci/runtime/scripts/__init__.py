"""Scripts that are derived from an op's: its gradient, its batched form, and how they are written out."""
