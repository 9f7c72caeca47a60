"""Nastran results, printed and binary, and the input deck that gives their geometry."""
