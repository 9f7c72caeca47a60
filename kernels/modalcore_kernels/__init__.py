"""Compiled kernels of modalcore: arrays in, arrays out, no validation and no I/O."""
