"""Kernels for modal identification."""
