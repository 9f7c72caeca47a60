"""Kernels for spectral estimates."""
