"""JIT options, the compile cache and vector types."""
