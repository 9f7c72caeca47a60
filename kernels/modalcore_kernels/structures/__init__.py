"""Kernels for structural models."""
