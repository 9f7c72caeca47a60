"""Kernels for mode shapes."""
