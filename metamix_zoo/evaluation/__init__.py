"""Scores, metrics and results."""
