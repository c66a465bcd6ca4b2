"""Recipes as validated data. Nothing here imports torch."""
