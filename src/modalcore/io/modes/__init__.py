"""Mode shapes: a reader for each format."""
