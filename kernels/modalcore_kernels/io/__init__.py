"""Kernels for text output."""
