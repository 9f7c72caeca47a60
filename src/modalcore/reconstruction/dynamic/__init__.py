"""Reconstruction in time: a spectral model fitted to the readings, and its smoother and filter."""
