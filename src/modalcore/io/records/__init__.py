"""Recordings: a reader for each format, their timing, and archives."""
