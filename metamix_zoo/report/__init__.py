"""Results of many runs as a page and as tables."""
