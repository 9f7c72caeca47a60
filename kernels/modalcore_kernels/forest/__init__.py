"""Kernels for tree ensembles."""
