"""Kernels for Bayes risk."""
