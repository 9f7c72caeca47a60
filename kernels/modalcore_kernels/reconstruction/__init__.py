"""Kernels for field reconstruction."""
