"""Lifetimes to offsets."""
