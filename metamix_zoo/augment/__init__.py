"""Augmentations: one file each, found by the name in the recipe."""
