"""Runs a package from Python, through its C interface."""
