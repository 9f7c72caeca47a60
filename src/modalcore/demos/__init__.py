"""The simulated studies."""
