"""Kernels for condition assessment."""
