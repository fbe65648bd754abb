"""Checks and times Ricci beside PyTorch. Run `python -m benchmarks --help`."""
