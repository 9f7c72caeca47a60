"""Kernels for batches of small matrices."""
