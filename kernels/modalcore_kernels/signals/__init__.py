"""Kernels for channel quality checks."""
