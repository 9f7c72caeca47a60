"""Private utilities that all packages share."""
